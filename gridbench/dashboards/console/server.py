"""The console's HTTP server. Anyone who can reach it may watch; its controls need the run's token."""

import contextlib
import ipaddress
import json
import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

from gridbench.bench.running.run import Observer, Run
from gridbench.core.blocks import Block
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import address_of
from gridbench.core.spans import TimeSpan
from gridbench.core.stopping import CONSOLE_UNTIL_S, Stop
from gridbench.dashboards.console.feed import Feed
from gridbench.dashboards.console.operator import Operator
from gridbench.dashboards.console.past_alarms import PastAlarms
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports.page import SCRIPT_SOURCE, TEMPLATES
from gridbench.scoring.summary import Summary
from gridbench.sim.servers.ports import hang_up

TOKEN = "GRIDBENCH_CONSOLE_TOKEN"
MAX_BODY_BYTES = 65_536
MAX_CONNECTIONS = 64
FAREWELL_S = 3.0  # the longest wait for open tabs to fetch the result
UNWATCHED_EVERY_S = 1.0  # how often the scores are noted while no page asks for them
REPORT = "/report.html"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_POLICY = (  # the report opens from the page's memory, and so under this policy
    f"default-src 'self'; script-src 'self' {SCRIPT_SOURCE}; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'"
)

log = logging.getLogger(__name__)


def _files() -> dict[str, Path]:
    static = Path(__file__).parent / "static"
    plotly = find_spec("plotly")
    assert plotly
    assert plotly.origin
    charts = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    return {f"/{path.name}": path for path in (*static.iterdir(), charts, TEMPLATES / "one_line.css")} | {
        "/": static / "index.html"
    }


