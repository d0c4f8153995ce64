"""How the bench and its sources are doing. The journal gets one such record each second."""

from pydantic import Field

from gridbench.core.records import JsonRecord


class BenchHealth(JsonRecord):
    waiting: int = 0  # frames that have come and are not yet in the journal
    overruns: int = 0
    backlog: int = 0  # rows that InfluxDB does not have yet
    discarded: int = 0
    discarded_unsent: int = 0
    over_quota_bytes: int = 0  # of what retention must keep
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None


class SourceHealth(JsonRecord):
    streams: int
    silent: int
    silent_streams: list[str] = Field(default_factory=list)  # the first few of them
    received: int
    missed: int
    rejected: dict[str, int]
    rate_hz: float
    link_failures: int
    error: str | None


class Health(JsonRecord):
    bench: BenchHealth
    sources: dict[str, SourceHealth]


class Discarded(JsonRecord):
    """What a quota or an age limit has deleted."""

    rows: int = 0
    unsent_rows: int = 0


class DeletionRecord(Discarded):
    """All that retention has deleted from one run, as its folder notes it."""

    segments: list[tuple[int, int]] = Field(
        default_factory=list
    )  # deleted whole: the first, and the one after the last
    spans: list[tuple[int, int]] | None = None  # in bench time; earlier releases did not note them
    latest: tuple[int, int] | None = None  # the segment and the first record of the last deletion

    def has_segment(self, number: int) -> bool:
        return any(first <= number < end for first, end in self.segments)


class Backlog(JsonRecord):
    backlog: int
    error: str | None


class Forwarded(Backlog):
    url: str
    database: str
    sent: int
    refused: int
