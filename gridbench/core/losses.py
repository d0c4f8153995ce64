"""The rule by which a stream's samples count as lost. The ledger and the absent verdicts both follow it."""

from dataclasses import dataclass

from gridbench.core.streams import Group

LOST_AFTER_PERIODS = 1.75


@dataclass(slots=True)
class LossTracker:
    """Holds a stream's last sample, and says how many have been lost since."""

    group: Group
    time_ns: int = 0  # of its arrival
    pace_ns: int = 0

    def lost_before(self, pace_ns: int) -> int:
        """Count the samples that are missing between the last one and one at this pace."""
        step_ns, period_ns = pace_ns - self.pace_ns, self.group.period_ns
        return round(step_ns / period_ns) - 1 if step_ns > LOST_AFTER_PERIODS * period_ns else 0

    def overdue(self, now_ns: int) -> int:
        """Count the samples that are so late that the stream is silent. They may yet come."""
        late_ns = now_ns - self.time_ns - self.group.silent_after_ns
        return late_ns // self.group.arrival_period_ns + 1 if late_ns > 0 else 0

    def lost_at_the_end(self, end_ns: int) -> int:
        """Count the samples that a stream which is silent at the end of a run still owes."""
        return (end_ns - 1 - self.time_ns) // self.group.arrival_period_ns if self.overdue(end_ns) else 0
