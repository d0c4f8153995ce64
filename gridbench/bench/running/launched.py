"""The program of a device under test, which the bench starts for one pass and always ends."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from gridbench.core.errors import BadInput
from gridbench.hosting.lifeline import kill_group_when_closed
from gridbench.hosting.process import ending_in_words

ENDS_WITHIN_S = 1.5


class LaunchedProgram:
    def __init__(self, command: Sequence[object], folder: Path) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        watched, self._lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[watched],
                start_new_session=True,
            )
            kill_group_when_closed(watched, self._process.pid)
        except (OSError, ValueError) as error:
            os.close(self._lifeline)
            self._log.close()
            cause = getattr(error, "strerror", None) or error
            raise BadInput(f"launch: cannot start {command[0]} in {folder}: {cause}") from None
        finally:
            os.close(watched)

    @property
    def ending(self) -> str:
        """How it has ended, or nothing while it runs."""
        code = self._process.poll()
        return "" if code is None else ending_in_words(code)

    def end(self) -> None:
        """Ask it and all its children to end, and then kill them."""
        if self._lifeline < 0:
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(self._process.pid, number)
                self._process.wait(ENDS_WITHIN_S)
        os.close(self._lifeline)
        self._lifeline = -1

    def keep_log(self, path: Path) -> None:
        self._log.seek(0)
        with contextlib.suppress(OSError), path.open("wb") as file:  # the journal reports a full disk
            shutil.copyfileobj(self._log, file)

    def close(self) -> None:
        self.end()
        self._log.close()
