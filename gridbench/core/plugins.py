"""Users' own code, named as `module:name` or `path/to/file.py:name`."""

import logging
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from gridbench.core.errors import BadInput, unknown

MAX_CAUSE_CHARS = 300

log = logging.getLogger(__name__)


@contextmanager
def users_code(failure: Callable[[str], Exception]) -> Iterator[None]:
    """Raise `failure` for whatever a user's code raises. That includes `sys.exit()`, which would end a run with 0."""
    try:
        yield
    except KeyboardInterrupt:
        raise
    except SystemExit as error:
        raise failure(f"it called sys.exit({'' if error.code is None else repr(error.code)})") from error
    except BaseException as error:
        log.debug("A user's code raised", exc_info=True)
        raise failure(f"{type(error).__name__}: {' '.join(str(error).split())[:MAX_CAUSE_CHARS]}") from error


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Let a user's code import the modules that lie beside it."""
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def load_object(reference: str, folder: Path, keeps_folder: bool = False) -> tuple[Any, str]:
    """The object, and a reference to it that holds from any folder. A module in `folder` comes first.

    In a process of its own, `keeps_folder` lets it import from beside itself later too.
    """
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        raise BadInput(f"{reference!r} should look like module:name")
    file = folder / (module_name if module_name.endswith(".py") else module_name.replace(".", "/") + ".py")
    if keeps_folder and file.is_file() and str(file.resolve().parent) not in sys.path:
        sys.path.insert(0, str(file.resolve().parent))
    with users_code(lambda cause: BadInput(f"cannot import {module_name}: {cause}")):
        module = _from_file(file.resolve()) if file.is_file() else import_module(module_name)
    if not hasattr(module, name):
        raise BadInput(f"{module_name}: {unknown('name', name, [key for key in vars(module) if key[0] != '_'])}")
    return getattr(module, name), f"{file.resolve()}:{name}" if file.is_file() else reference


def _from_file(file: Path) -> ModuleType:
    key = f"gridbench_plugin_{zlib.crc32(bytes(file) + file.read_bytes()):08x}"
    if key not in sys.modules:
        spec = util.spec_from_file_location(key, file)
        assert spec
        assert spec.loader
        sys.modules[key] = util.module_from_spec(spec)
        try:
            with importing_from(file.parent):
                spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
