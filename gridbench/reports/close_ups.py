"""Some moments of a run at full resolution: the truth, both twins' verdicts, and the channels, attacked ones first."""

from collections.abc import Iterable

import numpy as np
from markupsafe import Markup

from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.core.labels import BETWEEN_SUSPECTS, NORMAL
from gridbench.core.streams import Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.reports import one_line
from gridbench.reports.digest import Digest, InTime
from gridbench.reports.lanes import Lane, VerdictLanes
from gridbench.reports.moments import Moment
from gridbench.reports.traces import Json, Trace
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch

AROUND_S, AROUND_SAMPLES, MOST_SAMPLES = 3.0, 10, 900
STREAMS_SHOWN, CHANNELS_SHOWN = 3, 5


class CloseUp:
    def __init__(self, digest: Digest, moment: Moment, number: int) -> None:
        self.moment, self.anchor, self._digest = moment, f"close-up-{number}", digest
        self._groups = self._streams()
        period_s = max((group.arrival_period_ns / SECOND_NS for group in self._groups.values()), default=0.1)
        around_s = period_s * max(round(AROUND_S / period_s), AROUND_SAMPLES)
        self.start_s = max(0.0, period_s * round(moment.start_s / period_s) - around_s)
        whole_end_s = min(moment.end_s + around_s, digest.duration_s)
        self.end_s = min(whole_end_s, self.start_s + MOST_SAMPLES * period_s)
        self.is_cut = self.end_s < whole_end_s
        self._traces = {
            name: Trace(group, self.start_s, self.end_s, 10 * MOST_SAMPLES) for name, group in self._groups.items()
        }
        self._truth, self._lanes = Lane(period_s), VerdictLanes(period_s)
        self._attacked: dict[str, None] = {}  # the channels, also of its sources' streams that have no plot

    def _streams(self) -> dict[str, Group]:
        """The moment's own stream. For a joined one, the attacked streams of its sources, or else their first."""
        digest, moment = self._digest, self.moment
        sampled = {name: group for group in digest.groups for name in group.streams if name in digest.summary.streams}
        sampled |= digest.groups_at(moment.start_s)
        if moment.stream in sampled:
            return {moment.stream: sampled[moment.stream]}
        reads = digest.manifest.bench["detectors"].get(moment.detector, {}).get("source", [])
        sources = [reads] if isinstance(reads, str) else reads
        own = [name for name in digest.shown if not sources or sampled[name].source in sources]
        return {name: sampled[name] for name in own[:STREAMS_SHOWN]}

    def add(self, rows: Block | Verdicts) -> None:
        at_s, streams = self._digest.at_s(rows), rows.group.streams
        within = (at_s >= self.start_s - 1e-6) & (at_s <= self.end_s)
        if isinstance(rows, Verdicts):
            stream = streams.index(self.moment.stream) if self.moment.stream in streams else 0
            own = within & (rows.stream == stream)
            if rows.detector == self.moment.detector and own.any():
                self._lanes.add(rows.take(own), at_s[own])
            return
        if any(group.source == rows.group.source for group in self._groups.values()):
            touched = rows.touched & within[:, None]
            for stream in np.unique(rows.stream[touched.any(axis=1)]):
                columns = np.flatnonzero(touched[rows.stream == stream].any(axis=0))
                self._attacked |= dict.fromkeys(f"{streams[stream]}.{rows.group.channel_names[one]}" for one in columns)
        for place, (name, trace) in enumerate(self._traces.items()):
            own = within & (rows.stream == (streams.index(name) if name in streams else -1))
            if own.any() and rows.group.channels == trace.group.channels:
                trace.add(rows.take(own), at_s[own])
                if not place:
                    self._truth.add_truth(at_s[own], rows.truth[own])

    def rows(self) -> list[Json]:
        lanes = self._lanes.rows("") if self.moment.detector else [self._truth.row("Truth")]
        if self.moment.detector and not set(self._labels(self._truth)) <= set(self._labels(self._lanes.truth)):
            lanes[0]["title"] = "The right verdict"  # the detector has its own words for the plant's events
            lanes.insert(0, self._truth.row("Truth"))
        return [
            *lanes,
            *(
                plot
                for name, column in self._channels()[:CHANNELS_SHOWN]
                for plot in self._traces[name].plots(column, name, 10 * MOST_SAMPLES)
            ),
        ]

    @property
    def channels_left_out(self) -> int:
        return max(0, len(self._channels()) - CHANNELS_SHOWN)

    def _channels(self) -> list[tuple[str, int]]:
        """The one concerned comes first, then the attacked ones, and then those that the detector reads."""
        model = self._digest.manifest.models.get(self.moment.detector or "")
        read = set(model.channels) if model else set()

        def rank(channel: tuple[str, int]) -> tuple[bool, bool, bool]:
            stream, column = channel
            trace = self._traces[stream]
            name = trace.group.channel_names[column]
            is_read = bool({name, f"{stream}.{name}"} & read)
            return name != self.moment.channel, not trace.touched[:, column].any(), not is_read

        return sorted(((name, column) for name, trace in self._traces.items() for column in trace.columns()), key=rank)

    def diagram(self) -> tuple[Markup, dict[str, list[str]]] | None:
        """With the names that each of its marks stands for."""
        digest = self._digest
        source = next(
            (group.source for group in self._groups.values() if group.source in digest.manifest.diagrams), None
        )
        if source is None:
            return None
        diagram = digest.manifest.diagrams[source]
        truth = self._labels(self._truth) or self._labels(self._lanes.truth)
        causes = (
            note
            for note in digest.notes("command", "scenario")
            if self._overlaps(digest.seconds(note.time_ns), digest.seconds(note.end_ns))
        )
        elements = (
            truth if diagram.parts_of_labels(truth) else [label for note in causes for label in note.element.split()]
        )
        names = {
            "true": truth,
            "detected": self._labels(self._lanes.seen),
            "attacked": list(self._attacked),
            "suspect": [name for names in self._labels(self._lanes.suspect) for name in names.split(BETWEEN_SUSPECTS)],
        }
        marks = {"true": diagram.parts_of_labels(elements), "detected": diagram.parts_of_labels(names["detected"])}
        zones = digest.manifest.zones
        marks |= {mark: diagram.parts_of_sensors(source, names[mark], zones) for mark in ("attacked", "suspect")}
        for mark, lanes in (("true", (self._truth, self._lanes.truth)), ("detected", (self._lanes.seen,))):
            if not names[mark] and any(map(self._is_calm, lanes)):  # otherwise it is not known
                names[mark] = [NORMAL]
        return one_line.as_svg(diagram, marks), names

    def _is_calm(self, lane: Lane) -> bool:
        return any(one.tone == "calm" and self._overlaps(one.start_s, one.end_s) for one in lane.stretches())

    def _overlaps(self, start_s: float, end_s: float) -> bool:
        return start_s <= self.moment.end_s and end_s > self.moment.start_s

    def _labels(self, lane: Lane) -> list[str]:
        during = (one for one in lane.stretches() if one.tone != "calm" and self._overlaps(one.start_s, one.end_s))
        return [label for label in dict.fromkeys(one.label for one in during) if label]


def close_ups(
    run: StoredRun | BenchStretch, digest: Digest, moments: Iterable[Moment], in_time: InTime
) -> dict[Moment, CloseUp]:
    views = {moment: CloseUp(digest, moment, number) for number, moment in enumerate(moments, start=1)}
    origin_ns = run.manifest.origin_ns
    spans_ns = [(origin_ns + to_ns(view.start_s), origin_ns + to_ns(view.end_s)) for view in views.values()]
    for record in in_time(run.records(spans_ns=spans_ns)) if views else ():
        if isinstance(record.content, Block | Verdicts):
            first_ns, last_ns = record.content.time_ns.min(), record.content.time_ns.max()
            for view, (start_ns, end_ns) in zip(views.values(), spans_ns, strict=True):
                if first_ns <= end_ns and last_ns >= start_ns:
                    view.add(record.content)
    return views
