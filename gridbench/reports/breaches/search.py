"""Chooses the search that fits each failed expectation."""

from collections.abc import Callable

from gridbench.reports.breaches import actions, events, samples, verdicts
from gridbench.reports.breaches.failure import NOT_STORED, Breach, Failure, no_sample
from gridbench.reports.digest import Digest, InTime
from gridbench.scoring.summary import RATIOS, ExpectationResult
from gridbench.scoring.tallies import SHARES
from gridbench.store.reader import StoredRun

Search = Callable[[Failure], Breach]

OF_A_DETECTOR: dict[str, Search] = {
    **dict.fromkeys(("sop", *SHARES, *RATIOS), verdicts.of_share),
    **dict.fromkeys(verdicts.COUNT_WORDS, verdicts.of_count),
    **dict.fromkeys(("alarms", "false_alarms", "false_alarms_per_hour"), verdicts.of_alarms),
    **dict.fromkeys(("latency_ms.p50", "latency_ms.p99", "latency_ms.max"), verdicts.of_latency),
    **dict.fromkeys(("events", "detected", "identified", "missed_events"), events.of_event_count),
    **dict.fromkeys(("delay_s.median", "delay_s.max"), events.of_delay),
}


def breaches(run: StoredRun, digest: Digest, in_time: InTime) -> dict[int, Breach]:
    """Find what broke each failed expectation, by its place among all of them."""
    failed = {place: one for place, one in enumerate(digest.summary.expectations) if not one.passed}
    return {place: _breach(run, digest, expectation, in_time) for place, expectation in failed.items()}


def _breach(run: StoredRun, digest: Digest, expectation: ExpectationResult, in_time: InTime) -> Breach:
    if expectation.value is None:
        return no_sample("the run holds nothing from which to compute this figure")
    if digest.gaps or run.damage:
        return no_sample("a part of the run is deleted or damaged")
    return _search_for(expectation)(Failure(run, digest, expectation, in_time))


def _search_for(expectation: ExpectationResult) -> Search:
    if expectation.action:
        return actions.of_action
    if expectation.channel:
        return samples.of_channel
    if expectation.stream:
        return samples.of_stream
    return OF_A_DETECTOR.get(expectation.metric, lambda _failure: NOT_STORED)  # a metric of another release
