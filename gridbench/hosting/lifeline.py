"""Ends other processes together with the bench, even if that is killed outright."""

import fcntl
import os
import signal
import sys


def kill_group_when_closed(pipe_end: int, group: int) -> None:
    """Have the system kill a process group when the other end of a pipe closes. One of the group must hold this end."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe_end, fcntl.F_SETFL, os.O_ASYNC)
