"""`runs`, `alarms` and the report of one hour, on 30 days of ten sensors at 1 Hz in 100 runs.

python benchmarks/history.py

The product's journal writes them. It commits the hour that is reported four times a second, as a live run does.
To write a month in two minutes, it commits the rest every ten minutes, in segments so small that there are about as
many as a live month has. An attack loops throughout, as a shadow does, and every tenth run is killed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from gridbench import run_drill
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import SECOND_NS, iso
from gridbench.core.ledger import Ledger
from gridbench.core.notes import Note
from gridbench.detecting.verdicts import Verdicts
from gridbench.store.journal import Journal
from gridbench.store.reader import StoredRun
from gridbench.store.retention import Retention

RUNS, RUN_S, RESTART_S, SENSORS = 100, 25_920, 10, 10
ALARM_EVERY_S, ALARM_S, ATTACK_EVERY_S = 900, 20, 60
BULK_COMMIT_NS, LIVE_COMMIT_NS = 600 * SECOND_NS, SECOND_NS // 4
SMALL_SEGMENTS = Retention(quota="4MB")
START_NS = (int(time.time()) - 31 * 86_400) * SECOND_NS
HOUR_START_NS = START_NS + (50 * (RUN_S + RESTART_S) - 1800) * SECOND_NS  # so that it lies in two runs
HOUR_END_NS = HOUR_START_NS + 3600 * SECOND_NS
LIMITS = {"alarms": (2, None), "report of one hour": (5, 300)}  # seconds and MB


def template(folder):
    """A real run, whose settings, channels, health and summary the month's runs take."""
    bench = {
        "sources": {"wall": {"kind": "fdr", "emulate": {}}},
        "detectors": {"load": {"model": "load-change", "source": "wall"}},
    }
    return StoredRun(Path(run_drill({"duration": 5}, bench=bench, out=folder, report=False)["run"]))


