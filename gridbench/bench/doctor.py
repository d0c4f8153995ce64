"""Tries each link of a bench, and says in words what is wrong. It writes to no device."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from gridbench.bench.files.bench_file import find_file
from gridbench.bench.files.guest_drills import shadow_of
from gridbench.bench.files.loaded_bench import Bench
from gridbench.core.clock import NEVER_NS, SECOND_NS, WallClock
from gridbench.core.errors import BadInput, ServiceFailed, unknown
from gridbench.core.settings import Document
from gridbench.core.streams import implausible
from gridbench.core.words import counted, listed_briefly
from gridbench.ingest.inbox import Inbox, LinkChange, Reading, Rejected
from gridbench.links.labels import LabelSettings
from gridbench.links.link import LinkSettings
from gridbench.links.output import Output
from gridbench.links.points.settings import PointLinkSettings
from gridbench.links.registry import SOURCES
from gridbench.reports.words import counts
from gridbench.sim.devices.device import Pacer
from gridbench.store.destination import Destination

CLOCK_WITHIN_S = 2.0

Report = dict[str, Any]


def examine(bench: Bench, listen_s: float) -> Report:
    shadow_of(bench)  # which refuses one that could not be played
    with ThreadPoolExecutor(16) as pool:
        work = {name: pool.submit(_source, bench, name, source, listen_s) for name, source in bench.sources.items()}
        work |= {name: pool.submit(_checked_up, entry) for name, entry in bench.labellers.items()}
        outputs = {name: action.output for name, action in bench.equipment.actions.items() if action.output}
        work |= {name: pool.submit(_checked_up, output) for name, output in outputs.items()}
        if bench.influxdb:
            work["InfluxDB"] = pool.submit(_influxdb, bench.influxdb)
    links = {name: result.result() for name, result in work.items()}
    return {"passed": all(link["ok"] for link in links.values()), "links": links}


def starter_map(bench: str, source: str) -> dict[str, Any]:
    """A map of the points that a source's device offers. The rest of the bench file need not be right yet."""
    document = Document.read(find_file(bench, "bench"))
    sources = document.data.get("sources") if isinstance(document.data, dict) else None
    if not isinstance(sources, dict) or not isinstance(sources.get(source), dict):
        raise BadInput(f"--points: {unknown('source', source, sources if isinstance(sources, dict) else ())}")
    if "emulate" in sources[source]:
        raise BadInput(f"--points: {source} is emulated; `gridbench emulate` writes such a map with --save-map")
    settings = document.choose("kind", SOURCES, "sources", source, is_surveyed=True)
    if not isinstance(settings, PointLinkSettings):
        raise BadInput(f"--points: a device of the kind {settings.kind} cannot list its points")
    return settings.starter_map()


def _report(found: str, problems: list[str]) -> Report:
    return {"ok": not problems, "found": found, "problems": list(dict.fromkeys(problems))}


def _listen(name: str, settings: LinkSettings, listen_s: float) -> list[tuple[int, Any]]:
    clock = WallClock()
    inbox = Inbox(clock)
    link = settings.for_doctor().link(name, inbox, np.random.default_rng(0))
    with ExitStack() as services:
        link.source.start(link.open(services))
        services.callback(link.source.stop)
        if link.device:
            link.device.running.start(services)
            link.source.up.wait(listen_s)
            link.device.begin(clock.now_ns())
            services.callback(Pacer(link.device, clock, NEVER_NS).stop)
        time.sleep(min(listen_s, 1) if link.device else listen_s)
    return inbox.take(len(inbox))


