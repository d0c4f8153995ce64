"""A client for one model on an inference server, by the Open Inference Protocol over HTTP.

It follows no redirect and uses no proxy, so the token goes only to the host that the user has named.
"""

import http.client
import itertools
import json
import math
import os
import ssl
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import split_url
from gridbench.models.detectors.own.settings import SERVER_SCHEMES
from gridbench.models.detectors.sessions import DetectorFailed

DATATYPES: dict[str, Any] = {"FP16": np.float16, "FP32": np.float32, "FP64": np.float64}
DATATYPES |= {"INT32": np.int32, "INT64": np.int64}
MAX_REPLY_BYTES = 64 * 2**20
MAX_QUOTED_CHARS = 200
REST_AFTER_A_HANG_S = 1.0  # or a run in virtual time would wait anew for every block of samples
REFUSALS_OF_THE_INPUT = (400, 413, 422, 500)  # a model that raises is a 400 on some servers, and a 500 on others

_DATATYPE_OF = {np.dtype(dtype): datatype for datatype, dtype in DATATYPES.items()}


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, protected_namespaces=(), defer_build=True)


class DeclaredTensor(_Message):
    name: str
    datatype: str
    shape: tuple[int, ...]  # -1 where any size will do


class ModelMetadata(_Message):
    name: str
    versions: tuple[str, ...] | None = None
    inputs: tuple[DeclaredTensor, ...] | None = None
    outputs: tuple[DeclaredTensor, ...] | None = None


class _OutputTensor(DeclaredTensor):
    data: list[Any]


class _InferenceResponse(_Message):
    id: str | None = None
    model_version: str | None = None
    outputs: list[_OutputTensor]


class Inference(NamedTuple):
    outputs: dict[str, Any]  # an array for each name
    version: str | None


class _HttpReply(NamedTuple):
    status: int
    body: bytes


M = TypeVar("M", bound=_Message)


