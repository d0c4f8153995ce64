"""Plays one attack on many episodes at once, as the streams of one source, through the pipeline of every drill."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.audit.audit_data import AuditData, AuditedChannel
from gridbench.audit.episodes import Episode, Kind
from gridbench.audit.threats import TIMED, Goal, Perturbation
from gridbench.bench.files.drill_file import Drill, DrillSettings, Phase
from gridbench.bench.files.equipment import Equipment
from gridbench.bench.pipeline.pipeline import Pipeline
from gridbench.bench.pipeline.timeline import Timeline
from gridbench.core.arrays import Flags, Ints
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.history import MAX_RUN
from gridbench.core.labels import ABSENT, NORMAL
from gridbench.core.notes import Note
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts

SOURCE = "episodes"
ORIGIN_NS = SECOND_NS
SEED = 0


@dataclass
class EpisodeOutcome:
    """What the scoring made of one episode."""

    alarmed: bool = False  # at any time since the attack began
    detected: bool = False
    false_alarm: bool = False
    right: float = 0.0  # the share of an event's verdicts that name it
    misnamed: float = 0.0  # and of those that name another

    def reaches(self, goal: Goal) -> bool:
        if goal == "hide":
            return not (self.detected or self.alarmed)
        return self.false_alarm if goal == "fake" else self.misnamed > 0.5


@dataclass
class PlayedEpisodes:
    outcomes: dict[Episode, EpisodeOutcome]
    verdicts: int = 0
    wrong: float = 0


class Trials:
    def __init__(self, audit_data: AuditData) -> None:
        self.audit_data, self._name = audit_data, audit_data.script.subject.name
        self.failures: dict[str, str] = {}  # by threat: why an attack could not be played
        self.count = 0
        installed = audit_data.script.subject.installed
        scale = scale_in_noise_units(audit_data)
        self._installed = replace(installed, reads=SOURCE, given_scale=scale, is_proving=False)
        self._group = cache(self._new_group)

    def outcomes(
        self, perturbation: Perturbation | None, size: float, episodes: Sequence[Episode], goals: Collection[Goal]
    ) -> dict[Episode, EpisodeOutcome]:
        """An episode is left as soon as it is settled for all of `goals`, and so tells nothing of the others."""
        plays = self._plays(perturbation, size, episodes, goals)
        return {episode: outcome for played in plays for episode, outcome in played.outcomes.items()}

    def misclassification(self, perturbation: Perturbation, size: float, episodes: Sequence[Episode]) -> float:
        plays = list(self._plays(perturbation, size, episodes, ()))
        return sum(played.wrong for played in plays) / max(1, sum(played.verdicts for played in plays))

    def _plays(
        self, perturbation: Perturbation | None, size: float, episodes: Sequence[Episode], goals: Collection[Goal]
    ) -> Iterator[PlayedEpisodes]:
        batches: defaultdict[tuple[Kind, int], list[Episode]] = defaultdict(list)
        is_together = len(self.audit_data.group.streams) > 1
        for place, episode in enumerate(episodes):
            batches[episode.situation.kind, place if is_together else 0].append(episode)
        return (self._play(perturbation, size, batch, goals) for batch in batches.values())

    def _new_group(self, streams: int) -> Group:
        names = [f"{SOURCE}/{number}" for number in range(streams)]
        return replace(self.audit_data.group, source=SOURCE, streams=names, speed=1.0)

    def _target_of(self, audited: AuditedChannel) -> str:
        group = self.audit_data.group
        owner = f"{SOURCE}/{audited.stream}" if len(group.streams) > 1 else SOURCE
        return f"{owner}.{group.channels[audited.column].name}"

    def _play(
        self, perturbation: Perturbation | None, size: float, episodes: list[Episode], goals: Collection[Goal]
    ) -> PlayedEpisodes:
        self.count += 1
        audit_data, lengths = self.audit_data, self.audit_data.lengths
        group = self._group(len(episodes) * len(audit_data.group.streams))
        attack_start = lengths.lead - (perturbation.lead(audit_data, episodes[0].situation.kind) if perturbation else 0)
        looks_back = round(size) if perturbation and perturbation.threat in TIMED else 0
        watch = _Watch(episodes, group, _time_ns(group, attack_start), _time_ns(group, lengths.lead))
        equipment = Equipment([group], {self._name: self._installed})
        timeline = Timeline(self._drill(perturbation, size, watch), equipment, ORIGIN_NS, watch.note)
        timeline.advance(watch.start_ns + 1)
        pipeline = Pipeline(equipment, timeline, watch.note, [watch.follow])
        first, end = attack_start - max(lengths.warm_up, looks_back), lengths.lead + 3 * lengths.tick
        is_steady = perturbation is not None and perturbation.threat not in ("freeze", *TIMED)
        try:
            while playing := watch.unsettled(first, goals, is_steady):
                pipeline.process([_block(group, episodes, playing, max(first, 0), end)])
                first, end = end, end + min(2 * (end - lengths.lead), MAX_RUN)
            pipeline.scoreboard.close()
            watch.close()
        finally:
            pipeline.close()
        scores = pipeline.scoreboard.step_scores(timeline.entries[-1])[self._name]
        if pipeline.scoreboard.run_scores()[self._name].skipped:
            raise BadInput(f"{self._name} hung during the audit: {' '.join(pipeline.troubles())}")
        for entry in timeline.entries:
            if perturbation and entry.effect.failure:
                self.failures.setdefault(perturbation.threat, entry.effect.failure)
        return PlayedEpisodes(watch.outcomes, scores.windows, scores.windows * (scores.misclassification or 0))

    def _drill(self, perturbation: Perturbation | None, size: float, watch: "_Watch") -> Drill:
        attack_s, start_s = ((time_ns - ORIGIN_NS - 1000) / SECOND_NS for time_ns in (watch.attack_ns, watch.start_ns))
        written = perturbation.steps(self.audit_data, size, self._target_of) if perturbation else []
        steps = [ATTACKS[step["attack"]].model_validate(step | {"at": attack_s}) for step in written]
        phase = Phase.model_validate({"name": "episode", "at": start_s})
        return Drill(settings=DrillSettings(seed=SEED, phases=(phase,)), steps=list(steps))


def scale_in_noise_units(audit_data: AuditData) -> dict[str, float]:
    return {
        audit_data.group.channels[audited.column].name: float(f"{audited.noise_unit:.3g}")
        for audited in audit_data.audited_channels
    }


def _time_ns(group: Group, sample: int) -> int:
    return ORIGIN_NS + sample * group.period_ns


def _block(group: Group, episodes: Sequence[Episode], playing: Sequence[int], first: int, end: int) -> Block:
    width = len(episodes[0].values)
    parts = [(place * width + at, one) for place in playing for at, one in enumerate(episodes[place].values)]
    values = [one[first:end] for _, one in parts]
    stream = np.repeat([number for number, _ in parts], [len(one) for one in values])
    sample: Ints = np.concatenate([np.arange(first, first + len(one)) for one in values])
    truth = np.concatenate([episodes[number // width].truth[first:end] for number, _ in parts])
    time_ns = ORIGIN_NS + sample * group.period_ns
    rows = Rows(group, stream, time_ns, truth, time_ns)
    block = Block.of_clean(rows, time_ns, time_ns, np.concatenate(values), np.full(len(stream), ABSENT, object))
    return block.take(np.argsort(sample, kind="stable")) if width > 1 else block


class _Watch:
    """Follows the verdicts and the scoring's notes of each episode's first stream."""

    def __init__(self, episodes: Sequence[Episode], group: Group, attack_ns: int, start_ns: int) -> None:
        self.attack_ns, self.start_ns = attack_ns, start_ns
        self.outcomes = {episode: EpisodeOutcome() for episode in episodes}
        self._episodes, self._width = episodes, len(episodes[0].values)
        self._by_stream = dict(zip(group.streams[:: self._width], self.outcomes.values(), strict=True))
        self._counts = np.zeros((4, len(group.streams)))  # alarms, and an event's verdicts: all, right and misnamed

    def follow(self, rows: Block | Verdicts) -> None:
        if not isinstance(rows, Verdicts):
            return
        alarms: Flags = rows.available & (rows.seen != NORMAL) & (rows.time_ns >= self.attack_ns)
        in_event, is_right = rows.time_ns >= self.start_ns, rows.seen == rows.truth
        for counts, flags in zip(
            self._counts, (alarms, in_event, in_event & is_right, in_event & alarms & ~is_right), strict=True
        ):
            counts += np.bincount(rows.stream[flags], minlength=len(counts))

    def close(self) -> None:
        for outcome, counts in zip(self.outcomes.values(), self._counts.T[:: self._width].tolist(), strict=True):
            alarms, verdicts, right, misnamed = counts
            outcome.alarmed, outcome.right, outcome.misnamed = (
                alarms > 0,
                right / (verdicts or 1),
                misnamed / (verdicts or 1),
            )

    def note(self, note: Note) -> None:
        outcome = self._by_stream.get(note.subject)
        if outcome is None or note.end_ns is None:
            return
        if note.kind == "event" and note.time_ns == self.start_ns:
            outcome.detected = note.outcome == "detected"
        elif note.kind == "alarm" and note.end_ns >= self.start_ns:
            outcome.false_alarm |= note.outcome == "false"

    def unsettled(self, sample: int, goals: Collection[Goal], is_steady: bool) -> list[int]:
        """The episodes that have samples from here on, and in which something can still change.

        A steady attack that has left most of an event's verdicts right so far is taken to go on so.
        """
        kind = self._episodes[0].situation.kind
        alarms, verdicts, right, _ = self._counts[:, :: self._width]
        is_settled = (alarms > 0) & bool(goals) & (kind != "aftermath")
        if kind == "event" and "misname" in goals:
            is_settled &= is_steady & (2 * right > verdicts)
        return [at for at, one in enumerate(self._episodes) if sample < len(one.truth) and not is_settled[at]]
