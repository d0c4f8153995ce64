"""One HTTP POST on a connection of its own. No redirect is followed, and no text here holds the URL's path."""

import http.client
import socket
import ssl
from collections.abc import Mapping
from typing import Self
from urllib.parse import urlsplit

from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.exceptions import HTTPError

from gridbench.ingest.source import LinkFailed

_FAILURES = (HTTPError, OSError, http.client.HTTPException)


def server_of(url: str) -> str:
    """The part of a URL that is no secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


class PostConnection:
    """Connects at once, so that the caller can still decide not to send."""

    def __init__(self, url: str, timeout_s: float) -> None:
        parts = urlsplit(url)
        self._server = server_of(url)
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection = kind(str(parts.hostname), parts.port or kind.default_port, timeout=timeout_s)
        try:
            self._connection.connect()
        except _FAILURES as error:
            self._connection.close()
            raise LinkFailed("unreachable", f"{self._server} cannot be reached: {_in_words(error)}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def post(self, body: bytes, headers: Mapping[str, str]) -> int:
        """Return the status of the answer, whose body is never read."""
        try:
            self._connection.request("POST", self._target, body, headers, preload_content=False)
            with self._connection.getresponse() as answer:
                return answer.status
        except _FAILURES as error:
            raise LinkFailed("no_answer", f"{self._server} did not answer: {_in_words(error)}") from None


def _in_words(error: BaseException) -> str:
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message})"
    if isinstance(cause, socket.gaierror):
        return "its name is not known"
    if isinstance(cause, TimeoutError):
        return "the time ran out"
    if isinstance(cause, ConnectionRefusedError):
        return "nothing listens there"
    if isinstance(cause, ssl.SSLError):
        return "no TLS connection to it could be made"
    return getattr(cause, "strerror", None) or "it hung up, or does not speak HTTP"
