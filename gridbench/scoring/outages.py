"""The longest time for which each detector had nothing to judge."""

from dataclasses import dataclass

from gridbench.core.arrays import Flags
from gridbench.core.blocks import Rows
from gridbench.core.clock import SECOND_NS
from gridbench.core.streams import Group

OUTAGE_NS = 2 * SECOND_NS  # past two sampling periods; a shorter loss only lowers availability


@dataclass(frozen=True)
class Outage:
    stream: str
    start_ns: int
    end_ns: int

    @property
    def lasted_s(self) -> float:
        return (self.end_ns - self.start_ns) / SECOND_NS


class Outages:
    """Finds one detector's longest outage. Outages are the clean twin's, so no attack causes one."""

    def __init__(self) -> None:
        self.longest: Outage | None = None
        self._since_ns: dict[tuple[Group, int], int] = {}

    def follow(self, rows: Rows, empty: Flags) -> None:
        """`empty` marks the rows that hold none of the detector's channels."""
        if not self._since_ns and not empty.any():
            return
        group = rows.group
        period_ns = group.arrival_period_ns
        for stream, time_ns, is_empty in zip(rows.stream.tolist(), rows.time_ns.tolist(), empty.tolist(), strict=True):
            if is_empty:
                start_ns, end_ns = self._since_ns.setdefault((group, stream), time_ns), time_ns + period_ns
            else:
                start_ns, end_ns = self._since_ns.pop((group, stream), time_ns), time_ns
            if end_ns - start_ns > OUTAGE_NS + 2 * period_ns:
                outage = Outage(group.streams[stream], start_ns, end_ns)
                if self.longest is None or outage.lasted_s > self.longest.lasted_s:
                    self.longest = outage
