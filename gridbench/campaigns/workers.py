"""Does many jobs: on local cores, on a Dask cluster, or one by one."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import TypeVar

from gridbench.errors import BadInput, GridbenchError, ServiceFailed

Key = TypeVar("Key")
Job = TypeVar("Job")
Result = TypeVar("Result")


def _become_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


class Workers:
    """One by one, in this process: for live drills, which share their hardware."""

    def map(self, work: Callable[[Job], Result], jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, Result | None]]:
        """Each job's key with its result, as they finish. The result is None if the job killed its process."""
        return ((key, work(job)) for key, job in jobs.items())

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
            futures = {self._pool.submit(work, waiting[key]): key for key in keys}
            for future in as_completed(futures):
                result, key = future.result(), futures.pop(future)
                del waiting[key]
                yield key, result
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

    def map(self, work: Callable[[Job], Result], jobs: Mapping[Key, Job]) -> Iterator[tuple[Key, Result | None]]:
        keys = {self._client.submit(partial(work, job), pure=False): key for key, job in jobs.items()}
        for future in self._dask.as_completed(list(keys), loop=self._client.loop):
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
        self._client.close()


def chosen_workers(count: int | None, scheduler: str | None, live: bool = False) -> Workers:
    """From a command's options."""
    if len([option for option in (live, scheduler, count) if option]) > 1:
        raise BadInput("give only one of --workers, --scheduler and --live")
    if live:
        return Workers()
    return DaskWorkers(scheduler) if scheduler else LocalWorkers(count)
