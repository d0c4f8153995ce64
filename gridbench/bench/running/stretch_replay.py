"""A stretch of a bench's time, played through the pipeline again as one run."""

from gridbench.bench.files.equipment import Equipment
from gridbench.bench.running.run_replay import RunPlayback
from gridbench.core.errors import BadInput
from gridbench.core.notes import Note
from gridbench.scoring.stretch_summary import summary_of
from gridbench.store.stretch import BenchStretch
from gridbench.store.stretch_remarks import repeated_times


class StretchPlayback(RunPlayback):
    """Each detector is the one that the stretch ends with. Its verdicts in a gap between runs count as absent."""

    def __init__(self, stretch: BenchStretch, as_attacked: bool) -> None:
        stretch.check_not_deleted()
        if repeated := next(repeated_times(stretch), None):
            raise BadInput(f"{stretch} cannot be played as one run. {repeated} Name one run, or a shorter stretch.")
        summary = summary_of(stretch)
        super().__init__(stretch, summary, as_attacked)
        self._is_one_setup = all(run.manifest.models == stretch.manifest.models for run in stretch.runs)
        self.remarks += [f"This is {stretch}.", *summary.remarks]

    def _firings(self, equipment: Equipment) -> dict[str, list[Note]]:
        """What the actions did under another model is not what they would do under this one."""
        return super()._firings(equipment) if self._is_one_setup else {}
