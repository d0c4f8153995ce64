"""Reading a user's recordings, beside pyarrow."""

from functools import partial

from . import calls, peers
from .inputs import new_name, recording
from .processes import call, command
from .rows import Row, Times

SMALL, MEDIUM, LARGE = 3_000, 200_000, 1_000_000
MODEL = "load-change"


def inspect(rows: int, suffix: str) -> Times:
    file = recording(rows, suffix)
    ours, peer = command("inspect", file), call(peers.count_rows, file)
    assert ours.result["rows"] == peer.result == rows
    return Times(ours.cpu_s, peer.cpu_s)


def read_windows(rows: int) -> Times:
    ours, peer = call(calls.read_windows, recording(rows)), call(peers.count_windows, recording(rows), 20)
    assert ours.result == peer.result
    return Times(ours.cpu_s, peer.cpu_s)


def replay(rows: int, is_a_call: bool) -> Times:
    file = recording(rows, channels=1)
    if is_a_call:
        ours = call(calls.replay, file, MODEL)
    else:
        ours = command("replay", file, "--detector", MODEL, "--out", new_name())
    peer = call(peers.judge_windows, file, MODEL)
    assert [scores["windows"] for scores in ours.result["detectors"].values()] == [peer.result]
    return Times(ours.cpu_s, peer.cpu_s)


ROWS = [
    Row("inspect", f"CSV, {SMALL:,} rows", "pyarrow", partial(inspect, SMALL, ".csv")),
    Row("inspect", f"CSV, {LARGE:,} rows", "pyarrow", partial(inspect, LARGE, ".csv")),
    Row("inspect", f"Parquet, {LARGE:,} rows", "pyarrow", partial(inspect, LARGE, ".parquet")),
    *(
        Row("read_windows()", f"CSV, {rows:,} rows", "pyarrow and NumPy", partial(read_windows, rows))
        for rows in (SMALL, MEDIUM)
    ),
    *(
        Row(name, f"CSV, {rows:,} rows", "pyarrow and the net alone", partial(replay, rows, name == "replay()"))
        for name in ("replay", "replay()")
        for rows in (SMALL, MEDIUM)
    ),
]
