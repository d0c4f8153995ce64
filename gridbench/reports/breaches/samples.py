"""The reading that broke a limit on a channel, and the frame that broke one on the ledger's counts."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridbench.attack_injector.targets import Selection
from gridbench.core.arrays import Floats
from gridbench.core.blocks import OUT_OF_ORDER, Block
from gridbench.core.clock import to_ns
from gridbench.core.losses import LossTracker
from gridbench.reports.breaches.failure import NOT_STORED, Breach, Counted, Failure, no_sample, nth_counted, too_few

UNTIMED_REJECTS = no_sample("rejected frames are counted, but not stored")


def of_channel(failure: Failure) -> Breach:
    """The extreme reading is blamed, among all the channels that the pattern names."""
    if failure.is_too_high == (failure.metric == "lowest"):
        return no_sample("it failed because no reading went as far as the limit")
    selection = Selection([str(failure.expectation.channel)])
    for block in (one for parts in failure.slices("samples") for one in parts):
        watched = selection.mask(block.group)[block.stream] & failure.covers(block.time_ns)[:, None]
        rows, columns = np.nonzero(watched & (_figures(failure, block.measured) == failure.value))
        if len(rows):
            row, channel = rows[0], block.group.channels[columns[0]]
            stream = block.group.streams[block.stream[row]]
            reading = f"{block.measured[row, columns[0]]:.7g} {channel.unit}".rstrip()
            what = f"{channel.name} reads {reading}"
            rank = {"lowest": "lowest reading", "highest": "highest reading", "deviation": "largest deviation"}
            moment = failure.instant(int(block.time_ns[row]), stream, what, channel.name)
            return Breach(moment, f"This is the {rank[failure.metric]}: {stream}.{what}.")
    return NOT_STORED


def _figures(failure: Failure, readings: Floats) -> Floats:
    return np.abs(readings - getattr(failure.expectation, "from")) if failure.metric == "deviation" else readings


class _Gap(NamedTuple):
    start_ns: int  # when its first frame was due
    stream: str
    frames: int
    period_ns: int


def of_stream(failure: Failure) -> Breach:
    owner = f"{failure.expectation.stream}/"
    ledger = {name: one for name, one in failure.digest.summary.streams.items() if f"{name}/".startswith(owner)}
    missed = {name: one.missed for name, one in ledger.items() if one.missed}
    has_rejects = any(one.rejected for one in ledger.values())
    if failure.is_too_high:
        if failure.metric == "missed":
            return _missed_frame(failure, missed, failure.first_too_many)
        if failure.metric == "rejected" or (failure.metric == "received" and has_rejects):
            return UNTIMED_REJECTS
        return _stored_frame(failure, list(ledger))
    # Too few frames came. A lost one is to blame only if there would have been enough without the losses.
    may_be_missed = int(failure.value) + sum(missed.values()) - math.ceil(failure.limit)
    if failure.metric in ("missed", "rejected") or may_be_missed < 0:
        return too_few(f"{failure.metric} frames")
    return _missed_frame(failure, missed, may_be_missed + 1)


def _stored_frame(failure: Failure, streams: list[str]) -> Breach:
    def own_frames(block: Block) -> Counted:
        is_own = np.isin(block.group.streams, streams)[block.stream]
        return Counted(block.time_ns, block.stream_names(), is_own.astype(np.int64))

    nth = failure.first_too_many
    found = nth_counted((list(map(own_frames, parts)) for parts in failure.slices("samples")), nth)
    return failure.one_too_many(failure.instant(*found, "One frame too many"), "frame", nth) if found else NOT_STORED


def _missed_frame(failure: Failure, missed: dict[str, int], nth: int) -> Breach:
    gaps = list(_gaps(failure, missed))
    if not gaps or sum(gap.frames for gap in gaps) != sum(missed.values()):
        return NOT_STORED  # frames that the bench itself dropped leave gaps too
    # Gaps of several streams overlap, so their frames are counted one by one.
    frames = [
        Counted(
            gap.start_ns + np.arange(count) * gap.period_ns, np.full(count, gap.stream, object), np.ones(count, int)
        )
        for gap in gaps
        if (count := min(gap.frames, nth))
    ]
    found = nth_counted([frames], nth)
    if found is None:
        return NOT_STORED
    return failure.one_too_many(failure.instant(*found, "A frame is missing"), "missed frame", nth)


def _gaps(failure: Failure, missed: dict[str, int]) -> Iterator[_Gap]:
    """Find the gaps of these streams by the ledger's own rule. What is left of a count lies before the first frame."""
    origin_ns = failure.run.manifest.origin_ns
    end_ns, ended = origin_ns + to_ns(failure.digest.duration_s), failure.run.ended_recordings()
    found, lasts = _gaps_between_frames(failure, missed)
    periods_ns = {group.source: group.arrival_period_ns for group in failure.digest.groups}
    for stream, count in missed.items():
        gaps, last = found[stream], lasts.get(stream)
        if last and last.group.source not in ended:
            period_ns = last.group.arrival_period_ns
            gaps.append(_Gap(last.time_ns + period_ns, stream, last.lost_at_the_end(end_ns), period_ns))
        yield from gaps
        if (at_the_start := count - sum(gap.frames for gap in gaps)) > 0:
            yield _Gap(origin_ns, stream, at_the_start, periods_ns.get(stream.partition("/")[0], 0))


def _gaps_between_frames(
    failure: Failure, missed: dict[str, int]
) -> tuple[defaultdict[str, list[_Gap]], dict[str, LossTracker]]:
    """Return the gaps of each stream, and its last frame."""
    gaps: defaultdict[str, list[_Gap]] = defaultdict(list)
    lasts: dict[str, LossTracker] = {}
    for block in (one for parts in failure.slices("samples") for one in parts):
        own = block.take(np.isin(block.group.streams, list(missed))[block.stream])
        period_ns = block.group.arrival_period_ns
        columns = own.stream_names(), own.time_ns.tolist(), own.pace_ns.tolist(), own.flag
        for stream, time_ns, pace_ns, flag in zip(*columns, strict=True):
            if flag == OUT_OF_ORDER:  # it was only late
                if gaps[stream]:
                    gap = gaps[stream].pop()
                    gaps[stream] += [gap._replace(frames=gap.frames - 1)] if gap.frames > 1 else []
                continue
            last = lasts.get(stream)
            if last and (lost := last.lost_before(pace_ns)):
                gaps[stream].append(_Gap(last.time_ns + period_ns, stream, lost, period_ns))
            lasts[stream] = LossTracker(block.group, time_ns, pace_ns)
    return gaps, lasts
