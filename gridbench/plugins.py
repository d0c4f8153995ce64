"""Users' own code, named as `module:name` or `path/to/file.py:name`."""

import sys
import zlib
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from gridbench.errors import BadInput, unknown


def load_object(reference: str, folder: Path) -> tuple[Any, str]:
    """The object, and a reference to it that holds from any folder. A module in `folder` comes first."""
    module_name, _, name = reference.rpartition(":")
    if not module_name:
        raise BadInput(f"{reference!r} should look like module:name")
    file = folder / (module_name if module_name.endswith(".py") else module_name.replace(".", "/") + ".py")
    try:
        module = _from_file(file.resolve()) if file.is_file() else import_module(module_name)
    except Exception as error:  # whatever the module does when it is imported
        raise BadInput(f"cannot import {module_name}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise BadInput(f"{module_name}: {unknown('name', name, [key for key in vars(module) if key[0] != '_'])}")
    return getattr(module, name), f"{file.resolve()}:{name}" if file.is_file() else reference


def _from_file(file: Path) -> ModuleType:
    key = f"gridbench_plugin_{zlib.crc32(bytes(file) + file.read_bytes()):08x}"
    if key not in sys.modules:
        spec = util.spec_from_file_location(key, file)
        assert spec and spec.loader
        sys.modules[key] = util.module_from_spec(spec)
        sys.path.insert(0, str(file.parent))  # for what it imports from beside itself
        try:
            spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
        finally:
            sys.path.remove(str(file.parent))
    return sys.modules[key]
