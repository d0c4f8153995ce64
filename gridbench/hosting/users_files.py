"""Tells the files that a user's model is made of from those of Python, its libraries, gridbench and the system."""

import hashlib
import os
import site
import sys
import sysconfig
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

MOST_DATA_FILES = 1000


@cache
def _others() -> tuple[str, ...]:
    libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    of_the_system = ["/proc", "/sys", "/dev", "/usr/lib", "/usr/share", "~/.cache"]
    folders = [*libraries, *map(os.path.expanduser, of_the_system), Path(__file__).parents[1]]
    return tuple(f"{folder}{os.sep}" for folder in folders)


@cache
def _of_settings() -> tuple[str, ...]:
    """The folders in which libraries read their settings, and in which a service also keeps its bench and models."""
    return tuple(f"{folder}{os.sep}" for folder in map(os.path.expanduser, ("/etc", "~/.config")))


def file_of(module: object) -> str | None:
    """Return a module's file, if the module is the user's."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and not file.startswith(_others()) else None


def digest_of(file: str) -> str:
    """Return an empty text for what is no file. A file is read again only once it has been touched."""
    try:
        status = Path(file).stat()
        return _digest(file, status.st_size, status.st_ctime_ns) if Path(file).is_file() else ""
    except OSError:
        return ""


@lru_cache(maxsize=4 * MOST_DATA_FILES)
def _digest(file: str, _size: int, _changed_ns: int) -> str:
    with Path(file).open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


class UsersFiles:
    """Follows which of the user's modules this process imports, and which of their files it opens to read."""

    def __init__(self) -> None:
        self._others = _others()
        self._modules = set(sys.modules)
        self._search_path = set(sys.path)
        self._opened: set[str] = set()
        self._new: list[str] = []
        sys.addaudithook(self._follow)

    def take_new(self) -> tuple[str, ...]:
        files, self._new = self._new, []
        if len(sys.modules) != len(self._modules):
            modules = dict(sys.modules)
            files += filter(None, (file_of(modules[name]) for name in modules.keys() - self._modules))
            self._modules = set(modules)
        return tuple(files)

    def _follow(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & os.O_ACCMODE != os.O_RDONLY:
            return
        file = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        is_data = not file.startswith(self._others) and not file.endswith((".py", ".pyc"))
        if file.startswith(_of_settings()):
            beside_a_model = tuple(f"{folder}{os.sep}" for folder in sys.path if folder not in self._search_path)
            is_data = is_data and file.startswith(beside_a_model)
        if is_data and file not in self._opened and len(self._opened) < MOST_DATA_FILES:
            self._opened.add(file)
            self._new.append(file)
