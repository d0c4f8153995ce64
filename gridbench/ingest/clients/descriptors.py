"""File descriptors for thousands of callers. Windows has neither the limit nor the problem."""

import socket
import struct
import sys

# pyserial, paho and pymodbus wait with select(), which refuses any descriptor above 1,023. So callers are kept above
# that, which also leaves the journal its files however many dial in.
FIRST_HIGH = 1024
KEPT_FREE = 256  # where the limit leaves no room above that

if sys.platform != "win32":
    import fcntl
    import resource


def allow(count: int) -> None:
    """Raise this process's limit towards `count`. Linux starts a program with 1,024."""
    if sys.platform != "win32":
        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = count if most == resource.RLIM_INFINITY else min(count, most)
        if 0 <= allowed < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def high_copy(link: socket.socket) -> socket.socket | None:
    """The same connection under a descriptor that nothing else needs, or None if there is none left."""
    if sys.platform == "win32":
        return link.dup()
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    first = KEPT_FREE if 0 <= allowed < 2 * FIRST_HIGH else FIRST_HIGH
    try:
        return socket.socket(fileno=fcntl.fcntl(link, fcntl.F_DUPFD_CLOEXEC, first))
    except OSError:
        return None


def reset_on_close(link: socket.socket) -> None:
    """Or the system would go on trying to deliver a command that has been given up."""
    link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
