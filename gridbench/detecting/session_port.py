"""The port of a detector that the bench calls: one of gridbench's own, or a user's in its child process."""

import time
from concurrent.futures import Future, wait
from functools import partial

from gridbench.core.arrays import Ints
from gridbench.core.worker import Worker
from gridbench.detecting.port import Port, Reply, Wake
from gridbench.hosting.hosted import Hosted
from gridbench.models.detectors.sessions import Answers, Session, Windows

QUICK_S, QUICK_WINDOWS = 0.003, 8


class SessionPort(Port):
    """Calls a session in a thread of its own. For a hosted detector, that thread only waits for the child."""

    def __init__(self, name: str, session: Session, hosted: Hosted | None, wake: Wake) -> None:
        self._name, self._session, self._hosted, self._wake = f"detector {name}", session, hosted, wake
        self.may_hang, self.unproved = hosted is not None, session.unproved
        self._worker = Worker(self._name)
        self._given_up: Worker | None = None
        self._answers: Future[Answers] | Answers | None = None
        self._quick_windows = 0.0  # how many it would answer in QUICK_S, by its last call

    @property
    def is_starting(self) -> bool:
        return self._hosted is not None and self._hosted.is_starting

    def ask(self, windows: Windows, time_ns: Ints) -> None:
        # One of gridbench's own detectors cannot hang, and a few windows take it less time than a change of thread.
        if not self.may_hang and len(time_ns) <= min(self._quick_windows, QUICK_WINDOWS):
            self._answers = self._timed(windows)
            return
        self._answers = self._worker.submit(partial(self._after, self._given_up, windows))
        self._answers.add_done_callback(lambda _: self._wake())

    def reply(self, wait_s: float = 0.0) -> Reply | None:
        answers = self._answers
        if isinstance(answers, Future):
            is_done = answers.done() or (wait_s and wait([answers], wait_s).done)
            answers = answers.result() if is_done else None
        if answers is None:
            return None
        self._answers = None
        return Reply(answers)

    def give_up(self) -> None:
        self._worker.give_up()
        self._given_up, self._worker, self._answers = self._worker, Worker(self._name), None

    def close(self) -> None:
        for worker in filter(None, (self._given_up, self._worker)):
            if self.may_hang:
                worker.close()
            else:
                worker.give_up()

    def _after(self, given_up: Worker | None, windows: Windows) -> Answers:
        if given_up and given_up.is_busy:  # its child is about to be killed, and must not take this call with it
            given_up.close()
        return self._timed(windows)

    def _timed(self, windows: Windows) -> Answers:
        began_s = time.thread_time()
        answers = self._session.judge(windows)
        self._quick_windows = len(windows.stream) * QUICK_S / max(time.thread_time() - began_s, 1e-6)
        return answers
