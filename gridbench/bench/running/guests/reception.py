"""Takes the requests of `gridbench drill --on`, in the mailbox's threads, and decides who may play what."""

import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gridbench.bench.files.drill_file import DrillSettings
from gridbench.bench.files.guest_drills import GuestDrill, visiting_drill
from gridbench.bench.running.control import ControlQueue
from gridbench.bench.running.guests.guests import Guests
from gridbench.bench.running.guests.visit import Visit
from gridbench.bench.running.mailbox import Mailbox, Sender
from gridbench.core.errors import BadInput
from gridbench.core.settings import Document, Place, Seed, Settings
from gridbench.core.steps import Event

OFFER, FOLLOW = "drill", "follow-drill"  # the kinds of request
ONLY_THE_OWNER = "only root and the user who runs the bench may"


class DrillOffer(Settings):
    """A drill file as the command has read it. The bench opens no file that a request names, except an attack's."""

    data: Any
    name: str
    folder: Path
    lines: list[tuple[list[int | str], int]]
    armed: bool
    seed: Seed | None

    def document(self) -> Document:
        lines: dict[Place, int] = {tuple(place): line for place, line in self.lines}
        return Document(self.data, self.name, self.folder, lines)


class Following(Settings):
    """The command still waits. The first of these begins the drill, and the drill ends without them."""

    id: str
    stop: bool = False


class Reception:
    def __init__(self, guests: Guests, control: ControlQueue) -> None:
        self._guests, self._control, self._host = guests, control, guests.host
        self._admitting = threading.Lock()
        self._visit: Visit | None = None
        self._has_begun = False

    def open(self, mailbox: Mailbox) -> None:
        mailbox.handle(OFFER, DrillOffer, self._take_offer)
        mailbox.handle(FOLLOW, Following, self._follow)

    def _take_offer(self, offer: DrillOffer, sender: Sender) -> dict[str, Any]:
        plan = self._host.plan
        if not plan.is_recording:
            raise BadInput(f"{self._host.folder} is playing a drill of its own, {plan.name}")
        with self._admitting, ExitStack() as held:
            self._check_free()
            given = self._checked(offer, sender)
            if offer.armed:  # an unarmed attack is started by the process that plays it
                held.enter_context(replace(given.equipment, detectors={}).held(given.drill.settings.memory_bytes))
            self._visit, self._has_begun = Visit(self._host, given, offer.armed, sender.uid, held.pop_all()), False
            has_events = any(isinstance(step, Event) for step in given.drill.steps)
            return {"id": self._visit.id, "bench": plan.bench_name, "has_events": has_events}

    def _check_free(self) -> None:
        visit = self._visit
        if visit and not self._has_begun and visit.is_abandoned:
            visit.cut_short(0, "its command has gone")
        if visit and not visit.is_over:
            raise BadInput(f"{self._host.folder} is already playing a drill, {visit.id}; wait for its end")

    def _checked(self, offer: DrillOffer, sender: Sender) -> GuestDrill:
        """Whoever may write to the mailbox may watch. Running code and moving hardware are for the bench's owner."""
        document, equipment = offer.document(), self._host.plan.equipment
        if offer.armed and not sender.is_owner:
            raise BadInput(f"{ONLY_THE_OWNER} play an armed drill on it")
        for index, entry in enumerate(() if sender.is_owner else document.parse(DrillSettings).timeline or ()):
            if ":" in str(entry.get("attack", "")):
                cause = f"the bench would run this code as its own user, and {ONLY_THE_OWNER} ask for that"
                raise document.error(("timeline", index, "attack"), cause)
            if "event" in entry and equipment.actions:
                cause = f"an event can set off the bench's actions, so {ONLY_THE_OWNER} play one"
                raise document.error(("timeline", index, "event"), cause)
        emulated = {name for name, link in self._host.links.items() if link.device}
        return visiting_drill(document, equipment, emulated, offer.armed, offer.seed)

    def _follow(self, following: Following, sender: Sender) -> dict[str, Any]:
        with self._admitting:
            visit = self._visit
            if visit is None or (visit.id, visit.uid) != (following.id, sender.uid):
                raise BadInput(f"{self._host.folder} is not playing your drill {following.id}")
            if not self._has_begun and not visit.is_over:
                visit.heard_s, visit.is_stop_asked = time.monotonic(), following.stop
                self._control.ask(partial(self._guests.admit, visit))
                self._has_begun = True
        visit.heard_s = time.monotonic()
        visit.is_stop_asked |= following.stop
        return {"is_over": visit.is_over, "failure": visit.failure, "log": visit.log_lines}
