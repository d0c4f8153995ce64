"""A bench's health and its heartbeat as InfluxDB's points."""

from collections.abc import Iterator

from gridbench.core.clock import SECOND_NS, to_ns
from gridbench.store.health import Health, SourceHealth
from gridbench.store.line_protocol import IN_TRANSIT_NS, MILLISECOND_NS, bench_tags, line, run_tags
from gridbench.store.manifest import Manifest
from gridbench.store.reader import Record
from gridbench.store.stamps import ClockSteps

STOPPED_MS = 0  # the last `fresh_until_ms` of a bench that was stopped on purpose


class HealthPoints:
    """Makes the lines of one run's health. It remembers the silent streams, so as to say when each is back."""

    def __init__(self, manifest: Manifest) -> None:
        self._bench_tags, self._run_tags = bench_tags(manifest), run_tags(manifest)
        # A drill has no heartbeat, so it can neither stand in for a dead bench nor be missed when it ends.
        self._has_heartbeat = manifest.mode == "live" and manifest.duration_s is None
        self._were_silent: dict[str, list[str]] = {}  # by source

    def lines(self, record: Record, steps: ClockSteps) -> Iterator[str]:
        if record.kind == "health":
            yield from self._health(Health.model_validate(record.content), steps.stamp(record.first_ns))
        elif record.kind == "summary" and self._has_heartbeat and not record.content.get("is_continued"):
            end_ns = record.first_ns + to_ns(record.content["duration_s"])
            closed_ns = record.content.get("closed_ns", end_ns + SECOND_NS)  # which an older run does not say
            yield line("alive", self._bench_tags, {"fresh_until_ms": STOPPED_MS}, steps.stamp(closed_ns))

    def _health(self, health: Health, time_ns: int) -> Iterator[str]:
        fresh = {"fresh_until_ms": (time_ns + IN_TRANSIT_NS) // MILLISECOND_NS}
        yield line("bench", self._run_tags, health.bench.as_json(), time_ns)
        if self._has_heartbeat:
            yield line("alive", self._bench_tags, fresh, time_ns)
        for source, counts in health.sources.items():
            tags = self._run_tags | {"source": source}
            totals = counts.model_dump(exclude={"silent_streams"}) | {"rejected": sum(counts.rejected.values())}
            yield line("health", tags, totals | fresh, time_ns)
            for reason, count in counts.rejected.items():
                yield line("rejects", tags | {"reason": reason}, {"count": count}, time_ns)
            for stream, is_silent in self._silence(source, counts).items():
                yield line("silence", tags | {"stream": stream}, {"silent": int(is_silent)} | fresh, time_ns)

    def _silence(self, source: str, counts: SourceHealth) -> dict[str, bool]:
        """The source's own name stands for the silent streams that are not named, so there is always a point."""
        has_unnamed = counts.silent > len(counts.silent_streams)
        maybe_back = [] if has_unnamed else self._were_silent.get(source, [])
        self._were_silent[source] = counts.silent_streams
        return dict.fromkeys(maybe_back, False) | {source: has_unnamed} | dict.fromkeys(counts.silent_streams, True)