def rows_of(group, origin_ns, rng):
    """One run's samples and verdicts. The sensors take turns, as they do with clocks of their own."""
    count = RUN_S * SENSORS
    stream, second = np.arange(count) % SENSORS, np.arange(count) // SENSORS
    time_ns = origin_ns + np.arange(count) * (SECOND_NS // SENSORS) + rng.integers(0, 5000, count) * 1000
    unlabelled = np.full(count, "", object)
    rows = Rows(group, stream, time_ns, unlabelled, time_ns)
    device_ns = origin_ns + second * SECOND_NS
    readings = rng.normal([60, 120, 1], [0.01, 0.1, 0.01], (count, 3)).round(4)
    block = Block.of_clean(rows, device_ns, device_ns, readings, unlabelled)
    is_attacked = second % ATTACK_EVERY_S < ATTACK_EVERY_S // 3
    block.touched[is_attacked, 0] = True
    block.seen[is_attacked, 0] += 0.001
    verdicts = Verdicts.absent(block, "load", unlabelled, np.ones(count, np.int64))
    said = np.full(count, "normal", object)
    said[(stream == 0) & (second % ALARM_EVERY_S >= ALARM_EVERY_S - ALARM_S)] = "load_change"
    confidence, latency_ms = rng.uniform(0.9, 1, count).astype(np.float32), rng.uniform(1, 3, count).round(1)
    answers = {"clean": said, "seen": said, "clean_confidence": confidence, "seen_confidence": confidence}
    verdicts.set(slice(None), answers | {"touched": is_attacked, "latency_ms": latency_ms})
    return block, verdicts


def notes_of(verdicts, origin_ns):
    """Each note with the time at which it is written, the latest first."""
    times_ns = verdicts.time_ns[verdicts.seen != "normal"].reshape(-1, ALARM_S).tolist()
    ended = [Note(one[0], "alarm", "wall/0", "load_change", "load", one[-1], "unlabelled") for one in times_ns]
    for start_ns in range(origin_ns, origin_ns + RUN_S * SECOND_NS, ATTACK_EVERY_S * SECOND_NS):
        end_ns = start_ns + ATTACK_EVERY_S // 3 * SECOND_NS
        ended.append(Note(start_ns, "attack", "probe", "bias target=wall.frequency", end_ns=end_ns))
    notes = [(note.end_ns, note) for note in ended]
    notes += [(note.time_ns, replace(note, end_ns=None, outcome="")) for note in ended]
    return sorted(notes, key=lambda one: -one[0])


def write_run(folder, like, number):
    origin_ns = START_NS + number * (RUN_S + RESTART_S) * SECOND_NS
    group = replace(like.groups()[0], rate_hz=1.0, streams=[f"wall/{one}" for one in range(SENSORS)])
    health, summary = next(like.records(kind="health")).content, like.summary_json()
    about = {"id": f"run-{number:03d}", "mode": "live", "bench_name": "lab", "origin_ns": origin_ns}
    manifest = like.manifest.model_copy(update=about | {"started": iso(origin_ns)})
    journal = Journal(folder / "runs" / manifest.id, manifest, Ledger(), SMALL_SEGMENTS)
    block, verdicts = rows_of(group, origin_ns, np.random.default_rng(number))
    notes, now_ns, end_ns = notes_of(verdicts, origin_ns), origin_ns, origin_ns + RUN_S * SECOND_NS
    while now_ns < end_ns:
        is_in_the_hour = HOUR_START_NS - BULK_COMMIT_NS < now_ns < HOUR_END_NS
        before_ns, now_ns = now_ns, min(end_ns, now_ns + (LIVE_COMMIT_NS if is_in_the_hour else BULK_COMMIT_NS))
        rows = slice(*np.searchsorted(block.time_ns, [before_ns, now_ns]))
        journal.add(block.take(rows))
        journal.add(verdicts.take(rows))
        while notes and notes[-1][0] < now_ns:
            journal.note(notes.pop()[1])
        if now_ns % SECOND_NS == 0:
            journal.add_document("health", now_ns, health)
        summary["duration_s"] = (now_ns - origin_ns) / SECOND_NS
        journal.commit(lambda: summary)
    is_killed = number % 10 == 9
    if not is_killed:
        journal.add_document("summary", origin_ns, summary)
        journal.commit(lambda: summary)
    journal.close(None if is_killed else summary)


def measure(folder, name, *arguments):
    """Run a command, print what it took, and return its result and whether it kept to its limits."""
    began_s = time.monotonic()
    command = [sys.executable, "-m", "gridbench", *arguments, "--json"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result = json.load(process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, result
    took_s, cpu_s, used_mb = time.monotonic() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{name:20}{took_s:6.2f} s{cpu_s:6.2f} s of CPU{used_mb:6.0f} MB", flush=True)
    most_s, most_mb = LIMITS.get(name, (None, None))
    return result, took_s <= (most_s or took_s) and used_mb <= (most_mb or used_mb)


def write_month(folder):
    like = template(folder / "template" / "run")
    for number in range(RUNS):
        write_run(folder, like, number)
    segments = list(folder.glob("runs/*/journal/*.sqlite"))
    size_mb = sum(path.stat().st_size for path in segments) / 1e6
    print(f"Wrote {len(segments)} segments, {size_mb:.0f} MB, in {time.process_time():.0f} s of CPU", flush=True)


def measure_commands(folder):
    """The hour is found in the list of runs, so that a month which was written earlier can be measured."""
    runs, _ = measure(folder, "runs", "runs")
    start_ns = runs["runs"][50]["start_ns"] - 1800 * SECOND_NS
    hour = "--from", iso(start_ns), "--to", iso(start_ns + 3600 * SECOND_NS)
    alarms, are_quick = measure(folder, "alarms", "alarms")
    assert len(alarms["alarms"]) == RUNS * (RUN_S // ALARM_EVERY_S)
    report, is_quick = measure(folder, "report of one hour", "report", *hour)
    assert len(report["runs"]) == 2
    exported, _ = measure(folder, "export of one hour", "export", *hour, "--out", "hour.parquet", "--force")
    assert exported["rows"] == (3600 - RESTART_S) * SENSORS * 3
    return are_quick and is_quick


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if sys.argv[1:2] == ["--write"]:  # in a process of its own, since a child's peak memory starts at its parent's
        write_month(Path(sys.argv[2]))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        month = Path(sys.argv[1] if sys.argv[1:] else scratch)
        if not (month / "runs").exists():
            subprocess.run([sys.executable, __file__, "--write", month], check=True)
        sys.exit(0 if measure_commands(month) else "A command went over its limit.")
