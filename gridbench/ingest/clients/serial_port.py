"""pyserial, for any port or URL that it can open."""

import errno
import select
from typing import Self
from urllib.parse import parse_qs, urlsplit

import serial

from gridbench.ingest.source import LinkFailed

POLL_S = 0.05
USUAL_BAUDS = (57600, 115200, 38400, 19200, 9600, 4800)
_URL_OPTIONS = {"logging", "ign_set_control", "poll_modem", "timeout", "class", "file", "color", "raw", "all"}
_CAUSES = {
    errno.ENOENT: ("not_found", "no such port; is it plugged in? A name under /dev/serial/by-id survives a replug"),
    errno.EACCES: ("permission", "permission denied; add your user to the port's group (often dialout)"),
    errno.EAGAIN: ("in_use", "another program has the port open"),
    errno.EBUSY: ("in_use", "another program has the port open"),
}


def check_url(url: str) -> None:
    """Raise ValueError if pyserial has no handler for the URL."""
    if "://" in url and "@" in url:
        raise ValueError("a URL must not hold a user or password")
    query = parse_qs(urlsplit(url).query, keep_blank_values=True) if "://" in url else {}
    if query.keys() - _URL_OPTIONS or ("://" in url and "#" in url):
        raise ValueError("the URL's query may hold only pyserial's own options; secrets come from the environment")
    try:
        serial.serial_for_url(url, do_not_open=True)
    except (ValueError, serial.SerialException):
        raise ValueError(f"{url!r} is no serial port; use a device's path, socket://HOST:PORT or rfc2217://") from None


class SerialPort:
    def __init__(self, url: str, baud: int) -> None:
        self._url = url
        try:
            self._port = serial.serial_for_url(url, baudrate=baud, timeout=POLL_S, exclusive=True)
        except OSError as error:
            reason, cause = _CAUSES.get(error.errno or 0, ("unreachable", str(error)))
            raise LinkFailed(reason, f"{url}: {cause}") from None
        self.is_remote = url.startswith(("socket://", "rfc2217://"))
        self._is_socket = url.startswith("socket://")
        if self._is_socket:
            self._port.timeout = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._port.close()

    def read(self, wait: bool = True) -> bytes:
        """Whatever has come, as soon as it has; empty after a short wait."""
        try:
            if self._is_socket:  # its in_waiting never exceeds 1
                select.select([self._port], [], [], POLL_S if wait else 0)
                return self._port.read(65536)
            return self._port.read(self._port.in_waiting or int(wait))
        except OSError as error:
            cause = "the device was unplugged or closed the link, or another program is reading it"
            raise LinkFailed("disconnected", f"{self._url}: {cause} ({error})") from None

    def write(self, data: bytes) -> None:
        try:
            self._port.reset_input_buffer()  # nobody reads it, and this notices a closed socket
            self._port.write(data)
        except OSError as error:
            raise LinkFailed("disconnected", f"{self._url}: {error}") from None
