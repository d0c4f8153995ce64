import itertools
import json
import pickle
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from senders import Sender, dialled_in
from support import GRID, cli, cli_json, same, samples, until

import gridbench
from gridbench.core.errors import BadInput
from gridbench.store import columns, reader, retention
from gridbench.store.export import export
from gridbench.store.reader import StoredRun

NOISE = {"at": 2, "for": 3, "attack": "noise", "target": "grid.p*", "scale": 0.01}
DROP = {"at": 4, "for": 2, "attack": "drop", "target": "outlet.frequency"}
SHAPES = arrays.array_shapes(max_dims=2, min_side=0)


@given(
    st.one_of(
        arrays.arrays(st.sampled_from([np.float64, np.int64, np.bool_]), SHAPES),
        arrays.arrays(np.float32, SHAPES).map(lambda array: array.astype(np.float64)),
        arrays.arrays(np.int32, SHAPES).map(lambda array: np.where(array == 0, np.nan, array / 10_000)),
    )
)
def test_columns_come_back_exactly(column):
    back = columns.unpack(columns.pack({"x": column}))["x"]
    assert back.dtype == column.dtype
    assert same(back, column)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_holds_every_sample_in_time_order_across_segments(play, monkeypatch, suffix):
    monkeypatch.setattr(retention, "SEGMENT_BYTES", 5000)
    monkeypatch.setattr(reader, "SLICE_ROWS", 25)
    monkeypatch.setattr("gridbench.bench.running.virtual.LONG_STEP", 50)
    monkeypatch.setattr("gridbench.bench.running.run.COMMIT_EVERY_S", 0)
    run = StoredRun(Path(play(NOISE, DROP, bench="demo")["run"]))
    assert len(run.segments()) > 2
    assert export(run, Path(f"out.{suffix}"), "samples") == 100 * (11 + 3 + 3)
    table = pd.read_csv("out.csv", engine="pyarrow") if suffix == "csv" else pd.read_parquet("out.parquet")
    assert " ".join(table) == "time stream channel clean seen device_time seen_device_time truth unarmed"
    assert pd.to_datetime(table.time).is_monotonic_increasing
    grid, block = table[table.stream == "grid"], samples(run.folder, "grid")
    assert same(grid.clean, block.clean.ravel())
    assert same(grid.seen, block.seen.ravel())
    assert ((grid.clean != grid.seen).sum(), table.seen.isna().sum(), table.clean.isna().sum()) == (90, 20, 0)


def test_export_and_inspect_commands(play):
    summary = play(NOISE, {"at": 3, "for": 2, "event": "corridor_fault", "corridor": "1-2"})
    assert cli_json("export", summary["run"], "--to", "v.csv", "--table", "verdicts")["rows"] == 2 * 91
    cli("export", summary["run"], "--to", "e.csv", "--table", "events")
    attack = pd.read_csv("e.csv", parse_dates=["time", "end"]).query("kind == 'attack'").iloc[0]
    assert (attack.end - attack.time).total_seconds() == 3
    seen = cli_json("inspect", summary["run"])
    assert (seen["rows"], seen["rate_hz"], seen["detectors"]) == (100, 10, summary["detectors"])
    assert seen["channels"]["grid.p2"]["max"] == samples(summary["run"]).clean[:, 6].max()
    assert seen["models"]["fault"]["sha256"] == cli_json("inspect", "ninebus-hardened")["sha256"]


def test_a_name_is_no_formula_in_a_spreadsheet(play):
    export(StoredRun(Path(play(bench={"sources": {"=1+1": GRID}}, duration=1)["run"])), Path("out.csv"), "samples")
    assert set(pd.read_csv("out.csv").stream) == {"'=1+1"}


def test_a_run_is_never_written_over(play, tmp_path):
    (tmp_path / "run0").mkdir()
    (tmp_path / "run0" / "notes.txt").write_text("mine")
    with pytest.raises(BadInput, match="not empty"):
        play()


