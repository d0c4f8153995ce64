"""Functions, classes and models that are given as Python objects, as in a notebook, and so have no file to name."""

import hashlib
import pickle
import re
import sys
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.core.errors import BadInput
from gridbench.core.plugins import load_object, users_code
from gridbench.hosting.users_files import file_of

_REFERENCE = re.compile(r"<object [0-9a-f]+>:")
_pickles: dict[str, bytes] = {}
_pickling = threading.Lock()


def reference_to(given: object) -> str:
    """Return a name for the object as it is now, which this process understands wherever `module:name` can stand."""
    pickled = _pickled(given)
    name = getattr(given, "__name__", type(given).__name__)
    reference = f"<object {hashlib.sha256(pickled).hexdigest()[:16]}>:{name}"
    _pickles[reference] = pickled
    return reference


def _pickled(given: object) -> bytes:
    """The user's modules are copied too, since their files may not hold what the program has made of them."""
    import cloudpickle

    def refusal(cause: str) -> BadInput:
        return BadInput(f"{given!r:.60} cannot be sent to a process of its own: {cause}")

    with _pickling, ExitStack() as registered, users_code(refusal):
        by_value = cloudpickle.list_registry_pickle_by_value()
        for name, module in dict(sys.modules).items():
            if (file_of(module) or "").endswith(".py") and module.__name__ == name and name not in by_value:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps(given)


class Code(NamedTuple):
    """A reference to a user's object, with all that a child process needs to load it."""

    reference: str
    folder: Path
    pickled: bytes | None = None

    @classmethod
    def named(cls, reference: str, folder: Path) -> "Code":
        if reference.startswith("__main__:"):  # the calling program itself, which a child cannot import
            return cls(reference, Path(), _pickled(load_object(reference, folder)[0]))
        if not _REFERENCE.match(reference):
            return cls(reference, folder.resolve())
        if reference not in _pickles:
            raise BadInput(f"{reference} was given from Python as an object, and only that program can load it")
        return cls(reference, Path(), _pickles[reference])

    def load(self) -> tuple[Any, str]:
        """Return the object, and a reference to it that holds from any folder. Call this only in a child."""
        if self.pickled is None:
            return load_object(self.reference, self.folder, keeps_folder=True)
        with users_code(lambda cause: BadInput(f"cannot load {self.reference} in a process of its own: {cause}")):
            return pickle.loads(self.pickled), self.reference
