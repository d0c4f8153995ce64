"""How the bench and its sources are doing. The journal gets one such record each second."""

from gridbench.core.records import JsonRecord


class BenchHealth(JsonRecord):
    waiting: int = 0  # frames that have come and are not yet in the journal
    overruns: int = 0
    backlog: int = 0  # rows that InfluxDB does not have yet
    discarded: int = 0
    discarded_unsent: int = 0
    latency_p50_ms: float | None = None
    latency_p99_ms: float | None = None


class SourceHealth(JsonRecord):
    streams: int
    silent: int
    silent_names: str = ""  # of the first few of them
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


class Backlog(JsonRecord):
    backlog: int
    error: str | None


class Forwarded(Backlog):
    url: str
    database: str
    sent: int
    refused: int
