"""Labelled recordings, from runs and from files."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from gridbench.core.blocks import OUT_OF_ORDER, Block
from gridbench.core.errors import BadInput, unknown
from gridbench.core.joining import JoinedChannel, Joiner, joined_channels_of, sources_of
from gridbench.core.labels import ABSENT
from gridbench.core.printable import printable
from gridbench.core.recording import Recording
from gridbench.core.streams import Group
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_contents
from gridbench.sim.plants.description import groups_of
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.manifest import Manifest
from gridbench.store.reader import START, StoredRun
from gridbench.store.stretch import BenchStretch

MAX_SAMPLES = 20_000_000
Twin = Literal["clean", "attacked"]


def read_recordings(
    path: Path | BenchStretch, options: ReadOptions, channels: Sequence[str] = (), twin: Twin = "clean"
) -> list[Recording]:
    """`channels` are those that are wanted, if that is known. Those of several streams of a run are joined."""
    if isinstance(path, Path) and not path.is_dir():
        if twin == "attacked":
            raise BadInput(f"{path}: a file has no attacked twin; give the run of `gridbench replay --drill` on it")
        return [_of_file(path, options, channels)]
    return _of_run(path, channels, twin)


def read_labelled(
    paths: Sequence[Path | BenchStretch],
    source: str | None,
    options: ReadOptions,
    channels: Sequence[str] = (),
    twin: Twin = "clean",
) -> list[list[Recording]]:
    """For each run or file, its streams that have labels."""
    parts = [read_recordings(path, options, channels, twin) for path in paths]
    parts = [[recording for recording in part if (recording.truth != ABSENT).any()] for part in parts]
    sources = sorted({recording.group.source for part in parts for recording in part})
    if not sources:
        raise BadInput(
            f"{paths[0]}: has no labels; use `gridbench mark`, `labels:` in the bench, or a column named label"
        )
    if source is not None and source not in sources:
        raise BadInput(unknown("labelled source", source, sources))
    return [[recording for recording in part if source in (None, recording.group.source)] for part in parts]


def _of_file(path: Path, options: ReadOptions, channels: Sequence[str]) -> Recording:
    """As in a replay, a reading that no sensor means is missing."""
    contents = read_contents(path, options, groups_of(PLANTS))
    recording = contents.having(channels)
    for remark in contents.remarks:
        print(printable(f"{path}: {remark}"), file=sys.stderr)
    recording.values[recording.group.impossible(recording.values)] = np.nan
    return recording


def streams_of_run(given: Path | BenchStretch, channels: Sequence[str] = ()) -> list[Block]:
    """All the samples of each stream. Where `channels` are named by their streams, those are joined into one."""
    run = StoredRun(given) if isinstance(given, Path) else given
    folder = run.folder
    if run.rows_after(START, "samples") > MAX_SAMPLES:
        raise BadInput(f"{folder}: has more than the limit of {MAX_SAMPLES:,} samples")
    blocks: dict[Group, list[Block]] = {}
    for record in run.records(kind="samples"):
        blocks.setdefault(record.content.group, []).append(record.content)
    if joined_channels := joined_channels_of(dict.fromkeys(channels, ""), {group.source for group in blocks}):
        blocks = _joined(folder, joined_channels, run.manifest, [Block.joined(pieces) for pieces in blocks.values()])
    streams = []
    for block in map(Block.joined, blocks.values()):
        order = np.argsort(block.stream, kind="stable")
        streams += [block.take(rows) for rows in np.split(order, np.flatnonzero(np.diff(block.stream[order])) + 1)]
    return streams


def _of_run(run: Path | BenchStretch, channels: Sequence[str], twin: Twin) -> list[Recording]:
    """One twin of each stream, at its own pace."""
    recordings = []
    for block in streams_of_run(run, channels):
        truth = np.where(block.flag == OUT_OF_ORDER, ABSENT, block.truth)  # no verdict is due on such a frame
        group = replace(block.group, streams=[block.group.streams[block.stream[0]]])
        values = block.clean if twin == "clean" else block.seen
        recordings.append(Recording(group, block.pace_ns, values[None], truth[None]))
    return recordings


def _joined(
    folder: Path, joined_channels: Sequence[JoinedChannel], manifest: Manifest, blocks: Sequence[Block]
) -> dict[Group, list[Block]]:
    joiner = Joiner(joined_channels, manifest.origin_ns, settings=manifest.joining_of(sources_of(joined_channels)))
    try:
        for block in blocks:
            joiner.add(block)
    except BadInput as refusal:
        raise BadInput(f"{folder}: {refusal}") from None
    end_ns = max(int(block.time_ns.max()) for block in blocks)
    pieces = list(iter(lambda: joiner.take_due(end_ns), None))
    if not pieces:
        raise BadInput(f"{folder}: has no samples of {joined_channels[0].owner}")
    return {pieces[0].group: pieces}
