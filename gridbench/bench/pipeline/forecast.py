"""Works out the verdicts that some detectors will give on samples which the pipeline has yet to get."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from gridbench.attack_injector.injector import ActiveAttack, inject
from gridbench.bench.files.installed import InstalledDetector
from gridbench.bench.pipeline.judge import Judge, Task
from gridbench.bench.pipeline.judge_queue import JudgeQueue
from gridbench.bench.pipeline.timeouts import Timeouts
from gridbench.core.blocks import Block
from gridbench.core.history import History
from gridbench.core.notes import ignore_note


def can_forecast(installed: InstalledDetector) -> bool:
    """Whether a detector can be asked twice about a window, and nobody can tell. A user's code could."""
    return not (installed.detector.has_memory or installed.bare.hosted or installed.joined_channels)


class Forecast:
    """Attacks and judges one group's samples as the pipeline would, but on copies, so that it changes nothing."""

    def __init__(self, history: History, detectors: Mapping[str, InstalledDetector]) -> None:
        """`history` is the pipeline's own."""
        self._original = history
        self._history = history.copy()
        self._queues = [self._open(name, installed) for name, installed in detectors.items()]

    def tasks(self, block: Block, attacks: Sequence[ActiveAttack], lookbacks: Collection[int]) -> list[Task]:
        """Return an answered task of each detector. The block must follow the last that the pipeline has had."""
        history, ranks = self._history, block.ranks()
        history.copy_from(self._original)
        history.keep_attack_inputs(lookbacks)
        position = history.append(block, ranks)
        inject(block, position, ranks, history, [attack.copy() for attack in attacks])
        for queue in self._queues:
            queue.add(queue.judge.task_for(block, position, None))
        return [task for queue in self._queues for task in queue.take_finished()]

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _open(self, name: str, installed: InstalledDetector) -> JudgeQueue:
        without_proofs = replace(installed, certify=None, is_proving=False)
        judge = Judge(name, without_proofs, self._history, ignore_note, lambda: None, None)
        return JudgeQueue(judge, Timeouts(), ignore_note)
