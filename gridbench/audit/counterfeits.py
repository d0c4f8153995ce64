"""Gives each event's episode what the plant would have sent without that event, and makes quiet episodes of that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gridbench.audit.episodes import Cutter, Episode, Lengths, Situation, blocks_read
from gridbench.audit.scripts import Script
from gridbench.bench.api import play_drill
from gridbench.core.labels import NORMAL
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder

AVERTED_IN_ALL, MOST_AVERTED = 60, 2  # episodes, and those of one kind of event


def why_no_counterfeit(script: Script) -> str:
    if script.recording:
        return "recorded data has no plant to copy"
    equipment = script.subject.loaded().equipment
    return next(filter(None, map(equipment.why_not_copied, script.subject.installed.sources)), "")


def with_counterfeits(script: Script, seed: int, cutters: Sequence[Cutter], until_s: float | None) -> list[Cutter]:
    """Play the same run again, with a counterfeit on all its sensors during each event. Its rows are the same."""
    subject, period_s = script.subject, cutters[0].block.group.arrival_period_ns / 1e9
    episodes = (one for cutter in cutters for one in cutter.episodes(until_s) if one.situation.kind == "event")
    lengths = {one.at_s: one.length for one in sorted(episodes, key=lambda one: one.length) if one.events}
    if not lengths:
        return list(cutters)
    counterfeit = {"attack": "counterfeit", "target": subject.installed.sources}
    attacks = [
        counterfeit | {"at": round(at_s - 1.5 * period_s, 6), "for": round((length + 1) * period_s, 6)}
        for at_s, length in sorted(lengths.items())
    ]
    last_s = max(at_s + length * period_s for at_s, length in lengths.items())
    events = [one for one in cutters[0].events if one.at_s <= last_s]
    duration_s = max(last_s, *(one.end_s for one in events)) + 2 * period_s
    drill = script.drill(seed, duration_s, timeline=[*(one.step for one in events), *attacks])
    # A detector of several streams says how they are joined. No verdict is wanted.
    unguarded = {key: value for key, value in subject.entry.items() if key != "guard"}
    drill["bench"] = subject.bench | {
        "detectors": {subject.name: unguarded} if subject.installed.joined_channels else {}
    }
    with scratch_folder() as scratch, quietly():
        summary = play_drill(drill, out=Path(scratch, "run"), report=False)
        seen = {name: block.seen for name, block in blocks_read(subject.installed, Path(summary.run)).items()}
    return [replace(cutter, counterfeits=seen) for cutter in cutters]


def averted(episodes: Sequence[Episode], lengths: Lengths, normal: int) -> Iterator[Episode]:
    """For each kind of event, episodes in which it does not happen, and whose counterfeit shows it."""
    by_situation: dict[Situation, list[Episode]] = {}
    for episode in sorted(episodes, key=lambda one: -one.calm):
        if episode.counterfeit is not None:
            by_situation.setdefault(episode.situation, []).append(episode)
    most = min(max(AVERTED_IN_ALL // max(len(by_situation), 1), 1), MOST_AVERTED)
    for episode in (one for some in by_situation.values() for one in some[:most]):
        assert episode.counterfeit is not None
        start, length = episode.start, min(episode.length, lengths.quiet)
        yield Episode(
            Situation("averted", NORMAL, episode.situation.name),
            np.concatenate([episode.values[:start], episode.counterfeit[:length]]),
            start,
            np.r_[episode.right[:start], np.full(length, normal)],
            length,
            episode.at_s,
            episode.calm,
            counterfeit=episode.values[start : start + length].copy(),
            shown=episode.events[0],
        )
