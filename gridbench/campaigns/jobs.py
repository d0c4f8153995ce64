"""One drill as a job for a worker, which may be on another machine."""

import io
import logging
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.bench.api import play_drill
from gridbench.bench.files.expectations import Measure
from gridbench.progress import quietly
from gridbench.scoring.summary import Summary
from gridbench.settings import Document

log = logging.getLogger(__name__)


class Job(NamedTuple):
    drill: Document
    keep: bool = False  # its run
    live: bool = False
    outcome: dict[str, Any] | None = None  # a measure that is wanted of its summary
    detectors: tuple[str, ...] = ()  # each NAME=MODEL
    report: bool = False


class Played(NamedTuple):
    summary: Summary | None
    error: str = ""  # why there is no summary
    run: bytes = b""  # its folder, zipped

    def unpack(self, folder: Path) -> None:
        if self.run:
            zipfile.ZipFile(io.BytesIO(self.run)).extractall(folder)


DIED = Played(None, "its process died")


def play(job: Job) -> Played:
    measures = [Measure.model_validate(job.outcome)] if job.outcome else []
    with tempfile.TemporaryDirectory(prefix="gridbench-") as scratch, quietly():
        folder = Path(scratch, "run")
        summary, error = None, ""
        try:
            summary = play_drill(
                job.drill, live=job.live, detectors=job.detectors, out=folder, report=job.report, measures=measures
            )
        except Exception as failure:  # reported as a crash, and the other drills go on
            log.debug("A drill crashed", exc_info=True)
            error = f"{type(failure).__name__}: {failure}"
        if not (job.keep and folder.exists()):
            return Played(summary, error)
        return Played(summary, error, Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes())
