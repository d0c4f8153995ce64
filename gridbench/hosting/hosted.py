"""An object that a user's code makes, kept in a child process that is started again when it is lost."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gridbench.core.errors import BadInput
from gridbench.core.worker import check_still_wanted
from gridbench.hosting import child
from gridbench.hosting.process import ChildProcess, ProcessEnded

MOST_IDLE = 6  # processes that are kept for later drills, so that each library is loaded once
STARTED_AGAIN_WITHIN_S = 120.0


@dataclass(eq=False)
class _Kept:
    key: Hashable
    surroundings: Hashable
    process: ChildProcess
    holder: "Hosted | None" = None  # during a run
    is_built: bool = False
    files: tuple[str, ...] | None = None  # those that its object is known by


_kept: list[_Kept] = []  # the most recently used last
_choosing = threading.Lock()


class Hosted:
    """Objects with one key are alike, and share a process except while a run holds one."""

    def __init__(self, key: Hashable, make: Callable[[], Any]) -> None:
        """`make` is called in the child, and so must be a function of gridbench's with arguments that pickle."""
        self._key, self._make = key, make
        self._kept: _Kept | None = None
        self._digests: dict[str, str] = {}
        self._allowed_growth_bytes: float | None = None  # while it is held
        self._starting = threading.Lock()
        self._is_starting = False
        self.longest_call_s = math.inf  # for a caller that has no thread to give up
        self.has_hung = False  # the last call took longer than that

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process starts a child of its own, from the same files."""
        return type(self), (self._key, self._make), {"_digests": self._digests}

    @property
    def is_starting(self) -> bool:
        return self._is_starting

    def load(self) -> None:
        """Make the object anew, from its files as they are now. Raises BadInput or ProcessEnded."""
        self._kept = self._take_process()
        self._build(self._kept, math.inf)

    def files(self) -> list[str]:
        """Settle which files of the user's it is made of. Call this once it has been loaded and tried."""
        assert self._kept is not None
        digests = self._kept.process.digests
        if self._kept.files is None:
            self._kept.files = tuple(sorted(file for file, digest in digests.items() if digest))
        self._digests = {file: digests[file] for file in self._kept.files}
        return list(self._digests)

    def call(
        self, function: Callable[..., Any], *arguments: Any, served: object = None, within_s: float = math.inf
    ) -> Any:
        """Return `function(the_object, *arguments)`, as the child works it out. Raises ProcessEnded."""
        process, began_s = self._process(), time.monotonic()
        try:
            return process.call(function, arguments, served, min(within_s, self.longest_call_s))
        finally:
            self.has_hung = time.monotonic() - began_s > self.longest_call_s

    @contextmanager
    def held(self, allowed_growth_bytes: float) -> Iterator[None]:
        """Give the object a process that is ready, and its own, for as long as a run lasts."""
        self._allowed_growth_bytes = allowed_growth_bytes
        try:
            try:
                self._process()
            except ProcessEnded as ending:
                raise BadInput(f"a detector or an attack of your own could not be started: {ending}") from None
            yield
        finally:
            self._allowed_growth_bytes = None
            if self._kept and self._kept.holder is self:
                self._kept.holder = None
                self._kept.process.allowed_growth_bytes = math.inf

    def _process(self) -> ChildProcess:
        with self._starting:
            check_still_wanted()
            if self._kept and self._kept.holder is self and self._kept.process.has_died_unnoticed:
                raise ProcessEnded(self._kept.process.how_it_ended())  # between two calls, and its state is gone
            if self._kept is None or not self._claim(self._kept):
                self._kept = self._take_process()
            if not self._kept.is_built:
                self._start_again(self._kept)
            self._kept.process.allowed_growth_bytes = self._allowed_growth_bytes or math.inf
            return self._kept.process

    def _start_again(self, kept: _Kept) -> None:
        self._is_starting = True
        try:
            self._build(kept, STARTED_AGAIN_WITHIN_S)
        except BadInput as error:
            raise ProcessEnded(f"it could not be loaded again: {error}") from None
        finally:
            self._is_starting = False
        if any(kept.process.digests.get(file, digest) != digest for file, digest in self._digests.items()):
            kept.process.kill()
            raise ProcessEnded("it could not be loaded again, since its files have changed; a reload applies them")

    def _build(self, kept: _Kept, within_s: float) -> None:
        try:
            kept.process.call(child.build, (self._make,), None, within_s)
        except BadInput:  # half of its modules may be imported, and the user is about to mend one
            kept.process.kill()
            raise
        kept.process.note_its_size()
        kept.is_built = True

    def _claim(self, kept: _Kept) -> bool:
        if kept.holder not in (None, self) or not kept.process.is_alive:
            return False
        if self._allowed_growth_bytes is not None:
            kept.holder = self
        return True

    def _take_process(self) -> _Kept:
        surroundings = os.getcwd(), tuple(os.environ.items()), tuple(sys.path)  # noqa: PTH109
        with _choosing:
            for kept in [one for one in _kept if _may_be_discarded(one)]:
                is_outdated = kept.key == self._key and kept.process.is_outdated
                if is_outdated or kept.surroundings != surroundings or not kept.process.is_alive:
                    _discard(kept)
            found = next((one for one in _kept if one.key == self._key and self._claim(one)), None)
            if found:
                _kept.remove(found)
            else:
                found = _Kept(self._key, surroundings, ChildProcess())
                self._claim(found)
            for kept in [one for one in _kept if one.holder is None][: -MOST_IDLE + 1]:
                _discard(kept)
            _kept.append(found)
            return found


def end_idle_processes() -> None:
    """For a program that will play no later drill on the objects that no run holds."""
    with _choosing:
        for kept in [one for one in _kept if one.holder is None]:
            _discard(kept)


def _may_be_discarded(kept: _Kept) -> bool:
    """A run must first learn that its process has died."""
    return kept.holder is None or not (kept.process.is_alive or kept.process.has_died_unnoticed)


def _discard(kept: _Kept) -> None:
    _kept.remove(kept)
    kept.process.kill()
