"""A stand-in for InfluxDB 3 Core: its limits, as its source has them, in front of a real InfluxDB 1."""

import http.server
import json
import re
import threading
import urllib.parse
from contextlib import contextmanager

from gridbench.store.destination import Destination
from gridbench.store.influx import Influx

MOST_COLUMNS = 500
LONGEST_QUERY_MS = 72 * 3600 * 1000
DAY_MS = 24 * 3600 * 1000
_WORD = r"(?:\\.|[^\\ ,=])+"
_FIELD = rf'({_WORD})=(?:"(?:\\.|[^"\\])*"|[^, ]+)'
_LINE = re.compile(rf"({_WORD})((?:,{_WORD}={_WORD})*) ((?:{_FIELD},?)+) -?\d+")
_FILTER = re.compile(r"""\"(\w+)\"(?:::tag)? (?:=~|!=|>=|=) (?:/(?:\\.|[^/\\])*/|'[^']*'|\d+)""")


class Refusal(Exception):
    pass


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        url = urllib.parse.urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if url.path == "/write":
            status, answer = self._write(body.split("\n"))
        else:
            status, answer = self._query(urllib.parse.parse_qs(url.query)["q"][0])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode() if answer else b"")

    def log_message(self, *_):
        pass

    def _write(self, lines):
        """The first bad line refuses the whole batch."""
        tables = {name: dict(columns) for name, columns in self.server.tables.items()}
        for number, line in enumerate(lines, start=1):
            try:
                _add_columns(tables, line)
            except Refusal as refusal:
                data = {"error_message": str(refusal), "line_number": number, "original_line": line[:20]}
                return 400, {"error": "line protocol parsing error", "data": data}
        self.server.tables = tables
        assert self.server.behind.write(lines) == 0
        return 204, None

    def _query(self, query):
        starts_ms = [int(ms) - int(days or 0) * DAY_MS for ms, days in re.findall(r">= (\d+)ms(?: - (\d+)d)?", query)]
        ends_ms = [int(ms) for ms in re.findall(r"time <= (\d+)ms", query)]
        if not starts_ms or not ends_ms or max(ends_ms) - min(starts_ms) > LONGEST_QUERY_MS:
            return 200, {"results": [{"error": "Query would scan more than 432 Parquet files"}]}
        ((pattern, names),) = re.findall(r'FROM (?:/(\S+)/|((?:"\w+",? )+))', query)
        pattern = pattern or "|".join(re.findall(r"\w+", names))
        tables = [columns for name, columns in self.server.tables.items() if re.fullmatch(pattern, name)]

        def false_if_never_written(test):
            if all(test[1] in columns for columns in tables):
                return test[0]
            self.server.never_written.add(test[0])
            return "\"never\" = 'written'"

        return 200, {"results": [{"series": self.server.behind.query(_FILTER.sub(false_if_never_written, query))}]}


def _add_columns(tables, line):
    if not (parts := _LINE.fullmatch(line)):
        raise Refusal("No fields were provided")
    columns = tables.setdefault(parts[1], {"time": "time"})
    tags = [(name, "tag") for name in re.findall(rf",({_WORD})=", parts[2])]
    for name, kind in [*tags, *((name, "field") for name in re.findall(_FIELD, parts[3]))]:
        if columns.setdefault(name, kind) != kind:
            raise Refusal(f"invalid column type for column '{name}', expected {columns[name]}, got {kind}")
    if len(columns) > MOST_COLUMNS:
        raise Refusal(f"Update to schema would exceed number of columns per table limit of {MOST_COLUMNS} columns")


@contextmanager
def influxdb_3(influx):
    """Its `tables` has each table's columns, and `never_written` the filters that it has had to take as false."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.behind, server.tables, server.never_written = Influx(Destination(url=influx.url)), {}, set()
        server.query = Influx(Destination(url=server.url)).query
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
