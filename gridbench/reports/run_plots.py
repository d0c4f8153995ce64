"""The plots of a run's report, as the data that the page's script draws."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gridbench.core.notes import Note
from gridbench.reports import timeline
from gridbench.reports.close_ups import CloseUp
from gridbench.reports.digest import CLOCK_FORMATS, Digest
from gridbench.reports.lanes import Stretch, lane_row
from gridbench.reports.traces import Json, Trace, series

CHANNELS_SHOWN = 12
MOST_POINTS, LEAST_BINS = 700_000, 600  # in all the overviews of channels together, which sets the page's size
SCORE_BINS = 2400
MOST_STEP_LANES = 8


class SensorPlots(NamedTuple):
    title: str
    figure: Json
    notice: str


def figure(digest: Digest, name: str, rows: list[Json], span_s: tuple[float, float] | None, streams: list[str]) -> Json:
    """With no span it is an overview, and zooms together with the others. Attacks on `streams` are shaded."""
    start_s, end_s = span_s or (0, digest.duration_s)
    reached = {step.name: step.streams for step in digest.summary.steps}

    def bears_on_it(note: Note) -> bool:
        """An attack on an actuator reaches no stream, and moves them all."""
        return not streams or not reached.get(note.subject) or not set(streams).isdisjoint(reached[note.subject])

    def in_view(stretches: Iterable[Stretch]) -> list[Stretch]:
        """What ends as the view begins is left out, unless it is only an instant."""
        return [one for one in stretches if one.start_s <= end_s and (one.end_s > start_s or one.start_s == start_s)]

    attacks = in_view(timeline.attack(digest, note) for note in digest.notes("attack") if bears_on_it(note))
    attacks += in_view(timeline.shadow_attacks(digest, streams))
    times = digest.manifest.times
    return {
        "name": name,
        "rows": [
            *_lanes("Gaps", in_view(timeline.gaps(digest))),
            *_lanes("Plant events", in_view(timeline.plant_events(digest))),
            *_lanes("Attacks", attacks),
            *_lanes("Actions", in_view(timeline.actions(digest))),
            *_lanes("Writes through the proxies", in_view(timeline.writes(digest))),
            *rows,
        ],
        "range": [start_s, end_s],
        "bands": [[round(one.start_s, 3), round(one.end_s, 3)] for one in attacks],
        "clock": digest.manifest.origin_ns // 10**6 if times in CLOCK_FORMATS else None,
        "is_dated": times == "recorded",
        "linked": span_s is None,
    }


def _lanes(kind: str, stretches: list[Stretch]) -> list[Json]:
    """Give each label a lane under that title. Many labels share one lane, under the name of their `kind`."""
    titles = list(dict.fromkeys(one.label for one in stretches))
    if len(titles) > MOST_STEP_LANES:
        return [lane_row(kind, iter(stretches))]
    return [lane_row(title, (one._replace(label=" ") for one in stretches if one.label == title)) for title in titles]


def of_close_up(digest: Digest, view: CloseUp) -> Json:
    streams = [view.moment.stream] if view.moment.stream in digest.summary.streams else []
    plots = figure(digest, view.moment.what, view.rows(), (view.start_s, view.end_s), [str(name) for name in streams])
    return plots | {"mark": view.moment.start_s}


def of_detector(digest: Digest, name: str, is_of_attacks: bool) -> Json:
    detector = digest.detectors[name]
    rows = []
    has_others = any(len(group.streams) > 1 for group in digest.groups if detector.lanes.keys() & set(group.streams))
    for stream, lanes in detector.lanes.items():
        rows += lanes.rows(f", {stream}" if has_others else "")
    alarms = (note for note in digest.notes("alarm") if note.detector == name)
    spans = (timeline.alarm(digest, note) for note in alarms)
    rows.append(lane_row("Alarms, on any stream" if has_others else "Alarms", spans))

    def shares(title: str, *lines: tuple[str, str, str], is_the_rest: bool = False) -> Json:
        values = [(colour, detector.share(part, whole)) for colour, part, whole in lines]
        values = [(colour, 1 - share if is_the_rest else share) for colour, share in values]
        drawn = [series(colour, detector.bin_s / 2, detector.bin_s, one, one, SCORE_BINS) for colour, one in values]
        return {"title": f"{title}, in each {detector.bin_s:.3g} s", "series": drawn, "lost": [], "limits": [0, 1]}

    if is_of_attacks:
        rows.append(shares("The share of falsified samples that it caught", ("lead", "caught", "abnormal")))
    else:
        rows.append(shares("SOP", ("lead", "changed", "compared"), is_the_rest=True))
    if detector.counts["absent"].any():
        rows.append(shares("Availability", ("clean", "absent", "due"), is_the_rest=True))
    if detector.counts["labelled"].any():
        rows.append(
            shares(
                "The share of wrong verdicts",
                ("attacked", "wrong", "labelled"),
                ("clean", "wrong_clean", "labelled_clean"),
            )
        )
    sampled = [stream for stream in detector.lanes if stream in digest.summary.streams]
    return figure(digest, name, rows, None, [] if has_others else sampled)


def of_sensors(digest: Digest) -> Iterator[SensorPlots]:
    traces = [*digest.envelopes.values(), *digest.traces.values()]
    columns = {trace: trace.columns() for trace in traces}
    twins = sum(1 + trace.touched[:, column].any() for trace in traces for column in columns[trace][:CHANNELS_SHOWN])
    most_bins = max(LEAST_BINS, MOST_POINTS // max(2 * int(twins), 1))

    def plots(title: str, trace: Trace, owner: str, lanes: list[Json], streams: list[str]) -> SensorPlots:
        rows = [plot for column in columns[trace][:CHANNELS_SHOWN] for plot in trace.plots(column, owner, most_bins)]
        notices = []
        if len(columns[trace]) > CHANNELS_SHOWN:
            notices.append(f"These are {CHANNELS_SHOWN} of its {len(columns[trace])} channels.")
            notices.append("The attacked ones come first, and then those that moved most.")
        if rows and (step_s := rows[0]["series"][0]["step"]) > 1.5 * trace.group.arrival_period_ns / 1e9:
            notices.append(f"Each point is the lowest and the highest of {step_s:.3g} s, however far you zoom in.")
        return SensorPlots(title, figure(digest, title, [*lanes, *rows], None, streams), " ".join(notices))

    for group, trace in digest.envelopes.items():
        title = f"{group.source}: the lowest and the highest of all its {len(group.streams):,} streams"
        yield plots(title, trace, group.source, [], group.streams)
    for name in (name for name in digest.shown if name in digest.traces):
        truth = digest.truths[name].row("Truth")
        yield plots(name, digest.traces[name], name, [truth] if truth["spans"] else [], [name])
