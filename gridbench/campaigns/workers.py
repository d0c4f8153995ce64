"""Plays a campaign's drills: on local cores, on a Dask cluster, or one by one."""

import io
import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

from gridbench.bench.api import play_drill
from gridbench.bench.files.expectations import Measure
from gridbench.errors import BadInput, ServiceFailed
from gridbench.progress import quietly
from gridbench.settings import Document

log = logging.getLogger(__name__)


class Job(NamedTuple):
    number: int
    drill: Document
    outcome: dict[str, Any]
    keep: bool
    live: bool = False


class Played(NamedTuple):
    number: int
    value: float | None
    error: str | None = None
    run: bytes = b""  # its folder, zipped, because a worker may be on another machine


def play(job: Job) -> Played:
    measure = Measure.model_validate(job.outcome)
    with tempfile.TemporaryDirectory(prefix="gridbench-") as scratch, quietly():
        folder = Path(scratch, "run")
        value = None
        error = None
        try:
            summary = play_drill(job.drill, live=job.live, out=folder, report=False, measures=[measure])
            value = measure.value_in(summary)
            error = " ".join(problem.text for problem in summary.findings("problem")) or None
        except Exception as failure:  # reported as a crash, and the campaign goes on
            log.debug("Drill %d crashed", job.number, exc_info=True)
            error = f"{type(failure).__name__}: {failure}"
        zipped = b""
        if job.keep and folder.exists():
            zipped = Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()
        return Played(job.number, value, error, zipped)


def unpack(played: Played, folder: Path) -> None:
    if played.run:
        zipfile.ZipFile(io.BytesIO(played.run)).extractall(folder)


def _become_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


class Workers:
    """One by one, in this process: for live drills, which share their hardware."""

    def play(self, jobs: Sequence[Job]) -> Iterator[Played]:
        return map(play, jobs)

    def close(self) -> None:
        pass


class LocalWorkers(Workers):
    def __init__(self, count: int | None) -> None:
        self._count = count or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self._pool = self._new_pool()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self._count, multiprocessing.get_context("spawn"), _become_worker)

    def play(self, jobs: Sequence[Job]) -> Iterator[Played]:
        waiting = {job.number: job for job in jobs}
        while waiting:
            yield from self._until_broken(list(waiting.values()), waiting)
            # A process died. It was on one of the first drills still waiting: play each alone to learn which.
            for job in list(waiting.values())[: 2 * self._count + 1]:
                yield from self._until_broken([job], waiting)
                if waiting.pop(job.number, None):
                    yield Played(job.number, None, "its process died")

    def _until_broken(self, jobs: list[Job], waiting: dict[int, Job]) -> Iterator[Played]:
        try:
            for future in as_completed([self._pool.submit(play, job) for job in jobs]):
                del waiting[future.result().number]
                yield future.result()
        except BrokenProcessPool:
            self.close()
            self._pool = self._new_pool()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class DaskWorkers(Workers):
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise BadInput("--scheduler needs the extra: in the checkout, run pip install '.[dask]'") from None
        try:
            self._dask = distributed
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ServiceFailed(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def play(self, jobs: Sequence[Job]) -> Iterator[Played]:
        numbers = {self._client.submit(play, job, pure=False): job.number for job in jobs}
        for future in self._dask.as_completed(list(numbers), loop=self._client.loop):
            number = numbers.pop(future)
            try:
                yield future.result()
            except self._dask.KilledWorker:
                yield Played(number, None, "its process died")
            except Exception as error:
                raise ServiceFailed(f"the Dask cluster failed ({error!r}); the same command resumes") from None

    def close(self) -> None:
        self._client.close()
