"""The stretch of a run or a file that a drill names as its `recording`."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gridbench.bench.files.drill_file import DrillSettings
from gridbench.bench.running.replay import Track, TrackPlayback, tracks_of_file
from gridbench.core.blocks import OUT_OF_ORDER
from gridbench.core.clock import NEVER_NS, SECOND_NS, to_ns
from gridbench.core.errors import BadInput
from gridbench.core.recording import Recording
from gridbench.ingest.files.options import ReadOptions
from gridbench.store.recordings import streams_of_run


def excerpt_for(settings: DrillSettings, source: str) -> TrackPlayback:
    """A file takes the place of `source`. A run gives its clean twin, under the names that its sources had."""
    path = settings.recording
    assert path is not None
    if not path.exists():
        raise BadInput(f"there is no run or file {path}")
    tracks, remarks = _read(path.resolve(), path.stat().st_mtime_ns, settings.reading or ReadOptions(), source)
    first_ns = min(int(one.recording.time_ns[0]) for one in tracks)
    start_ns = first_ns + to_ns(settings.start_s)
    end_ns = start_ns + to_ns(settings.duration_s) if settings.duration_s else NEVER_NS
    cut = [one._replace(recording=one.recording.between(start_ns, end_ns)) for one in tracks]
    if not any(len(one.recording) for one in cut):
        last_s = (max(int(one.recording.time_ns[-1]) for one in tracks) - first_ns) / SECOND_NS
        raise BadInput(f"{path} has no samples from {settings.start_s:g} s on for so long; it ends at {last_s:g} s")
    return TrackPlayback(path, [one for one in cut if len(one.recording)], remarks)


@lru_cache(maxsize=1)  # an audit plays hundreds of excerpts of one recording
def _read(path: Path, _changed_ns: int, options: ReadOptions, source: str) -> tuple[list[Track], list[str]]:
    if not path.is_dir():
        return tracks_of_file(path, options, source)
    tracks = []
    blocks = [block.take(block.flag != OUT_OF_ORDER) for block in streams_of_run(path)]
    groups = {block.group: replace(block.group, speed=1.0) for block in blocks}
    for block in blocks:
        time_ns = block.pace_ns - block.pace_ns[0] + block.time_ns[0]
        recording = Recording(block.group, time_ns, block.clean[None], block.truth[None])
        tracks.append(Track(recording, groups[block.group], [block.group.streams[block.stream[0]]]))
    if not tracks:
        raise BadInput(f"{path}: holds no samples")
    return tracks, []
