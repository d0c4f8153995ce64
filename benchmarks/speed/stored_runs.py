"""What is done with stored runs, beside pyarrow on the same rows."""

import json
import os
import shutil
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlencode

from tests.support import influxd_with_login

from . import calls, peers
from .inputs import HOUR_S, MINUTE_S, exported, new_name, stored_run
from .processes import call, command
from .rows import Row, Times
from .starting import COMMAND_LINE, IMPORTING_COMMAND_LINE, import_s

LENGTHS = {"A run of 1 min": MINUTE_S, "A run of 3 h": 3 * HOUR_S}
FOLDERS = {"1 run": 1, "300 runs": 300}


def export(duration_s: int, suffix: str) -> Times:
    ours = command("export", stored_run(duration_s), "--out", new_name(suffix))
    peer = call(peers.rewrite, exported(duration_s), new_name(suffix))
    assert ours.result["rows"] == peer.result > duration_s
    return Times(ours.cpu_s, peer.cpu_s)


def read_run(duration_s: int) -> Times:
    ours, peer = call(calls.read_run, stored_run(duration_s)), call(peers.data_frame, exported(duration_s))
    assert ours.result == peer.result > duration_s
    return Times(ours.cpu_s, peer.cpu_s)


def report(duration_s: int) -> Times:
    ours = command("report", stored_run(duration_s))
    assert Path(ours.result["report"]).stat().st_size
    return Times(ours.cpu_s, call(peers.count_rows, exported(duration_s), exported(duration_s, "verdicts")).cpu_s)


def compare(duration_s: int) -> Times:
    other = shutil.copytree(stored_run(duration_s), new_name())
    ours = command("compare", stored_run(duration_s), other, "--out", new_name())
    assert "fault" in str(ours.result)
    return Times(ours.cpu_s, call(peers.count_rows, *[exported(duration_s, "verdicts")] * 2).cpu_s)


def pin(duration_s: int) -> Times:
    copy = Path(shutil.copytree(stored_run(duration_s), new_name()))
    before = set(copy.iterdir())
    ours = command("pin", copy)
    assert set(copy.iterdir()) > before
    return Times(ours.cpu_s, import_s(*COMMAND_LINE))


@cache
def folder_of_runs(count: int) -> str:
    folder = new_name()
    for number in range(count):
        copy = shutil.copytree(stored_run(MINUTE_S), Path(folder, f"run-{number}"), copy_function=os.link)
        manifest = json.loads((copy / "run.json").read_text())
        (copy / "run.json").unlink()
        (copy / "run.json").write_text(json.dumps(manifest | {"id": copy.name}))
    return folder


def listing(count: int, name: str, *options: str) -> Times:
    ours, peer = command(name, folder_of_runs(count), *options), call(peers.open_runs, folder_of_runs(count))
    assert len(ours.result[name]) >= peer.result == count
    return Times(ours.cpu_s, peer.cpu_s)


def sync(duration_s: int) -> Times:
    """The floor sends a line for each sample and each verdict, as gridbench does."""
    folder = Path(new_name()).resolve()
    folder.mkdir()
    with influxd_with_login(folder) as server:
        for database in ("gridbench", "floor"):
            server.query(f"CREATE DATABASE {database}")
        ours = command("sync", stored_run(duration_s), "--url", server.url)
        assert server.query("SELECT count(q2) FROM samples")[0]["values"][0][1] == 10 * duration_s
        fields = ",".join(f"field{number}=0.123456" for number in range(11))
        (folder / "lines").write_text("".join(f"samples {fields} {row}\n" for row in range(30 * duration_s)))
        login = urlencode({"db": "floor", "u": "tester", "p": server.password})
        peer = call(peers.post_lines, str(folder / "lines"), f"{server.url}/write?{login}")
    return Times(ours.cpu_s, peer.cpu_s)


def for_both_lengths(name, peer, measure, words="", **options):
    return [
        Row(name, length + words, peer, partial(measure, seconds, **options)) for length, seconds in LENGTHS.items()
    ]


ROWS = [
    *for_both_lengths("export", "pyarrow, from Parquet", export, ", to Parquet", suffix=".parquet"),
    *for_both_lengths("export", "pyarrow, from Parquet", export, ", to CSV", suffix=".csv"),
    *for_both_lengths("read_run()", "pyarrow and pandas, from Parquet", read_run),
    *for_both_lengths("report", "pyarrow, only reading its rows", report),
    *for_both_lengths("compare", "pyarrow, only reading the verdicts", compare),
    *for_both_lengths("sync", "Posting as many ready lines", sync),
    *for_both_lengths("pin", IMPORTING_COMMAND_LINE, pin),
    *(Row("runs", words, "json and sqlite3", partial(listing, count, "runs")) for words, count in FOLDERS.items()),
    *(
        Row("alarms", words, "json and sqlite3", partial(listing, count, "alarms", "--all"))
        for words, count in FOLDERS.items()
    ),
]
