"""What a reader must know of a stretch: its gaps, what was deleted, and what changed from one run to the next."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.local_times import length_in_words, local_time, span_in_words
from gridbench.core.spans import TimeSpan, united
from gridbench.store.history import PastRun
from gridbench.store.stretch import BenchStretch

MOST_NAMED = 8  # of each kind


def remarks_on(stretch: BenchStretch) -> list[str]:
    unreadable = (f"A run that may belong to it cannot be read: {text}." for text in stretch.unreadable)
    kinds = _gaps(stretch), deleted_remarks(one.stamps for one in stretch.deleted), _changes(stretch), unreadable
    return [text for remarks in (*kinds, _clock_steps(stretch), repeated_times(stretch)) for text in first_few(remarks)]


def first_few(remarks: Iterable[str]) -> list[str]:
    texts = list(remarks)
    if len(texts) <= MOST_NAMED:
        return texts
    return [*texts[:MOST_NAMED], f"There are {len(texts) - MOST_NAMED:,} more like that; see `gridbench runs`."]


def deleted_remarks(stamps: Iterable[TimeSpan]) -> Iterator[str]:
    for span in united(stamps):
        yield f"Retention has deleted the samples and verdicts {_with_length(span)}."


def _with_length(span: TimeSpan) -> str:
    return f"{span_in_words(span)} ({length_in_words(span.length_ns)})"


def _gaps(stretch: BenchStretch) -> Iterator[str]:
    """An end that was left open has no gap at it."""
    start_ns, end_ns = stretch.asked
    if start_ns == -NEVER_NS:
        start_ns = stretch.span.start_ns
    if end_ns == NEVER_NS:
        end_ns = stretch.span.end_ns
    killed_ns = {run.stamped(run.span).end_ns for run in stretch.runs if run.status == "killed"}
    for gap in TimeSpan(start_ns, end_ns).without(piece.stamps for piece in stretch.pieces):
        is_at_an_end = gap.start_ns == start_ns or gap.end_ns == end_ns
        if gap.length_ns >= SECOND_NS or not is_at_an_end:
            cause = ", after a run was killed" if gap.start_ns in killed_ns else ""
            yield f"Nothing was recorded {_with_length(gap)}{cause}."


def _clock_steps(stretch: BenchStretch) -> Iterator[str]:
    for run, span in stretch.pieces:
        for step in run.steps.steps:
            if span.start_ns < step.at_ns < span.end_ns:
                yield f"The host's clock stepped to {local_time(run.steps.stamp(step.at_ns))}, and the times follow it."


def repeated_times(stretch: BenchStretch) -> Iterator[str]:
    """Say which times come twice, because the host's clock leapt back or two runs were live at once."""
    for run, span in stretch.pieces:
        for step in run.steps.steps:
            before_ns, after_ns = run.steps.stamp(step.at_ns - 1), run.steps.stamp(step.at_ns)
            if span.start_ns < step.at_ns < span.end_ns and after_ns < before_ns:
                yield f"The time {span_in_words(TimeSpan(after_ns, before_ns))} came twice in {run.folder}."
    for earlier, later in pairwise(stretch.pieces):
        if earlier.stamps.end_ns > later.stamps.start_ns + SECOND_NS:
            both = " and ".join(dict.fromkeys(str(one.run.folder) for one in (earlier, later)))
            yield f"The time {span_in_words(earlier.stamps.within(later.stamps))} is there twice, in {both}."


def _changes(stretch: BenchStretch) -> Iterator[str]:
    for earlier, later in pairwise(stretch.runs):
        when = f"At {local_time(later.stamped(later.span).start_ns)}"
        for settings_of in (_models, _detector_settings, _channels):
            before, after = settings_of(earlier), settings_of(later)
            for name in before | after:
                if name in before and name in after and before[name] != after[name]:
                    yield f"{when}, {name} changed."
        before, after = _members(earlier), _members(later)
        yield from (f"{when}, {name} was added." for name in after if name not in before)
        yield from (f"{when}, {name} was removed." for name in before if name not in after)


def _members(run: PastRun) -> dict[str, object]:
    sources = {f"the source {name}": entry for name, entry in run.manifest.bench["sources"].items()}
    return sources | {f"the detector {name}": model for name, model in run.manifest.models.items()}


def _models(run: PastRun) -> dict[str, object]:
    return {f"the model of {name}": (used.sha256, used.threshold) for name, used in run.manifest.models.items()}


def _detector_settings(run: PastRun) -> dict[str, object]:
    """A model's path changes when its folder moves, and says nothing of the model."""
    detectors = run.manifest.bench["detectors"]
    return {f"the settings of {name}": entry | {"model": None} for name, entry in detectors.items()}


def _channels(run: PastRun) -> dict[str, object]:
    groups = [group for group in run.groups() if not group.provisional]
    return {
        f"the channels or the rate of {source}": {(one.channels, one.rate_hz) for one in groups if one.source == source}
        for source in dict.fromkeys(group.source for group in groups)
    }