def _source(bench: Bench, name: str, settings: LinkSettings, listen_s: float) -> Report:
    items = _listen(name, settings, listen_s)
    streams: defaultdict[str, list[tuple[int, Reading]]] = defaultdict(list)
    for arrival_ns, item in items:
        if isinstance(item, Reading):
            streams[item.stream].append((arrival_ns, item))
    failures = [item for _, item in items if isinstance(item, LinkChange) and item.reason]
    rejected = Counter(item.reason for _, item in items if isinstance(item, Rejected) and item.reason)
    problems = [failure.detail for failure in failures]
    frames = sum(map(len, streams.values()))
    if rejected.total() > 1 + frames / 20 or (rejected and not frames):  # one torn frame at the start is normal
        problems.append(f"frames were rejected: {counts(rejected)}")
    if not frames and not problems:
        problems.append(f"the link is up, but no frame came in {listen_s:g} s; {settings.if_silent}")
    if settings.url and all(
        failure.reason in ("refused", "no_answer", "bad_crc", "disconnected", "wrong_type") for failure in failures
    ):
        problems += settings.check_up(working=bool(frames))
    if frames:
        problems += _unheard(settings.expected_streams(name), streams, listen_s)
    for stream, readings in list(streams.items())[:20]:
        problems += [f"{stream}: {problem}" for problem in _stream_problems(readings, settings)]
    for group in {readings[0][1].group for readings in streams.values()}:
        for detector, installed in bench.equipment.detectors.items():
            try:
                installed.check_serves(group)
            except BadInput as refusal:
                problems.append(f"the detector {detector} cannot serve it: {refusal}")
    return _report(f"{counted(frames, 'frame')} from {listed_briefly(list(streams), 5) or 'no stream'}", problems)


def _unheard(expected: list[str], heard: Mapping[str, list[tuple[int, Reading]]], listen_s: float) -> Iterator[str]:
    period_s = max(readings[0][1].group.arrival_period_ns for readings in heard.values()) / SECOND_NS
    unlisted = [stream for stream in heard if stream not in expected]
    for stream in [stream for stream in expected if stream not in heard][:20]:
        text = f"{stream} is expected, but is silent"
        if listen_s < 2 * period_s:
            text += f"; it sends only every {period_s:g} s, so try `--listen {2 * period_s:g}s`"
        yield text + (f"; `streams` does not list {listed_briefly(unlisted, 5)}, which did send" if unlisted else "")


def _stream_problems(readings: list[tuple[int, Reading]], settings: LinkSettings) -> Iterator[str]:
    group, is_hardware = readings[0][1].group, settings.emulate is None
    stamped = [(arrival_ns, r.device_ns) for arrival_ns, r in readings if r.device_ns is not None]
    if stamped and is_hardware:
        lag_s = statistics.median(arrival_ns - device_ns for arrival_ns, device_ns in stamped) / SECOND_NS
        if abs(lag_s) > CLOCK_WITHIN_S:
            side = "behind" if lag_s > 0 else "ahead of"
            advice = settings.explain_lag(lag_s) or _cause(lag_s)
            yield f"its clock is {abs(lag_s):,.1f} s {side} this computer's; {advice}"
    span_s = (readings[-1][0] - readings[0][0]) / SECOND_NS
    if len(readings) >= 5 and span_s > 1 and is_hardware:
        rate_hz = (len(readings) - 1) / span_s
        if not 0.7 < rate_hz / group.rate_hz < 1.4:
            yield f"it sends {rate_hz:.3g} frames a second, not {group.rate_hz:g}; check `rate_hz`"
    for flag, flagged in Counter(reading.flag for _, reading in readings if reading.flag).items():
        if problem := settings.explain_flag(flag, flagged, len(readings)):
            yield problem
    for column in group.frequency_columns:
        frequency_hz = np.array([reading.values[column] for _, reading in readings])
        if implausible(frequency_hz, group.nominal_hz).mean() > 0.5:
            yield f"a frequency of {frequency_hz[-1]:.6g} Hz is impossible; check its format, scale and `nominal_hz`"


def _cause(lag_s: float) -> str:
    if abs(lag_s) < 15 * 3600 and round(lag_s / 1800) and abs(lag_s - 1800 * round(lag_s / 1800)) < 15:
        return f"that looks like a time zone, so set it to UTC or add `time_offset: {round(lag_s)}s`"
    return "check its GPS lock and this computer's clock, or add a `time_offset`"


def _checked_up(settings: LabelSettings | Output) -> Report:
    return _report(*settings.check_up())


def _influxdb(destination: Destination) -> Report:
    from gridbench.store.influx import Influx

    try:
        return _report(Influx(destination).check_up(), [])
    except ServiceFailed as failure:
        return _report("no database to write to", [str(failure)])
