"""Listens to a device under test during a live run, and keeps its record: what it says, and whether it is alive."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gridbench.attack_injector.proxies.proxy import ClientWrite
from gridbench.attack_injector.targets import Selection
from gridbench.bench.files.external import DeviceSettings
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.pipeline.due_alarms import DueAlarms
from gridbench.bench.running.launched import LaunchedProgram
from gridbench.core.blocks import Block
from gridbench.core.clock import NEVER_NS, SECOND_NS, Clock, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.labels import ABSENT, NORMAL, as_label
from gridbench.core.stopping import Stop
from gridbench.detecting.external import DeviceRecord, DeviceState, ExternalDetector
from gridbench.detecting.verdicts import Verdicts
from gridbench.ingest.inbox import UNDER_TEST, Inbox
from gridbench.links.link import Link
from gridbench.links.mqtt.answers import AnswerListener

UNSEEN_START_S = 3.0  # the wait for a launched device that shows nothing until it is sent a reading
FIRST_SIGN_NS = SECOND_NS * 3 // 4  # of life, after the run has begun; a longer wait would skip verdicts
ALARM_WORDS = ("true", "on", "alarm", "trip")


class DeviceWatch:
    def __init__(self, name: str, installed: InstalledDetector, links: Mapping[str, Link], clock: Clock) -> None:
        detector, source = installed.detector, installed.sources[0]
        assert isinstance(detector, ExternalDetector)
        self.name, self._source, self._links, self._clock = name, source, links, clock
        self._device = DeviceSettings.in_entry(detector.written)
        assert self._device.external is not None
        self._settings = settings = self._device.external
        self.record = detector.record = DeviceRecord()
        self._proxy = next(proxy for proxy in links[source].proxies if proxy.is_for_others)
        self._proxy.follow_readers()
        self.is_seen_to_read = self._proxy.shows_reads
        if not (self.is_seen_to_read or settings.point or (settings.mqtt and settings.mqtt.heartbeat)):
            raise BadInput(
                f"{name}: that proxy cannot show it to be alive; let it answer by a `point`, or add a `heartbeat`"
            )
        period_ns = max(group.arrival_period_ns for group in links[source].source.groups)
        self._slack_ns = 2 * period_ns
        self._alive_ns = to_ns(settings.alive_s) + self._slack_ns
        self._due_alarms = DueAlarms(installed.should_alarm, detector.card) if installed.should_alarm else None
        self._was_due = self._began_in_alarm = False
        self._point = Selection([settings.point]) if settings.point else None
        self._point_fresh_until_ns, self._is_point_a_test = 0, False
        self._listener = AnswerListener(name, Inbox(clock), settings.mqtt) if settings.mqtt else None
        self._program: LaunchedProgram | None = None
        self._heard: list[DeviceState] = []  # since the last look
        self._saying = DeviceState(0, NORMAL)
        if settings.mqtt and not self._device.launch:  # it may have been tripped since before the run
            self._saying = DeviceState(
                0, ABSENT, "it has not reported its state; have it publish a retained message, or repeat its state"
            )
        self._began_ns = self._held_until_ns = 0

    def start(self, services: ExitStack) -> None:
        if self._listener and self._settings.mqtt:
            self._listener.start(self._settings.mqtt.url)
            services.callback(self._listener.stop)
            self._listener.up.wait(UNSEEN_START_S)
        if self._device.launch and self._device.launch_in:
            self._program = LaunchedProgram(self._device.launch, self._device.launch_in)
            services.callback(self._program.close)

    def await_contact(self, stop: Stop) -> None:
        """Wait until the device is there. If it never comes, the run goes ahead, and fails."""
        settings = self._settings
        is_seen = self._proxy.shows_contact or settings.point or (settings.mqtt and settings.mqtt.heartbeat)
        wait_s = settings.start_s if is_seen or "start_s" in settings.model_fields_set else UNSEEN_START_S
        deadline_s = time.monotonic() + wait_s
        while not (self._is_ready() or stop.is_asked or (self._program and self._program.ending)):
            if time.monotonic() > deadline_s:
                break
            time.sleep(0.02)

    def begin(self, origin_ns: int) -> None:
        self._began_ns = origin_ns

    def _is_ready(self) -> bool:
        point = self._settings.point or ""
        answering = [link for name, link in self._links.items() if point.startswith((f"{name}.", f"{name}/"))]
        if not all(link.source.up.is_set() for link in answering):
            return False
        if self._proxy.shows_contact:
            return self._proxy.was_contacted
        return bool(answering or (self._listener and self._listener.has_heard))

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Block):
            return
        if self._settings.command and rows.group.source == self._source:
            self._end_hold_with_its_event(rows)
        if self._point is None:
            return
        watched = self._point.mask(rows.group)[rows.stream] & ~np.isnan(rows.clean)
        if watched.any():
            self._is_point_a_test = rows.flag[-1] == UNDER_TEST
        watched[rows.flag == UNDER_TEST] = False  # which is neither a trip, nor a sign that the device would trip
        for row in np.flatnonzero(watched.any(axis=1)):
            time_ns = int(rows.time_ns[row])
            self._heard.append(self._state_of(time_ns, float(np.abs(rows.clean[row, watched[row]]).max())))
            self._point_fresh_until_ns = time_ns + rows.group.silent_after_ns

    def _end_hold_with_its_event(self, block: Block) -> None:
        """Otherwise one command would cover the next event too, and the command for that would count for nothing."""
        is_due = block.truth[-1] not in (NORMAL, ABSENT)
        if self._due_alarms:
            self._due_alarms.follow(block)
            is_due = self._due_alarms.is_due
        if self._was_due and not is_due:
            self._held_until_ns = min(self._held_until_ns, int(block.time_ns[-1]))
        self._was_due = is_due

    def take_write(self, source: str, write: ClientWrite) -> None:
        """A command that was refused still shows what the device has decided."""
        if source == self._source and write.is_decision and self._settings.command in ("any", write.event):
            self._release(write.time_ns)
            self._heard.append(DeviceState(write.time_ns, self._settings.classes[1]))
            self._held_until_ns = write.time_ns + to_ns(self._settings.hold_s)

    def settle(self, until_ns: int, on_change: Callable[[DeviceState], None]) -> None:
        """Bring the record up to a time before which every answer has been passed to this watch."""
        while self._listener and self._listener.answers:
            answer = self._listener.answers.popleft()
            if not (answer.is_retained and self._program):  # that is what an earlier process has left
                self._heard.append(self._state_of(answer.time_ns, answer.value))
        self._release(until_ns)
        cause = self._doubt(until_ns)
        if not self.record.states:
            first = next(iter(self._heard), self._saying)
            if (cause or first.label == ABSENT) and until_ns < self._began_ns + FIRST_SIGN_NS:
                return
            began_normal = any(clean.label == NORMAL for clean in self.record.clean_pass[:1])
            self._began_in_alarm = began_normal and first.label not in (NORMAL, ABSENT) and not self._program
        heard, self._heard = self._heard, []
        self._saying = heard[-1] if heard else self._saying
        states = [DeviceState(until_ns, ABSENT, cause)] if cause else [*heard, self._saying._replace(time_ns=until_ns)]
        for state in states:
            earliest_ns = self.record.states[-1].time_ns + 1 if self.record.states else 0
            state = state._replace(time_ns=max(state.time_ns, earliest_ns))
            if self.record.add(state):
                on_change(state)
        self.record.forget()
        self.record.known_until_ns = until_ns

    def await_last_sign(self, end_ns: int) -> str:
        """Wait for a sign that it was alive until the end, or a late hang would pass. Return what lacks."""
        mqtt = self._settings.mqtt
        while True:
            signs_ns = {}
            if self.is_seen_to_read:
                read_ns = max(self._proxy.last_read_ns, self.record.starved_ns)
                signs_ns[f"it has stopped reading the proxy of {self._source}"] = read_ns
            if self._listener and mqtt and mqtt.heartbeat:
                signs_ns[f"its heartbeat on {mqtt.heartbeat} has stopped"] = self._listener.heartbeat_ns
            lacking = {cause: sign_ns for cause, sign_ns in signs_ns.items() if sign_ns < end_ns - self._slack_ns}
            if not lacking or self._clock.now_ns() > min(lacking.values()) + self._alive_ns:
                return next(iter(lacking), "")
            time.sleep(0.02)

    def finish(self, folder: Path, goes_on: bool = False) -> None:
        """Take no more answers. End the program and keep its log, unless it `goes_on` in the next run."""
        self.record.known_until_ns = NEVER_NS
        if self._program and not goes_on:
            self._program.end()
            self._program.keep_log(folder / f"{self.name.replace('/', '-')}.log")

    def go_on(self, installed: InstalledDetector) -> None:
        """Begin a new record of the same device, for the run that follows a reload."""
        assert isinstance(installed.detector, ExternalDetector)
        self.record = installed.detector.record = DeviceRecord()

    def _release(self, now_ns: int) -> None:
        if 0 < self._held_until_ns <= now_ns:
            self._heard.append(DeviceState(self._held_until_ns, NORMAL))
            self._held_until_ns = 0

    def _doubt(self, now_ns: int) -> str:
        """Say why its silence cannot count as `normal`, if it cannot."""
        settings, proxy = self._settings, self._proxy
        if self._program and self._program.ending:
            return f"{self._program.ending}; see {self.name}.log in the run's folder"
        if self._began_in_alarm:
            return "it was still in alarm when this pass began; reset it between the passes"
        if self.is_seen_to_read and not (proxy.last_read_ns or proxy.was_contacted):
            return f"nothing has read the proxy of {self._source}"
        unread_ns = now_ns - max(proxy.last_read_ns, self.record.starved_ns, self._began_ns)
        if self.is_seen_to_read and unread_ns > self._alive_ns:
            return f"it has stopped reading the proxy of {self._source}"
        if self._is_point_a_test:
            return f"the readings of {settings.point} are marked as a test"
        if self._point and now_ns > self._point_fresh_until_ns:
            return f"no reading of {settings.point} comes"
        if self._listener and settings.mqtt:
            if not self._listener.up.is_set():
                return f"the bench receives nothing from it at {settings.mqtt.url}"
            if settings.mqtt.heartbeat and now_ns - max(self._listener.heartbeat_ns, self._began_ns) > self._alive_ns:
                return f"its heartbeat on {settings.mqtt.heartbeat} has stopped"
        return ""

    def _state_of(self, time_ns: int, value: Any) -> DeviceState:
        classes = self._settings.classes
        if isinstance(value, str):
            named = [name for name in classes if as_label(name) == as_label(value)]
            value = named[0] if named else value
            value = 1 if not named and as_label(value) in ALARM_WORDS and len(classes) == 2 else value
        if isinstance(value, int | float) and math.isfinite(value):
            value = bool(value) if len(classes) == 2 else value
            value = classes[int(value)] if value in range(len(classes)) else value
        if value in classes:
            return DeviceState(time_ns, value)
        return DeviceState(time_ns, ABSENT, f"it answered {value!r:.60}, which is none of {', '.join(classes)}")
