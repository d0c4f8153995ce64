"""Turns what the pipeline makes into the cards and their history. That work is done in the server's threads."""

import math
import threading
from collections import deque
from typing import Any, NamedTuple

from gridbench.bench.running.health import Status
from gridbench.bench.running.run import Run
from gridbench.core.blocks import Block
from gridbench.core.clock import to_ns
from gridbench.core.streams import Group
from gridbench.dashboards.console.cards import DetectorCard, live_card, with_failed_attacks
from gridbench.dashboards.console.recent import SHOWN_S, Recent
from gridbench.dashboards.console.stream_scores import StreamScores, StreamTrouble
from gridbench.dashboards.console.whole_run import WholeRun
from gridbench.detecting.verdicts import Verdicts
from gridbench.scoring.summary import RollingScores

MOST_STATUSES_A_SECOND = 6


class ScoresThen(NamedTuple):
    at_s: float
    figures: dict[str, tuple[float | None, ...]]  # of each detector: its leading one, and its two error rates
    is_attacked: bool


class CardsNow(NamedTuple):
    status: Status
    cards: dict[str, DetectorCard]
    affected: list[StreamTrouble]  # the worst first


class Recorder:
    def __init__(self, run: Run) -> None:
        self._run, self._equipment = run, run.plan.equipment
        self.recent = Recent()
        self.scores: deque[ScoresThen] = deque(maxlen=MOST_STATUSES_A_SECOND * SHOWN_S)
        self._whole_run = WholeRun(run.origin_ns)
        self._streams = {name: StreamScores() for name in self._equipment.detectors}
        self._waiting: deque[Block | Verdicts] = deque()
        self._turn = threading.Lock()
        self._snapshot: CardsNow | None = None
        self._failed: set[str] = set()  # the detectors on which an attack that is under way has failed
        self._is_attacked = False
        run.control.follow(self._follow_attacks)

    def keep(self, rows: Block | Verdicts) -> None:
        """Call this in the pipeline's thread."""
        self._waiting.append(rows)
        if isinstance(rows, Block):
            self.recent.keep(rows)

    def snapshot(self, no_older_than_s: float = 0.0) -> CardsNow:
        with self._turn:
            status = self._run.status
            last_s = self._snapshot.status.elapsed_s if self._snapshot else -math.inf
            if self._snapshot is None or status.elapsed_s - last_s > no_older_than_s:
                self._take_waiting()
                self._snapshot = self._snapshot_of(status)
                self._keep_scores(self._snapshot)
            return self._snapshot

    def whole_run(self) -> dict[str, Any]:
        with self._turn:
            self._take_waiting()
            return self._whole_run.as_json()

    def _follow_attacks(self) -> None:
        run = self._run
        now_ns = run.clock.now_ns()
        entries = [one.entry for one in (*run.timeline.attacks_at(now_ns), *run.guests.attacks_at(now_ns))]
        self._failed = with_failed_attacks(entries, self._equipment)
        self._is_attacked = any(not entry.effect.failure for entry in entries)

    def _take_waiting(self) -> None:
        blocks: dict[Group, list[Block]] = {}
        verdicts: dict[tuple[str, Group], list[Verdicts]] = {}
        for _ in range(len(self._waiting)):
            rows = self._waiting.popleft()
            if isinstance(rows, Block):
                blocks.setdefault(rows.group, []).append(rows)
            elif len(rows):
                verdicts.setdefault((rows.detector, rows.group), []).append(rows)
        for own_blocks in blocks.values():
            self._whole_run.add_samples(Block.joined(own_blocks))
        for (detector, _), own_verdicts in verdicts.items():
            self._streams[detector].add(own_verdicts)

    def _snapshot_of(self, status: Status) -> CardsNow:
        now_ns = self._run.origin_ns + to_ns(status.elapsed_s)
        cards, affected = {}, []
        for name, scores in status.detectors.items():
            streams = self._streams[name].worst_first(now_ns)
            if not streams or self._equipment.detectors[name].detector.is_monitor:
                cards[name] = live_card(name, scores, status, self._equipment, self._failed)
                continue
            worst, troubled = streams[0].stream, [one for one in streams if one.bad_share]
            scores = _in_place_of(scores, self._streams[name].of_stream(worst, now_ns))
            card = live_card(name, scores, status, self._equipment, self._failed)
            cards[name] = card._replace(stream=worst, streams_affected=f"{len(troubled)} of {len(streams)}")
            affected += troubled
        return CardsNow(status, cards, sorted(affected, key=lambda one: -one.bad_share))

    def _keep_scores(self, snapshot: CardsNow) -> None:
        figures: dict[str, tuple[float | None, ...]] = {
            name: (card.lead.value, card.scores.misclassification, card.scores.misclassification_clean)
            for name, card in snapshot.cards.items()
            if not self._equipment.detectors[name].detector.is_monitor
        }
        then = ScoresThen(snapshot.status.elapsed_s, figures, self._is_attacked)
        self.scores.append(then)
        self._whole_run.add_scores(*then)


def _in_place_of(overall: RollingScores, worst: RollingScores) -> RollingScores:
    """Only the overall scores know the detector's kind, and whether a shadow is at work."""
    worst.detects = overall.detects
    if overall.sop is None:
        worst.sop = None
    if overall.unarmed is None:
        worst.unarmed = None
    return worst
