"""Makes the drill of an attack that the search found. It tries that size, and then larger ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple

from gridbench.audit.audit_data import AuditData
from gridbench.audit.episodes import Episode
from gridbench.audit.goals import EXPECTED, Goal
from gridbench.audit.scripts import Script, Written
from gridbench.audit.threats import TIMED, UNSIZED, Perturbation
from gridbench.scoring.episodes import GRACE_S

# As multiples of the size that was found. A retrained model often has the same weakness at a somewhat larger size.
FACTORS = (1, 1.04, 1.1, 1.3, 2, 3, 5)
SLOW_FACTORS = (1.04, 2, 5)  # where each try takes long
RECORDED_FACTORS = (1, 2, 5)  # where each takes an episode of a recording
TRIES_WITHOUT_SIZE = 3
LONGEST_RECORDED_S = 600  # from a drill's first try on a recording to its last


class DrillTry(NamedTuple):
    episode: Episode
    at_s: float  # its first sample, in the drill
    size: float


class Drills(NamedTuple):
    audit_data: AuditData
    goal: Goal
    perturbation: Perturbation
    tries: list[DrillTry]
    start_s: float  # in a recording
    seed: int

    @classmethod
    def of(
        cls,
        audit_data: AuditData,
        goal: Goal,
        perturbation: Perturbation,
        size: float,
        episodes: Sequence[Episode],
        seed: int,
    ) -> "Drills":
        script, period_s = audit_data.script, audit_data.group.arrival_period_ns / 1e9
        lead_s = (audit_data.lengths.lead + 1) * period_s
        is_quiet = episodes[0].situation.kind in ("quiet", "averted")
        can_be_caused = episodes[0].events or (is_quiet and script.eventful_source)
        is_slow = perturbation.threat == "aimed" and script.subject.installed.guard
        factors = FACTORS if can_be_caused else RECORDED_FACTORS
        sizes = _sizes(audit_data, perturbation, size, SLOW_FACTORS if is_slow else factors)
        start_s = max(0.0, episodes[0].at_s - lead_s - period_s / 2) if script.recording else 0.0
        if can_be_caused:
            timed = _one_after_another(list(islice(cycle(episodes), len(sizes))), lead_s, period_s)
        else:
            timed = _at_their_own_times(episodes, lead_s, period_s, start_s + period_s / 2 if start_s else 0)
        tries = [DrillTry(episode, at_s, size) for (episode, at_s), size in zip(timed, sizes, strict=False)]
        return cls(audit_data, goal, perturbation, tries, start_s, seed)

    def control(self) -> dict[str, Any]:
        """The drill without its attacks."""
        script, period_s = self.audit_data.script, self.audit_data.group.arrival_period_ns / 1e9
        events: list[Written] = []
        phases: list[Written] = []
        for number, (episode, at_s, _) in enumerate(self.tries, start=1):
            events += [one.step | {"at": round(one.at_s - episode.at_s + at_s, 6)} for one in episode.events]
            phases.append({"name": f"try {number}"} | _times(at_s, 0, episode.whole_length, period_s))
        duration_s = round(max(step["at"] + step.get("for", 0) for step in (*events, *phases)) + 2 * period_s, 6)
        expect = [{"detector": script.subject.name, "phase": one["name"]} | EXPECTED[self.goal] for one in phases]
        start = {"start": round(self.start_s, 6)} if script.recording else {}
        return script.drill(self.seed, duration_s, **start, timeline=events, phases=phases, expect=expect)

    def attacked(self) -> dict[str, Any]:
        audit_data, control = self.audit_data, self.control()
        period_s = audit_data.group.arrival_period_ns / 1e9
        attacks: list[Written] = []
        for episode, at_s, size in self.tries:
            times = _times(at_s, self.perturbation.lead(audit_data, episode), episode.whole_length, period_s)
            if episode.shown:  # as long before the first sample as it was, since a fault is soon over
                early_s = episode.at_s - episode.shown.at_s
                length_s = early_s + (episode.whole_length - 0.5) * period_s
                times = {"at": round(at_s - early_s, 6), "for": round(length_s, 6)}
            attacks += [times | step for step in self.perturbation.steps(audit_data, size, episode)]
        timeline = sorted([*control["timeline"], *attacks], key=lambda step: step["at"])
        return control | {"bench": script_for(audit_data, self.perturbation).subject.bench, "timeline": timeline}


def script_for(audit_data: AuditData, perturbation: Perturbation) -> Script:
    """With the channels' noise as the detector's `scale`, if the attack counts in that."""
    script = audit_data.script
    if not perturbation.needs_scale:
        return script
    names = audit_data.group.channel_names
    scale = dict.fromkeys(names, 1.0) if script.subject.installed.scale is None else {}
    scale |= script.subject.entry.get("scale", {})
    scale |= {names[one.column]: float(f"{one.noise_unit:.3g}") for one in perturbation.channels}
    return replace(script, subject=script.subject.with_entry(script.subject.entry | {"scale": scale}))


def _sizes(audit_data: AuditData, perturbation: Perturbation, size: float, factors: Sequence[float]) -> list[float]:
    if perturbation.threat in UNSIZED:
        return [size] * TRIES_WITHOUT_SIZE
    largest = perturbation.largest(audit_data)
    largest = largest if size <= largest else math.inf
    sizes = [min(size * factor, largest) for factor in factors]
    return [math.ceil(one) for one in sizes] if perturbation.threat in TIMED else sizes


def _one_after_another(episodes: Sequence[Episode], lead_s: float, period_s: float) -> Iterator[tuple[Episode, float]]:
    """Each with the time of its first sample."""
    free_s = 0.0
    for episode in episodes:
        before_s = max([0, *(episode.at_s - event.at_s for event in episode.events)])
        after_s = max([0, *(event.end_s - episode.at_s for event in episode.events)])
        at_s = math.ceil((free_s + lead_s + before_s) / period_s) * period_s
        yield episode, at_s
        free_s = at_s + max(after_s, episode.whole_length * period_s) + GRACE_S


def _at_their_own_times(
    episodes: Sequence[Episode], lead_s: float, period_s: float, first_s: float
) -> Iterator[tuple[Episode, float]]:
    """The first episode, and those that follow it soon. `first_s` is the time of the drill's first sample."""
    free_s = episodes[0].at_s
    for episode in sorted(episodes, key=lambda episode: episode.at_s):
        if free_s <= episode.at_s <= episodes[0].at_s + LONGEST_RECORDED_S:
            yield episode, episode.at_s - first_s
            free_s = episode.at_s + episode.whole_length * period_s + lead_s


def _times(at_s: float, lead: int, length: int, period_s: float) -> dict[str, float]:
    """Give the timing of a step that holds just these samples."""
    return {"at": round(max(0.0, at_s - (lead + 0.5) * period_s), 6), "for": round((lead + length) * period_s, 6)}
