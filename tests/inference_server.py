"""A small server of the Open Inference Protocol. Like real ones, it answers whatever name and shape it is sent."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

PATH = "/v2/models/mine"


def tensor(name, shape, datatype="FP64"):
    return {"name": name, "datatype": datatype, "shape": list(shape)}


def http_reply(status, body=b"", *headers):
    body = body if isinstance(body, bytes) else json.dumps(body, allow_nan=False).encode()
    return "\r\n".join([f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]).encode() + body


class InferenceServer:
    """`predict` gets an array for each input, and returns an array, or several by their names."""

    def __init__(self, predict, *inputs, version="1", tls=None):
        self.predict, self.inputs, self.version = predict, inputs, version
        self.tls, self.token = tls, None
        self.misbehave = lambda path: None  # may return the bytes to send in place of the reply
        self.connections, self.inferences, self.authorizations = [], [], set()
        self.port = 0

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}{PATH}"

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.model, self.port = self, self._server.server_port
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def hang_up(self):
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    __enter__, __exit__ = start, stop

    def reply(self, path, authorization, body):
        self.authorizations.add(authorization)
        if self.token and authorization != f"Bearer {self.token}":
            return http_reply(401, {"error": f"{authorization} is wrong"})
        if (instead := self.misbehave(path)) is not None:
            return instead
        if path == f"{PATH}/ready":
            return http_reply(200)
        if path == PATH:
            return http_reply(200, {"name": "mine", "versions": [], "platform": "", "inputs": self.inputs})
        if path == f"{PATH}/infer":
            return self._infer(json.loads(body, parse_constant=_refuse))
        return http_reply(404, {"error": "Model not found"})

    def _infer(self, request):
        feed = {one["name"]: np.array(one["data"], float).reshape(one["shape"]) for one in request["inputs"]}
        self.inferences.append(feed)
        try:
            answer = self.predict(*feed.values())
        except ValueError as error:
            return http_reply(500, {"error": str(error)})
        answers = answer if isinstance(answer, dict) else {"y": answer}
        outputs = [_output(name, values) for name, values in answers.items()]
        return http_reply(
            200, {"model_name": "mine", "model_version": self.version, "id": request["id"], "outputs": outputs}
        )


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def _output(name, values):
    datatype = {"f": "FP64", "i": "INT64", "b": "BOOL", "U": "BYTES"}[values.dtype.kind]
    data = [None if value != value else value for value in values.ravel().tolist()]
    return tensor(name, values.shape, datatype) | {"data": data}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.model.connections.append(self.connection)
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(self.server.model.reply(self.path, self.headers.get("Authorization"), body))

    do_POST = do_GET
