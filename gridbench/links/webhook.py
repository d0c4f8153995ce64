"""An alarm that is posted to a web server. The path of its URL may be a secret, and so is never written anywhere."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import field_serializer, field_validator, model_validator

from gridbench.core.clock import SECOND_NS, Clock
from gridbench.core.errors import BadInput
from gridbench.ingest.clients.http_post import PostConnection, server_of
from gridbench.ingest.source import LinkFailed
from gridbench.links.link import Link
from gridbench.links.output import Firing, Output

SENT_WITHIN_S, WAIT_S = 2, 3.0  # a server on the internet needs longer than a coil does
HIDDEN = "/(hidden)"  # stands for the path, in a run's copy of the bench file


class WebhookOutput(Output):
    sent_within_ns: ClassVar[int] = SENT_WITHIN_S * SECOND_NS
    is_tried_again: ClassVar[bool] = True

    url: str | None = None
    """Where the JSON is posted. Runs and logs show only its host."""
    url_from: str | None = None
    """In place of `url`, the environment variable that holds a URL which is a secret."""
    token_from: str | None = None
    """The environment variable that holds a token, which is sent as `Authorization: Bearer`."""

    @field_validator("url")
    @classmethod
    def _is_plain(cls, url: str | None) -> str | None:
        if url is not None and set(url) & set("?@"):
            raise ValueError(
                "a URL with a query or a login belongs in the environment; name its variable in `url_from`"
            )
        return url if url is None else _checked(url)

    @field_validator("url_from", "token_from")
    @classmethod
    def _is_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
            raise ValueError("give the name of an environment variable, such as PAGER_URL, and not its value")
        return name

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_from is None):
            raise ValueError("give either `url` or `url_from`")
        return self

    @field_serializer("url")
    def _without_its_path(self, url: str | None) -> str | None:
        return url and server_of(url) + (HIDDEN if urlsplit(url).path.strip("/") else "")

    def __repr_args__(self) -> Any:
        return self.written().items()

    def describe(self) -> str:
        return f"post to {server_of(self.url)}" if self.url else f"post to the URL in {self.url_from}"

    @property
    def queue(self) -> str:
        return f"webhook {hash(self.url or self.url_from)}"

    def check_live(self) -> None:
        self._address()
        self._headers()

    def _address(self) -> str:
        if self.url and self.url.endswith(HIDDEN):
            raise BadInput("a run's copy of a bench file lacks the path of the webhook's `url`; write it in again")
        try:
            return self.url or _checked(_secret(str(self.url_from)))
        except ValueError as error:
            raise BadInput(f"{self.url_from}: {error}") from None

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "User-Agent": "gridbench"}
        return headers | ({"Authorization": f"Bearer {_secret(self.token_from)}"} if self.token_from else {})

    def send(self, alarms: Sequence[Firing], clock: Clock, links: Mapping[str, Link]) -> None:
        for alarm in alarms:
            if clock.now_ns() < alarm.command.by_ns:
                with PostConnection(self._address(), WAIT_S) as connection:
                    if alarm.command.claim(clock.now_ns()):
                        self._post(connection, alarm)

    def _post(self, connection: PostConnection, alarm: Firing) -> None:
        body = json.dumps({"text": _as_sentence(alarm)} | alarm.as_json()).encode()
        try:
            status = connection.post(body, self._headers())
        except LinkFailed as failure:
            alarm.command.doubt(str(failure))
            return
        if 200 <= status < 300:
            alarm.command.is_confirmed = True
        elif 300 <= status < 400:
            alarm.command.failure = f"the server answered {status}, and a redirect is never followed"
        else:
            alarm.command.failure = f"the server refused it with the status {status}"

    def check_up(self) -> tuple[str, list[str]]:
        try:
            self.check_live()
            with PostConnection(self._address(), WAIT_S):
                return "the server takes a connection; nothing was posted, so the path and the token are untested", []
        except (BadInput, LinkFailed) as failure:
            return "no server", [str(failure)]


def _is_one_word(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]+", text))


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value:
        raise BadInput(f"the environment variable {variable} is not set, and a bench reads those only when it starts")
    if not _is_one_word(value):
        raise BadInput(f"the environment variable {variable} may hold only ASCII, with no space")
    return value


def _checked(url: str) -> str:
    """Raise ValueError for what is no URL to post to, in words that do not repeat it."""
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
    except ValueError:
        is_http = False
    if not is_http or not _is_one_word(url) or "#" in url:
        raise ValueError("the URL should look like https://HOST/PATH or http://HOST:PORT/PATH, in ASCII with no space")
    if "@" in parts.netloc:
        raise ValueError("the URL must not hold a user or password; `token_from` sends a token")
    return url


def _as_sentence(alarm: Firing) -> str:
    """For a chat service, which shows the field `text` and no other."""
    verb = "no longer says" if alarm.on == "cleared" else "says"
    drill = f" This is a test ({alarm.origin.drill})." if alarm.origin.drill else ""
    return f"{alarm.on.capitalize()}: {alarm.detector} {verb} {alarm.label} on {alarm.stream}.{drill}"
