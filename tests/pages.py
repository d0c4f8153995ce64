"""A web server that is paged, and a bench whose alarm a test sets off."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from fakes import Meter
from support import write_yaml


class Pager(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with 200. For None, it hangs up without an answer."""

    def __init__(self, *statuses, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.requests = list(statuses), []
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def pages(self):
        return [body for _, _, body in list(self.requests)]

    @property
    def edges(self):
        return [page["on"] for page in self.pages]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers, body))
        self.server.may_answer.wait(30)
        if status := self.server.statuses.pop(0) if self.server.statuses else 200:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


DEAD = 65535


def low_voltage(threshold=0, folder=Path()):
    """A model that alarms if either phase is below 200 V. It overlooks a phase that has no reading."""
    code = "import numpy as np\ndef score(windows):\n    return 200 - np.nanmin(windows, axis=(1, 2))\n"
    (folder / "low.py").write_text(code)
    card = {"callable": "low:score", "channels": {"a": "V", "b": "V"}, "output": "score", "threshold": threshold}
    return str(write_yaml(folder / "low.yaml", card))


def watching(meter: Meter, *actions):
    """A bench with that model, on a meter whose registers 0 and 1 are the phases."""
    meter.registers |= {0: 230, 1: 230}
    points = {name: {"address": place, "unit": "V", "missing": DEAD} for place, name in enumerate("ab")}
    write_yaml(Path("meter.yaml"), {"rate_hz": 20, "points": points})
    return {
        "sources": {"meter": {"kind": "modbus", "url": meter.url, "map": "meter.yaml", "writable": True}},
        "detectors": {"low": {"model": low_voltage(), "source": "meter"}},
        "actions": [{"alarm": "low"} | action for action in actions],
    }