def test_damage_and_newer_formats_are_named(play):
    folder = Path(play(duration=1)["run"])
    with sqlite3.connect(folder / "journal" / "000001.sqlite") as database:
        database.execute("UPDATE records SET data = x'00' WHERE kind = 'samples'")
    with pytest.raises(BadInput, match=r"000001\.sqlite: record 1 is damaged"):
        export(StoredRun(folder), Path("out.csv"), "samples")
    assert not list(Path().glob("*out.csv*"))
    (folder / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(BadInput, match="upgrade gridbench"):
        StoredRun(folder)


@pytest.fixture
def segmented(play, monkeypatch):
    """A run, its segments, and how many values each holds."""
    monkeypatch.setattr(retention, "SEGMENT_BYTES", 5000)
    monkeypatch.setattr("gridbench.bench.running.run.COMMIT_EVERY_S", 0)
    monkeypatch.setattr("gridbench.bench.running.run.LULL_S", 0)
    run = StoredRun(Path(play(duration=30)["run"]))
    values = Counter()
    for record in run.records(kind="samples"):
        values[record.cursor[0]] += 11 * record.rows
    return run.folder, sorted((run.folder / "journal").iterdir()), values


@pytest.mark.parametrize("which", [0, 1, -1])
@pytest.mark.parametrize("harm", ["missing", "emptied", "overwritten"])
def test_a_lost_segment_is_named_and_the_others_are_exported(segmented, which, harm):
    folder, paths, values = segmented
    path = paths[which]
    path.unlink()
    if harm != "missing":
        path.write_bytes(b"" if harm == "emptied" else b"x" * 8192)
    result = cli_json("export", folder, "--to", "out.csv", code=3)
    assert result["rows"] == len(pd.read_csv("out.csv")) == 3300 - values[int(path.stem)]
    assert len(result["damage"]) == 1
    assert path.name in result["damage"][0]
    for whole_or_nothing in (gridbench.read_run, gridbench.replay):
        with pytest.raises(BadInput, match=path.name):
            whole_or_nothing(folder)


def test_every_command_that_reads_a_damaged_run_says_so(segmented, influx):
    folder, paths, values = segmented
    paths[1].write_bytes(b"x" * 8192)
    for command in (["inspect"], ["report"], ["sync", "--url", influx.url]):
        assert "Left out: " in cli(*command, folder, code=3).stderr
    assert paths[1].name in (folder / "report.html").read_text()
    assert 11 * influx.rows("SELECT count(p1) FROM samples")[0]["count"] == 3300 - values[2]


def test_a_stray_copy_of_a_segment_is_passed_over(segmented):
    folder, paths, _ = segmented
    shutil.copy(paths[1], paths[1].with_name("000002 (copy).sqlite"))
    assert cli_json("export", folder, "--to", "out.csv")["rows"] == 3300


def test_export_replaces_a_file_only_when_told_to(play):
    run = play(duration=1)["run"]
    Path("mine.csv").write_text("a week's work")
    assert "add --force" in cli("export", run, "--to", "mine.csv", code=2).stderr
    assert Path("mine.csv").read_text() == "a week's work"
    assert cli_json("export", run, "--to", "mine.csv", "--force")["rows"] == len(pd.read_csv("mine.csv"))


def test_retention_outlives_a_want_of_file_descriptors(monkeypatch):
    def refuse(_self):
        raise OSError(24, "Too many open files")

    with dialled_in(None, retention={"keep": "1s"}) as (bench, link), Sender(link.sendall):
        with monkeypatch.context() as patch:
            patch.setattr(StoredRun, "segments", refuse)
            until(lambda: "Too many open files" in str(bench.run.status.troubles))
            before = bench.run.health.bench.discarded
        until(lambda: bench.run.health.bench.discarded > before and not bench.run.status.troubles)


def test_a_flipped_bit_is_found_or_changes_nothing(play):
    folder = Path(play({"attack": "noise", "target": "grid", "scale": 0.1}, duration=12)["run"])
    path = folder / "journal" / "000001.sqlite"
    intact = path.read_bytes()

    def contents():
        records = StoredRun(folder).records()
        return [(one[:4], pickle.dumps(one.content)) for one in itertools.islice(records, 1000)]

    wanted, found = contents(), 0
    page_starts = range(0, len(intact), 4096)
    pointers = [start + offset for start in page_starts for offset in range(16)]
    for place in [*pointers, *np.random.default_rng(0).integers(len(intact), size=300).tolist()]:
        path.write_bytes(intact[:place] + bytes([intact[place] ^ 1]) + intact[place + 1 :])
        try:
            assert contents() == wanted, place
        except BadInput:
            found += 1
    assert found > 100


def test_a_segment_that_is_copied_under_another_number_is_not_read_twice(segmented):
    folder, paths, _ = segmented
    shutil.copy(paths[-1], paths[-1].with_name(f"{len(paths) + 1:06d}.sqlite"))
    result = cli_json("export", folder, "--to", "out.csv", code=3)
    assert result["rows"] == 3300
    assert "a copy of another" in result["damage"][0]


def test_a_segment_that_is_restored_is_still_sent(segmented, influx):
    folder, paths, _ = segmented
    paths[0].rename("aside")
    cli("sync", folder, "--url", influx.url, code=3)
    Path("aside").rename(paths[0])
    cli("sync", folder, "--url", influx.url)
    assert influx.rows("SELECT count(p1) FROM samples")[0]["count"] == 300


def test_a_damaged_summary_gives_way_to_the_last_commit(play):
    folder = Path(play(duration=2)["run"])
    (folder / "summary.json").write_text("")
    shown = cli_json("inspect", folder, code=3)
    assert shown["streams"]["grid"]["stored"] == 20
    assert "summary.json" in shown["damage"][0]
