"""influxdb-client's transport, on the v1 endpoints that InfluxDB 1.x, 2.x and 3.x all serve."""

import base64
import json
import os
import re
from collections.abc import Sequence
from typing import Any

import urllib3
from influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException

from gridbench.core.errors import ServiceFailed
from gridbench.store.destination import Destination

TIMEOUT_MS = 10_000
TOO_LARGE = 413
# How InfluxDB 1.x, 2.x and 3.x say that the lines themselves are wrong. Any other refusal is an outage.
_BAD_LINES = re.compile(
    r"partial write|unable to parse|parsing failed|line protocol parsing error|field type conflict|invalid column type"
)
_TOO_MANY_COLUMNS = "exceed number of columns"


class TableFull(ServiceFailed):
    """InfluxDB 3 has refused a batch, because a table would get more columns than it allows."""


class Influx:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._api = InfluxDBClient(destination.url, org="-", timeout=TIMEOUT_MS).api_client
        # 2.x and 3.x take their token as the password of any user.
        if secret := os.environ.get("GRIDBENCH_INFLUX_PASSWORD") or os.environ.get("GRIDBENCH_INFLUX_TOKEN"):
            login = f"{os.environ.get('GRIDBENCH_INFLUX_USER', 'gridbench')}:{secret}"
            self._api.set_default_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        self.last_refusal = ""

    def write(self, lines: Sequence[str]) -> int:
        """Returns how many lines the server refused for good. Raises ServiceFailed if trying again could help."""
        try:
            try:
                self._post("/write", "\n".join(lines).encode())
            except ApiException as error:
                if error.status != 404:
                    raise
                self._create_database()
                self._post("/write", "\n".join(lines).encode())
        except ApiException as error:
            if error.status == TOO_LARGE and len(lines) > 1:
                return self._write_halves(lines)
            if error.status in (400, 422) and _TOO_MANY_COLUMNS in _message(error):
                raise TableFull(str(self._failure(error))) from None
            if error.status not in (400, 422) or not _BAD_LINES.search(_message(error)):
                raise self._failure(error) from None
            self.last_refusal = _message(error)
            if dropped := re.search(r"partial write.*dropped=([1-9]\d*)", self.last_refusal, re.DOTALL):
                return int(dropped[1])  # the rest was stored
            # Newer servers store nothing of such a batch, so find the lines that they object to.
            return self._write_halves(lines) if len(lines) > 1 else 1
        return 0

    def _write_halves(self, lines: Sequence[str]) -> int:
        half = len(lines) // 2
        return self.write(lines[:half]) + self.write(lines[half:])

    def check_up(self) -> str:
        """For `doctor`: the state of the database. Raises ServiceFailed if a run could not write to it."""
        name = self._destination.database
        try:
            self._post("/write")  # of no lines
        except ApiException as error:
            if error.status == 404:
                return self._check_may_create()
            if error.status != 400 or "requires points" not in _message(
                error
            ):  # 2.x wants some, once all else is right
                raise self._failure(error) from None
        return f"the database {name} exists, and may be written to"

    def _check_may_create(self) -> str:
        name = self._destination.database
        self.query("SHOW DATABASES")  # which names a wrong login as that
        try:
            self.query("SHOW USERS")  # like creating a database, this needs an administrator of 1.x
        except ServiceFailed:
            raise ServiceFailed(
                f"there is no database {name}, and this user may not create it; create it first"
            ) from None
        return f"the database {name} does not exist yet, and the first run will create it"

    def query(self, statement: str) -> list[dict[str, Any]]:
        try:
            result = json.loads(self._post("/query", q=statement, epoch="ns"))["results"][0]
        except ApiException as error:
            raise self._failure(error) from None
        except (ValueError, KeyError):
            raise ServiceFailed(f"{self._destination.url} does not answer as InfluxDB") from None
        if "error" in result:
            raise ServiceFailed(f"InfluxDB at {self._destination.url}: {result['error']}")
        return result.get("series", [])

    def _create_database(self) -> None:
        name = self._destination.database
        try:
            self.query(f'CREATE DATABASE "{name}"')
        except ServiceFailed as error:
            raise ServiceFailed(f"there is no database {name}; create it first ({error})") from None

    def _post(self, path: str, body: bytes = b"", **parameters: str) -> bytes:
        try:
            reply = self._api.call_api(
                path,
                "POST",
                query_params=[("db", self._destination.database), *parameters.items()],
                body=body,
                header_params={"Content-Type": "text/plain; charset=utf-8", "Accept": "application/json"},
                _preload_content=False,
                _return_http_data_only=True,
            )
            if path == "/write" and reply.status != 204:  # a login page, say, must not pass for stored data
                raise ServiceFailed(f"{self._destination.url} does not answer as InfluxDB")
            return reply.data
        except urllib3.exceptions.HTTPError as error:
            cause = str(getattr(error, "reason", error)).rpartition(": ")[2]
            raise ServiceFailed(f"cannot reach InfluxDB at {self._destination.url}: {cause}") from None

    def _failure(self, error: ApiException) -> ServiceFailed:
        if error.status == 403:
            return ServiceFailed(
                f"InfluxDB at {self._destination.url} does not allow this user: {_message(error)[:200]}"
            )
        if error.status == 401:
            return ServiceFailed(
                f"InfluxDB at {self._destination.url} refused the login; set GRIDBENCH_INFLUX_USER and "
                "GRIDBENCH_INFLUX_PASSWORD (1.x), or GRIDBENCH_INFLUX_TOKEN (2.x and 3.x)"
            )
        return ServiceFailed(f"InfluxDB at {self._destination.url} answered {error.status}: {_message(error)[:200]}")


def _message(error: ApiException) -> str:
    body = error.body or error.reason or ""
    return (body.decode(errors="replace") if isinstance(body, bytes) else str(body)).strip()