class InferenceClient:
    """Each call raises ServiceFailed, with the URL, if the server cannot be reached or breaks the protocol."""

    def __init__(self, url: str, token_variable: str, timeout_s: float) -> None:
        self._url, self._token_variable, self._timeout_s = url, token_variable, timeout_s
        self._token = os.environ.get(token_variable, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise BadInput(f"{token_variable} holds characters that no token has; copy it again")
        self._headers = {"Content-Type": "application/json"}
        if self._token:
            self._headers["Authorization"] = f"Bearer {self._token}"
        parts = split_url(url, SERVER_SCHEMES)
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._connection = connect(str(parts.hostname), parts.port, timeout=timeout_s)
        self._path = parts.path
        self._request_numbers = itertools.count()
        self._rests_until_s = -math.inf

    def close(self) -> None:
        self._connection.close()

    def failure(self, cause: str) -> ServiceFailed:
        return ServiceFailed(f"the server at {self._url} {cause}")

    def check_ready(self) -> None:
        reply = self._ask("GET", "/ready")
        if reply.status in (400, 503):
            raise self.failure(f"says that the model is not ready ({self._in_words(reply)})")
        self._check_status(reply)

    def metadata(self) -> ModelMetadata:
        return self._parsed(self._ask("GET", ""), ModelMetadata)

    def infer(self, feed: Mapping[str, Any], output_name: str | None) -> Inference:
        """Raises DetectorFailed if the server refuses these inputs, or its model raises on them."""
        request_id = str(next(self._request_numbers))
        request = {"id": request_id, "inputs": [_as_tensor(name, values) for name, values in feed.items()]}
        if output_name:
            request["outputs"] = [{"name": output_name}]
        reply = self._ask("POST", "/infer", to_json(request, inf_nan_mode="null"))
        if reply.status in REFUSALS_OF_THE_INPUT:
            raise DetectorFailed(str(self.failure(f"answered {self._in_words(reply)}")))
        response = self._parsed(reply, _InferenceResponse)
        if response.id and response.id != request_id:
            raise self.failure("sent the answer to another request")
        outputs = {self._without_token(tensor.name): self._as_array(tensor) for tensor in response.outputs}
        return Inference(outputs, self._without_token(response.model_version or "") or None)

    def _as_array(self, tensor: _OutputTensor) -> Any:
        try:
            if tensor.datatype == "BYTES":
                names = [self._without_token(str(name)) for name in np.ravel(tensor.data)]
                return np.array(names).reshape(tensor.shape)
            numbers = np.array(tensor.data, np.float64).reshape(tensor.shape)  # null becomes NaN
        except (TypeError, ValueError, OverflowError):
            raise self.failure("sent an output whose data does not fit its shape and datatype") from None
        is_whole = tensor.datatype.startswith(("INT", "UINT", "BOOL")) and np.isfinite(numbers).all()
        return numbers.astype(np.int64) if is_whole else numbers

    def _parsed(self, reply: _HttpReply, message: type[M]) -> M:
        self._check_status(reply)
        try:
            return message.model_validate_json(reply.body)
        except ValidationError:
            raise self.failure("sent an answer that is not of the Open Inference Protocol") from None

    def _check_status(self, reply: _HttpReply) -> None:
        if reply.status in (401, 403):
            raise self.failure(f"refused the token in {self._token_variable}" if self._token else self._wants_a_token)
        if 300 <= reply.status < 400:
            raise self.failure("redirects to another address, which is not followed; give that one as `server`")
        if reply.status == 404:
            raise self.failure(f"has no such model ({self._in_words(reply)})")
        if reply.status != 200:
            raise self.failure(f"answered {self._in_words(reply)}")

    @property
    def _wants_a_token(self) -> str:
        return f"asks for a token; put it in {self._token_variable}"

    def _in_words(self, reply: _HttpReply) -> str:
        """Give the status, with the protocol's `error`. Any other body may be a whole page, or repeat the request."""
        phrase = next((status.phrase for status in HTTPStatus if status == reply.status), "")
        status = f"{reply.status} {phrase}".strip()
        try:
            error = json.loads(reply.body)["error"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return status
        if not isinstance(error, str):
            return status
        one_line = " ".join(self._without_token(error).split())
        return f"{status}: {''.join(filter(str.isprintable, one_line[:MAX_QUOTED_CHARS]))}"

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, "[token]") if self._token else text

    def _ask(self, method: str, path: str, body: bytes | None = None) -> _HttpReply:
        hung = f"gave no answer in {self._timeout_s:g} s"
        if time.monotonic() < self._rests_until_s:
            raise self.failure(hung)
        try:
            return self._exchange_on_a_live_connection(method, path, body)
        except TimeoutError:
            self._rests_until_s = time.monotonic() + REST_AFTER_A_HANG_S
            cause = hung
        except ssl.SSLCertVerificationError as error:
            cause = f"has a certificate that is not trusted ({error.verify_message})"
        except ssl.SSLError:
            cause = "made no TLS connection"
        except (http.client.RemoteDisconnected, http.client.IncompleteRead):
            cause = "closed the connection before it had answered"
        except OSError as error:
            cause = f"cannot be reached ({error.strerror})"
        except (http.client.HTTPException, ValueError):
            cause = "sent an answer that is not HTTP"
        self.close()
        raise self.failure(cause)

    def _exchange_on_a_live_connection(self, method: str, path: str, body: bytes | None) -> _HttpReply:
        """Servers close a connection that has been idle, which shows only when it is next used."""
        if self._connection.sock is not None:
            try:
                return self._exchange(method, path, body)
            except (ConnectionError, ssl.SSLEOFError):
                self.close()
        return self._exchange(method, path, body)

    def _exchange(self, method: str, path: str, body: bytes | None) -> _HttpReply:
        deadline_s = time.monotonic() + self._timeout_s
        self._connection.request(method, self._path + path, body, self._headers)
        received = bytearray()
        with self._connection.getresponse() as response:
            while piece := response.read1(2**16):
                received += piece
                if time.monotonic() > deadline_s:
                    raise TimeoutError
                if len(received) > MAX_REPLY_BYTES:
                    self.close()
                    raise self.failure(f"sent an answer of over {MAX_REPLY_BYTES // 2**20} MiB")
            if response.length:
                raise http.client.IncompleteRead(b"")
        return _HttpReply(response.status, bytes(received))


def _as_tensor(name: str, values: Any) -> dict[str, Any]:
    if values.dtype.kind == "f":  # JSON has no infinity, and null would call the reading missing
        values = np.clip(values, np.finfo(values.dtype).min, np.finfo(values.dtype).max)
    data = values.ravel().tolist()
    return {"name": name, "datatype": _DATATYPE_OF[values.dtype], "shape": values.shape, "data": data}
