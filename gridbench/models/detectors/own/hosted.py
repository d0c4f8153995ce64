"""A user's detector as the bench holds it. The model itself is in a child process, to which each call goes."""

import hashlib
import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import finalize

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Document
from gridbench.core.streams import Group
from gridbench.hosting.hosted import Hosted
from gridbench.hosting.objects import Code
from gridbench.hosting.process import ProcessEnded
from gridbench.models.card import Inputs
from gridbench.models.detectors.detector import Detector, OpenSession
from gridbench.models.detectors.own.in_child import Description, InChild, OutputRule
from gridbench.models.detectors.own.loading import make_detector
from gridbench.models.detectors.own.served_model import ServedDetector
from gridbench.models.detectors.own.server_check import check_server
from gridbench.models.detectors.own.settings import OwnSettings
from gridbench.models.detectors.sessions import Answers, Assessment, DetectorFailed, Remark, Session, Windows

OF_THE_CLASSES = {"classes", "truth", "detects"}
TRIAL_WITHIN_S = 3.0  # a slower model is left to the run, which knows how to wait for one
LONGEST_REST_CALLS, RECOVERED_AFTER_CALLS = 600, 100

_session_numbers = itertools.count()


class _HostedModel(Hosted):
    is_in_a_run = False

    @contextmanager
    def held(self, allowed_growth_bytes: float) -> Iterator[None]:
        with super().held(allowed_growth_bytes):
            self.is_in_a_run = True
            try:
                yield
            finally:
                self.is_in_a_run = False


def load_own(document: Document, name: str, content: bytes, load_other: Callable[[str], Detector]) -> Detector:
    """`document` describes the model, and `content` is its text."""
    if isinstance(document.data, dict) and document.data.get("like"):
        with document.blame("like"):
            document.data = _defaults_of(load_other(str(document.data["like"])), document.data) | document.data
    document.folder = document.folder.resolve()
    settings = document.parse(OwnSettings)
    settings = settings.model_copy(update={"name": settings.name or name})
    if settings.server:
        return _load_served(document, settings, content)
    return _load_code(document, settings, content)


def _load_served(document: Document, settings: OwnSettings, content: bytes) -> Detector:
    """The server is checked here, so that a child which is started again is held to the same model."""
    with document.blame("server"):
        served = check_server(settings)
    key = document.name, repr(document.data), served
    hosted = _HostedModel(key, partial(InChild, partial(ServedDetector, settings, served)))
    detector = _started(document, settings, hosted)
    version = served.version or secrets.token_hex()  # with none, nothing shows it to be any earlier model
    detector.sha256 = hashlib.sha256(content + repr((version, served.inputs)).encode()).hexdigest()
    return detector


def _load_code(document: Document, settings: OwnSettings, content: bytes) -> Detector:
    with document.blame(settings.kind):
        code = Code.named(str(getattr(settings, settings.kind)), document.folder)
    saved_files = [file for file in settings.saved_files(document.folder) if file.is_file()]
    saved = [file.read_bytes() for file in saved_files]
    key = document.name, code, hashlib.sha256(b"".join([repr(document.data).encode(), *saved])).digest()
    hosted = _HostedModel(key, partial(InChild, partial(make_detector, document, settings, code)))
    detector = _started(document, settings, hosted)
    others = {Path(file).resolve() for file in hosted.files()} - {file.resolve() for file in saved_files}
    modules = [code.pickled or b"", *(file.read_bytes() for file in others)]
    detector.sha256 = hashlib.sha256(b"".join([content, *sorted(modules), *saved])).hexdigest()
    return detector


def _started(document: Document, settings: OwnSettings, hosted: _HostedModel) -> "HostedDetector":
    try:
        hosted.load()
        detector = HostedDetector(hosted, hosted.call(InChild.describe))
    except ProcessEnded as ending:
        raise document.error((settings.kind,), f"while it was being loaded, {ending}") from None
    with document.blame(settings.kind):
        detector.try_out()
    return detector


def _defaults_of(other: Detector, own: dict[str, Any]) -> dict[str, Any]:
    has_own_classes = "classes" in own or own.get("output") in ("score", "outlier")
    keys = Inputs.model_fields.keys() - (OF_THE_CLASSES if has_own_classes else set())
    defaults = other.card.model_dump(include=keys)
    if other.scale is not None:
        scale = dict(zip(other.card.channels, other.scale.tolist(), strict=True))
        channels = own.get("channels", scale)
        if isinstance(channels, dict) and channels.keys() <= scale.keys():
            defaults["scale"] = {name: scale[name] for name in channels}
    return defaults