class ConsoleServer(ThreadingHTTPServer, Observer):
    """Binds at once, so that a port in use is found before a run begins."""

    block_on_close = False
    request_queue_size = 128
    run: Run
    feed: Feed
    operator: Operator
    past_alarms: PastAlarms

    def __init__(self, address: str, say: Callable[[str], None], is_private: bool = True) -> None:
        """`is_private` tells whether only the user sees what it will `say`."""
        self._say, self._is_private = say, is_private
        self._is_serving = False
        self.result: dict[str, Any] | None = None
        self.tabs: dict[str, float] = {}  # those that do not have the result yet, and when each last asked
        self._connections: dict[Any, None] = {}  # oldest first
        with_host = f"127.0.0.1:{address}" if address.isdigit() else address
        try:
            self.host, port = address_of(f"http://{with_host}", {"http": None})
            super().__init__((self.host, port), _Handler)
        except ValueError:
            raise BadInput(f"--console: {address!r} should be HOST:PORT, a port, or off") from None
        except OSError as error:
            raise ServiceFailed(f"the console cannot listen on {address}: {error.strerror}") from None
        self.token = os.environ.get(TOKEN) or secrets.token_urlsafe(16)
        self.url = f"http://{self.host.replace('0.0.0.0', '127.0.0.1')}:{self.server_address[1]}/"
        self.files = _files()

    def follow(self, rows: Block | Verdicts) -> None:
        self.feed.recorder.keep(rows)

    @contextlib.contextmanager
    def watching(self, run: Run) -> Iterator[None]:
        self.run, self.feed, self.operator = run, Feed(run), Operator(run)
        self.past_alarms = PastAlarms(run.journal.folder.parent, run.plan.bench_name or run.plan.name)
        if not self._is_serving:  # after a reload, it has the same address and token
            self._is_serving = True
            threading.Thread(target=self.serve_forever, args=(0.05,), name="console", daemon=True).start()
            self._say(f"Console: {self.url}{self._way_to_the_controls()}")
        try:
            yield
        finally:
            self.operator.close()

    def _way_to_the_controls(self) -> str:
        """Only a terminal is shown the token, since any other output may become a log."""
        if os.environ.get(TOKEN):
            return ""
        return f"#{self.token}" if self._is_private else f" (to use its controls, start the bench with {TOKEN} set)"

    def concluded(self, summary: Summary, stop: Stop) -> None:
        """The process is about to end, so each open tab takes the result and the report with it."""
        if summary.report:
            self.files[REPORT] = Path(summary.report)
        self.result = self.feed.result(summary)
        until_s = time.monotonic() + FAREWELL_S
        while time.monotonic() < until_s and not stop.is_past(CONSOLE_UNTIL_S):
            if all(asked_s < until_s - 2 * FAREWELL_S for asked_s in self.tabs.copy().values()):
                return
            time.sleep(0.05)

    def state(self, query: dict[str, str]) -> dict[str, Any]:
        if len(self.tabs) > MAX_CONNECTIONS:
            self.tabs.clear()
        self.tabs[query.get("tab", "")] = time.monotonic()
        state = self.feed.state(query.get("stream", ""), int(query.get("block", 0)), float(query.get("after", -1)))
        return state | {
            "running": self.operator.running,
            "now_s": self.operator.now_s,
            "is_over": self.operator.is_over,
            "result": self.result,
        }

    def service_actions(self) -> None:
        """Keep the history whole for a page that is opened later. `serve_forever` calls this between requests."""
        try:
            self.feed.recorder.snapshot(UNWATCHED_EVERY_S)
        except Exception:  # the controls must outlive it
            self.handle_error(None, None)

    def server_close(self) -> None:
        if self._is_serving:
            self.shutdown()
        super().server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Each connection has a thread. A request takes moments, so when there are too many, the oldest is idle."""
        for oldest in list(self._connections)[: -MAX_CONNECTIONS + 1]:
            self._connections.pop(oldest, None)
            hang_up(oldest)
        self._connections[request] = None
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        failure = sys.exception()
        has_left = isinstance(failure, ConnectionError | TimeoutError)  # a browser that goes away is no news
        log.log(logging.DEBUG if has_left else logging.ERROR, "The console failed: %r", failure, exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: ConsoleServer
    disable_nagle_algorithm = True
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        log.debug("%r", format % args)

    def do_GET(self) -> None:
        feed = self.server.feed
        url, query = self._address()
        if not self._is_own_origin():
            self._refuse(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        elif file := self.server.files.get(url.path):
            self._send(HTTPStatus.OK, file.read_bytes(), _TYPES[file.suffix])
        elif url.path == "/api/layout":
            self._answer(feed.layout)
        elif url.path == "/api/target":
            self._answer(lambda: feed.target(query.get("name", "")))
        elif url.path == "/api/whole-run":
            self._answer(lambda: feed.recorder.whole_run() | {"layout": feed.layout()})
        elif url.path == "/api/state":
            self._answer(lambda: self.server.state(query))
        elif url.path == "/api/alarms":
            self._answer(lambda: self.server.past_alarms.listing(query.get("from", ""), query.get("to", "")))
        elif url.path == "/close-up":
            self._send_close_up(query)
        elif url.path == "/api/leave":
            self._answer(lambda: {"left": bool(self.server.tabs.pop(query.get("tab", ""), None))})
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "no such page")

    def _send_close_up(self, query: dict[str, str]) -> None:
        try:
            times = [query.get(name, "") for name in ("start", "end")]
            if not all(text.isdecimal() and len(text) < 20 for text in times):
                raise BadInput("a close-up needs its start and its end; follow a link on the page of past alarms")
            page = self.server.past_alarms.close_up(query.get("stream", ""), TimeSpan(*map(int, times)))
        except BadInput as error:
            self._send(HTTPStatus.NOT_FOUND, f"There is no close-up: {error}".encode(), "text/plain")
        else:
            self._send(HTTPStatus.OK, page, "text/html")

    def do_POST(self) -> None:
        run, operator = self.server.run, self.server.operator
        url, query = self._address()
        length = self.headers.get("Content-Length", "0")
        actions: dict[str, Callable[[Any], dict[str, Any]]] = {
            "/api/start": lambda body: {"name": operator.start(body)},
            "/api/check": lambda _: {},
            "/api/resize": lambda body: {"name": operator.resize(str(body.get("name")), body.get("size"))},
            "/api/stop": lambda body: {"stopped": operator.stop(body.get("name"))},
            "/api/save": lambda _: {"drill": operator.save()},
        }

        def act() -> dict[str, Any]:
            body = dict(json.loads(self.rfile.read(int(length)) or "{}"))
            if query.get("run", run.id) != run.id:
                raise BadInput("the bench has begun another run since you clicked, so nothing was done")
            if "clicked_at" in query and url.path != "/api/stop":  # to stop an attack late is better than never
                operator.check_is_timely(float(query["clicked_at"]))
            return actions[url.path](body)

        given = self.headers.get("Authorization", "").encode()
        if not self._is_own_origin():
            self._refuse(HTTPStatus.FORBIDDEN, "requests from other sites are refused")
        elif not secrets.compare_digest(given, f"Bearer {self.server.token}".encode()):
            self._refuse(HTTPStatus.UNAUTHORIZED, "the controls need this run's token")
        elif url.path not in actions:
            self._refuse(HTTPStatus.NOT_FOUND, "no such control")
        elif not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request may have at most {MAX_BODY_BYTES} bytes")
        else:
            self._answer(act)

    def _address(self) -> tuple[SplitResult, dict[str, str]]:
        url = urlsplit(self.path)
        return url, {name: values[0] for name, values in parse_qs(url.query).items()}

    def _is_own_origin(self) -> bool:
        """Another site may neither call us, nor point its own name at our address and read."""
        host = self.headers.get("Host", "")
        try:
            if (name := urlsplit(f"//{host}").hostname) not in ("localhost", self.server.host):
                ipaddress.ip_address(name or "")
        except ValueError:
            return False
        return self.headers.get("Origin", f"http://{host}") == f"http://{host}"

    def _answer(self, work: Callable[[], dict[str, Any]]) -> None:
        try:
            result = work()
        except (BadInput, ValueError, TypeError, ArithmeticError, RecursionError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        else:
            self._send(HTTPStatus.OK, json.dumps(result).encode())

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self._send(status, json.dumps({"error": cause}).encode())

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "application/json") -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)
