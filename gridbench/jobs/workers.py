"""Does many jobs: on local cores, on a Dask cluster, or one by one."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from multiprocessing.context import SpawnContext, SpawnProcess
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from joblib import cpu_count

from gridbench.core.errors import BadInput, GridbenchError, ServiceFailed
from gridbench.core.scratch import scratch_folder
from gridbench.core.stopping import SIGNALS, Stopped, handle_signals, stop_on_signals

Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")


LOOK_EVERY_S = 0.1
CLOSE_WITHIN_S = 2.0


def _become_worker(scratch: str) -> None:
    """The parent decides what a signal means, and removes the temporary files of a worker that it kills."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(1)

    handle_signals(lambda _number, _frame: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    tempfile.tempdir = os.environ["TMPDIR"] = scratch
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _signals_held() -> Iterator[None]:
    """A process that is started meanwhile holds them too, until it is ready for them."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


class _Spawner(SpawnContext):
    """Remembers the processes that a pool starts, which the pool itself has no way to kill."""

    def __init__(self) -> None:
        self.processes: list[SpawnProcess] = []

    def Process(self, **options: Any) -> SpawnProcess:  # type: ignore[override]
        self.processes.append(SpawnProcess(**options))
        return self.processes[-1]


class Workers:
    """One by one, in this process: for live drills, which share their hardware."""

    def __init__(self, stopping: threading.Event | None = None) -> None:
        """Once `stopping` is set, `map` raises Stopped, and no further job is begun."""
        self.stopping = stopping or threading.Event()

    def map(self, work: Callable[[Job], Result], jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, Result | None]]:
        """Each job's key with its result, as they finish. The result is None if the job killed its process."""
        for key, job in jobs.items():
            self._check_stop()
            yield key, work(job)
        self._check_stop()

    def close(self) -> None:
        pass

    def _check_stop(self) -> None:
        if self.stopping.is_set():
            raise Stopped

    def _as_completed(self, futures: Collection[Any]) -> Iterator[Any]:
        """Those that have finished by a stop are still given."""
        finished: SimpleQueue[Any] = SimpleQueue()
        for future in futures:
            future.add_done_callback(finished.put)
        left = len(futures)
        while left:
            if finished.empty():
                self._check_stop()
            with suppress(Empty):
                future = finished.get(timeout=LOOK_EVERY_S)
                left -= 1
                yield future


class LocalWorkers(Workers):
    def __init__(self, count: int | None, stopping: threading.Event | None = None) -> None:
        super().__init__(stopping)
        self._count = count or cpu_count()
        self._open()

    def _open(self) -> None:
        self._spawner, self._cleanup = _Spawner(), ExitStack()
        self._unfinished: dict[Future[Any], Any] = {}
        scratch = self._cleanup.enter_context(scratch_folder())
        with _signals_held():
            self._pool = ProcessPoolExecutor(self._count, self._spawner, _become_worker, (str(scratch),))

    def map(self, work: Callable[[Job], Result], jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, Result | None]]:
        waiting = dict(jobs)
        while waiting:
            yield from self._until_broken(work, list(waiting), waiting)
            # A process died. It was on one of the first jobs still waiting: do each alone to learn which.
            for key in list(waiting)[: 2 * self._count + 1]:
                yield from self._until_broken(work, [key], waiting)
                if key in waiting:
                    del waiting[key]
                    yield key, None

    def _until_broken(
        self, work: Callable[[Job], Result], keys: list[Key], waiting: dict[Key, Job]
    ) -> Iterator[tuple[Key, Result]]:
        try:
            self._check_stop()
            for key in keys:
                with _signals_held():
                    self._unfinished[self._pool.submit(work, waiting[key])] = key
            for future in self._as_completed(list(self._unfinished)):
                result, key = future.result(), self._unfinished.pop(future)
                del waiting[key]
                yield key, result
        except BrokenProcessPool:
            self.close()
            self._open()

    def close(self) -> None:
        """Give up the jobs that have not finished."""
        with self._cleanup:
            killed = [one for one in self._spawner.processes if one.is_alive()] if self._unfinished else []
            self._pool.shutdown(wait=not killed, cancel_futures=True)
            for process in killed:
                process.kill()
            for process in killed:
                process.join(CLOSE_WITHIN_S)


class DaskWorkers(Workers):
    def __init__(self, address: str, stopping: threading.Event | None = None) -> None:
        super().__init__(stopping)
        try:
            import distributed
        except ImportError:
            raise BadInput("--scheduler needs the extra: in the checkout, run pip install '.[dask]'") from None
        try:
            self._dask = distributed
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ServiceFailed(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def map(self, work: Callable[[Job], Result], jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, Result | None]]:
        keys = {self._client.submit(partial(work, job), pure=False): key for key, job in jobs.items()}
        for future in self._as_completed(list(keys)):
            key = keys.pop(future)
            try:
                yield key, future.result()
            except self._dask.KilledWorker:
                yield key, None
            except GridbenchError:
                raise
            except Exception as error:
                raise ServiceFailed(f"the Dask cluster failed ({error!r})") from None

    def close(self) -> None:
        with suppress(TimeoutError):
            self._client.close(timeout=CLOSE_WITHIN_S)


@contextmanager
def chosen_workers(count: int | None, scheduler: str | None, live: bool = False) -> Iterator[Workers]:
    """The workers that a command's options ask for. A signal stops them."""
    if len([option for option in (live, scheduler, count) if option]) > 1:
        raise BadInput("give only one of --workers, --scheduler and --live")
    with stop_on_signals() as stopping:
        if live:
            workers = Workers(stopping)
        elif scheduler:
            workers = DaskWorkers(scheduler, stopping)
        else:
            workers = LocalWorkers(count, stopping)
        with closing(workers):
            yield workers
