"""One drill as a job for a worker, which may be on another machine."""

import io
import logging
import shutil
import threading
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.bench.api import play_drill
from gridbench.bench.files.expectations import Measure
from gridbench.core.progress import quietly
from gridbench.core.scratch import scratch_folder
from gridbench.core.settings import Document
from gridbench.scoring.summary import Summary

log = logging.getLogger(__name__)


class Job(NamedTuple):
    drill: Document
    keep: bool = False  # its run
    live: bool = False
    outcome: dict[str, Any] | None = None  # a measure that is wanted of its summary
    detectors: tuple[str, ...] = ()  # each NAME=MODEL
    report: bool = False
    folder: Path | None = None
    stopping: threading.Event | None = None
    guards: tuple[str, ...] = ()  # each NAME=LIARS
    is_proving: bool = True  # the guards' certificates are wanted
    is_hurried: bool = False
    kept_in: Path | None = None  # the full path of the folder into which its run will be unpacked

    def in_this_process(self, folder: Path, stopping: threading.Event) -> "Job":
        """A live drill is recorded where it is to stay, since it could not be played again, and it ends cleanly."""
        return self._replace(folder=folder, stopping=stopping)


class Played(NamedTuple):
    summary: Summary | None
    error: str = ""  # why there is no summary
    run: bytes = b""  # its folder, zipped

    def unpack(self, folder: Path) -> None:
        if self.run:
            zipfile.ZipFile(io.BytesIO(self.run)).extractall(folder)


DIED = Played(None, "its process died")


def play(job: Job) -> Played:
    if job.folder:
        return _play_into(job.folder, job)
    with scratch_folder() as scratch:
        folder = scratch / "run"
        played = _play_into(folder, job)
        if not (job.keep and folder.exists()):
            return played
        return played._replace(run=Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes())


def _play_into(folder: Path, job: Job) -> Played:
    measures = [Measure.model_validate(job.outcome)] if job.outcome else []
    options: dict[str, Any] = {"detectors": job.detectors, "guards": job.guards, "kept_in": job.kept_in}
    options |= {"report": job.report, "stopping": job.stopping, "proofs": job.is_proving, "hurried": job.is_hurried}
    try:
        with quietly():
            return Played(play_drill(job.drill, live=job.live, out=folder, measures=measures, **options))
    except Exception as failure:  # reported as a crash, and the other drills go on
        log.debug("A drill crashed", exc_info=True)
        return Played(None, f"{type(failure).__name__}: {failure}")