class HostedDetector(Detector):
    def __init__(self, hosted: _HostedModel, description: Description) -> None:
        super().__init__(description.card, description.scale)
        self.hosted: _HostedModel = hosted
        self.settings, self.threshold = description.settings, description.reading.threshold
        self.differentiable, self.has_memory = description.differentiable, description.settings.stateful
        self._output = description.reading.output
        self._ended_sessions: list[int] = []

    def set_threshold(self, threshold: float) -> None:
        self.threshold = threshold
        self.card = self.card.model_copy(update={"settings": {"threshold": threshold}})

    def try_out(self) -> None:
        """Raises DoesNotFit. A model that only raises, hangs or dies is not refused: made-up readings may be why."""
        with suppress(ProcessEnded):
            self._output = self.hosted.call(InChild.try_out, within_s=TRIAL_WITHIN_S)

    def failure_on_all(self) -> str:
        """Say why it answers none of the made-up windows, if that is so. A slow model gets the benefit of the doubt."""
        with suppress(ProcessEnded):
            return self.hosted.call(InChild.try_each_window, within_s=TRIAL_WITHIN_S)
        return ""

    def check_judges_alone(self) -> None:
        with suppress(ProcessEnded):
            self.hosted.call(InChild.try_alone, self._reading, within_s=TRIAL_WITHIN_S)

    def check_takes_missing(self) -> None:
        with suppress(ProcessEnded):
            self.hosted.call(InChild.try_missing, self._reading, within_s=TRIAL_WITHIN_S)

    def probabilities(self, windows: Floats) -> Floats:
        return self.assess(windows).probabilities

    def assess(self, windows: Floats) -> Assessment:
        return self._call(InChild.assess, windows)

    def gradient(self, windows: Floats, class_weights: Floats) -> Floats:
        return self._call(InChild.gradient, windows, class_weights)

    def session(self, group: Group) -> Session:
        return self.hosted_session(partial(_bare_session, group))

    def hosted_session(self, open_session: OpenSession) -> Session:
        """Return a session that does all its work in the child, where `open_session` is given the model."""
        number = next(_session_numbers)
        session = _HostedSession(partial(self._judge, number, open_session), len(self.card.classes), self.hosted)
        finalize(session, self._ended_sessions.append, number)
        return session

    @property
    def _reading(self) -> OutputRule:
        return OutputRule(self._output, self.threshold)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.hosted.call(method, self._reading, *arguments)
        except ProcessEnded as ending:
            raise DetectorFailed(f"{self.card.name}: {ending}") from None

    def _judge(self, number: int, open_session: OpenSession, windows: Windows) -> Answers:
        ended = [self._ended_sessions.pop() for _ in range(len(self._ended_sessions))]
        return self.hosted.call(InChild.judge, self._reading, number, open_session, windows, ended)


def _bare_session(group: Group, detector: Detector) -> Session:
    return detector.session(group)


class _HostedSession(Session):
    """A process that keeps dying is started again ever more rarely, since each start loads its libraries anew."""

    def __init__(self, judge: Callable[[Windows], Answers], classes: int, hosted: _HostedModel) -> None:
        self._judge, self._classes, self._hosted = judge, classes, hosted
        self._next_rest_calls = self._calls_to_rest = self._good_calls = 0
        self._is_server_failing = False

    def judge(self, windows: Windows) -> Answers:
        if self._calls_to_rest:
            self._calls_to_rest -= 1
            return self._failed(windows, None)
        try:
            answers = self._judge(windows)
        except ServiceFailed as failure:  # the child is sound, and asking its server again costs little
            if not self._hosted.is_in_a_run:  # an audit's search would take the silence for the model's answer
                raise
            remark = None if self._is_server_failing else Remark("failure", str(failure))
            self._is_server_failing = True
            return self._failed(windows, remark)
        except (ProcessEnded, BadInput) as failure:
            self._calls_to_rest, self._good_calls = self._next_rest_calls, 0
            self._next_rest_calls = min(4 * self._next_rest_calls + 1, LONGEST_REST_CALLS)
            return self._failed(windows, Remark("failure", str(failure)))
        self._is_server_failing = False
        self._good_calls += 1
        if self._good_calls == RECOVERED_AFTER_CALLS:
            self._next_rest_calls = 0
        return answers

    def _failed(self, windows: Windows, remark: Remark | None) -> Answers:
        clean, seen = np.full((2, len(windows.stream), self._classes), np.nan)
        return Answers(clean, seen, failed=True, remark=remark)
