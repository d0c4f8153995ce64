"""`runs`, `alarms`, and stretches of a bench's time."""

import json
import re
import shlex
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from pasts import BENCH, LONG_AGO_NS, at, between, command, fault, past_run
from support import ROOT, cli, cli_json, same, verdicts

import gridbench
from gridbench.core.spans import ALWAYS
from gridbench.store import columns, layout, seeking
from gridbench.store.reader import StoredRun
from gridbench.store.stretch import BenchStretch

FAKE = {"at": 4, "for": 2, "attack": "gradient", "against": "fault", "budget": 5}
PLAIN = BENCH | {"detectors": {"fault": {"model": "ninebus-plain", "source": "grid"}}}


@pytest.fixture(scope="module")
def _recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        runs = [past_run(0, 30, fault(10), fault(20)), past_run(100, 30, fault(15), bench=PLAIN)]
        runs += [
            past_run(1000, 10, fault(5), bench=BENCH | {"name": "other"}),
            past_run(5, 10, fault(3), mode="virtual"),
        ]
    return folder, runs


@pytest.fixture
def runs(_recorded):
    """Two runs of lab, with a gap and a new model between them; one of another bench; and a virtual drill."""
    shutil.copytree(_recorded[0] / "runs", "runs")
    return _recorded[1]


def seconds(alarms):
    return [round((alarm["time_ns"] - LONG_AGO_NS) / 1e9) for alarm in alarms["alarms"]]


def table(*arguments):
    command("export", *arguments, "--out", "out.parquet", "--force")
    return pd.read_parquet("out.parquet")


@given(st.data(), st.integers(0, 3))
def test_records_unpacked_together_equal_those_unpacked_apart(data, channels):
    def record(rows):
        return {
            "values": data.draw(
                arrays.arrays(np.float64, (rows, channels))
                | arrays.arrays(np.float32, (rows, channels)).map(lambda array: array.astype(np.float64))
                | arrays.arrays(np.int16, (rows, channels)).map(lambda array: np.where(array, array / 100, np.nan))
            ),
            "counts": data.draw(arrays.arrays(np.int64, rows)),
            "flags": data.draw(arrays.arrays(bool, rows)),
            "labels": np.array([data.draw(st.sampled_from(["", "a", "b\n"])) for _ in range(rows)], object),
        }

    records = [record(rows) for rows in data.draw(st.lists(st.integers(0, 4), min_size=1, max_size=4))]
    for name, column in columns.unpack_joined(list(map(columns.pack, records))).items():
        expected = np.concatenate([one[name] for one in records])
        assert column.dtype == expected.dtype
        assert same(column, expected)


def test_only_real_alarms_are_listed_from_any_of_the_folders(runs, monkeypatch):
    assert [(run["bench"], run["mode"], run["alarms"]) for run in command("runs")["runs"]] == [
        ("lab", "live", 2),
        ("lab", "virtual", 1),
        ("lab", "live", 1),
        ("other", "live", 1),
    ]
    Path("runs/latest").symlink_to(runs[1].name)
    assert seconds(command("alarms")) == seconds(command("alarms", "runs")) == [10, 20, 115, 1005]
    assert seconds(command("alarms", "--all", "--bench", "lab")) == [8, 10, 20, 115]
    assert seconds(command("alarms", runs[3])) == [8]
    assert seconds(command("alarms", *between(21, 200))) == [20, 115]
    assert seconds(command("alarms", "--since", "2d")) == []
    assert "did you mean 'lab'" in command("alarms", "--bench", "lap", code=2)
    monkeypatch.chdir("runs")
    assert len(command("alarms")["alarms"]) == 4
    monkeypatch.chdir(runs[0].name + "/journal")
    assert "no run is here" in command("alarms", code=2)


def test_an_alarm_that_an_attack_raised_is_marked_also_in_a_run_that_did_not_note_it(monkeypatch):
    noise = {"at": 9, "for": 5, "attack": "noise", "target": "grid", "scale": 0.001}
    past_run(0, 15, FAKE, noise, fault(10))
    monkeypatch.setattr("gridbench.store.journal.is_raised_by_an_attack", lambda *_: None)
    past_run(100, 15, FAKE, noise, fault(10))
    assert [alarm["attacked"] for alarm in command("alarms")["alarms"]] == [True, False, True, False]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_runs_of_every_format_are_listed_and_read_by_time(number):
    shutil.copytree(ROOT / f"tests/store/format-{number}/run", "runs/old")
    (run,) = command("runs")["runs"]
    events = gridbench.read_run("runs/old", "events")
    assert len(command("alarms", "--all")["alarms"]) == run["alarms"] == (events.kind == "alarm").sum() > 0
    for name in ("samples", "verdicts"):
        assert table("runs/old", "--from", run["start"], "--table", name).equals(gridbench.read_run("runs/old", name))
    command("report", "runs/old", "--from", run["start"])


def test_a_damaged_run_is_named_and_hides_no_other(runs):
    (runs[2] / "run.json").write_text("{")
    layout.segment_path(runs[1], 1).write_bytes(b"x" * 8192)
    result = command("alarms", code=3)
    assert seconds(result)[:2] == [10, 20]
    assert [text.partition(":")[0] for text in result["damage"]] == [
        str(runs[2] / "run.json"),
        str(layout.segment_path(runs[1], 1)),
    ]
    assert [bool(run["damage"]) for run in command("runs", code=3)["runs"]] == [False, False, True]
    assert command("export", *between(0, 200), "--out", "rest.csv", code=3)["rows"] > 0
    assert "000001.sqlite" in command("replay", *between(0, 200), code=2)


@pytest.mark.parametrize("name", ["samples", "verdicts"])
def test_a_stretch_has_the_rows_of_its_runs_between_its_times(runs, name, monkeypatch):
    monkeypatch.setattr(seeking, "PAGE_RECORDS", 3)
    whole = pd.concat([gridbench.read_run(run, name) for run in runs[:2]])
    expected = whole[(whole.time >= at(12.3)) & (whole.time < at(117.5))].reset_index(drop=True)
    assert table(*between(12.3, 117.5), "--table", name).equals(expected)


def test_a_stretch_unpacks_only_its_own_records_and_finds_them_by_the_indexes(runs):
    for path in sorted(runs[0].glob("journal/*.sqlite")):
        with sqlite3.connect(path) as database:
            outside = (
                "kind = 'samples' AND first_ns NOT BETWEEN ? AND ?",
                LONG_AGO_NS + 10**10,
                LONG_AGO_NS + 15 * 10**9,
            )
            database.execute(f"UPDATE records SET data = x'00' WHERE {outside[0]}", outside[1:])
            query = f"EXPLAIN QUERY PLAN SELECT * FROM records WHERE {layout.IS_AN_ALARM} AND id > 0 ORDER BY id"
            assert "INDEX alarms" in str(database.execute(query).fetchall())
    assert len(table(*between(12, 14))) == 20 * 11


def test_to_names_a_file_or_a_time_or_both(runs):
    result = command("export", "--from", at(20), "--to", at(105), "--to", "both.csv")
    assert result["rows"] == len(pd.read_csv("both.csv")) == 150 * 11
    assert re.fullmatch(r"Nothing was recorded from .* \(70.0 s\)\.", result["remarks"][0])
    assert "the model of fault changed" in result["remarks"][1]
    assert "must end in .csv" in command("export", runs[0], "--to", "out.txt", code=2)
    assert "--out FILE" in command("export", runs[0], "--to", "yesterday", code=2)
    assert "name a run" in command("export", "--to", "all.csv", code=2)


def test_a_stretch_that_is_empty_or_of_two_benches_is_refused(runs):
    assert "lab and other ran" in command("report", "--from", at(0), code=2)
    assert command("report", "--from", at(0), "--bench", "other")["runs"] == [str(runs[2])]
    assert "The nearest that lab has is from" in command("report", *between(40, 50), code=2)
    assert "not after --from" in command("report", *between(50, 40), code=2)
    assert not list(Path().glob("*.csv"))


def test_stamps_follow_the_hosts_clock_as_in_exports(runs):
    step_ns = 86_400 * 10**9
    (runs[0] / "clock.json").write_text(json.dumps({"steps": [[LONG_AGO_NS + 15 * 10**9, step_ns + 1, 0]]}))
    assert seconds(command("alarms", "--bench", "lab")) == [10, 115, 86_420]
    whole = gridbench.read_run(runs[0])
    assert table("--from", at(86_400)).equals(whole[whole.time >= at(86_400)].reset_index(drop=True))


def test_the_command_of_an_alarm_shows_it_close_up(runs):
    printed = cli("alarms", "--bench", "lab").stdout.splitlines()
    assert re.match(r"[-\d]{10} [:\d]{8}[-+]\d\d:\d\d to .* lab: fault alarmed on grid: \S+, in runs/", printed[4])
    page = Path(command(*shlex.split(printed[5])[1:])["report"]).read_text()
    assert re.findall(r"<h3>fault raised an alarm \(\S+\), at \S+ (\d\d:\d\d:\d\d)", page) == ["00:01:55"]


def test_a_stretch_of_a_whole_run_has_that_runs_scores(runs):
    stretches = command("compare", *between(100, 130), "--against", at(0))["stretches"]
    for run, stretch in zip(runs, stretches.values(), strict=False):
        expected = StoredRun(run).summary_json()["detectors"]["fault"]
        assert stretch["detectors"]["fault"] == expected


def test_a_replay_of_a_stretch_judges_its_gap_as_absent_and_its_samples_as_before(runs):
    summary = command("replay", *between(25, 125))
    again, before = verdicts(summary["run"], "fault"), verdicts(runs[1], "fault")
    assert summary["streams"]["grid"]["stored"] == 300
    assert summary["detectors"]["fault"]["availability"] == pytest.approx(0.3, abs=0.02)
    is_late = [(rows.time_ns >= LONG_AGO_NS + 102e9) & (rows.time_ns < LONG_AGO_NS + 125e9) for rows in (again, before)]
    assert same(again.seen[is_late[0]], before.seen[is_late[1]])
    assert any("Nothing was recorded" in remark for remark in summary["remarks"])
    past_run(110, 2)
    assert "is there twice" in command("replay", *between(25, 125), code=2)


def test_a_pace_that_starts_again_is_carried_on(monkeypatch):
    pack_rows = layout.pack_rows

    def from_zero(rows):
        if hasattr(rows, "pace_ns"):
            rows.pace_ns = (rows.pace_ns - LONG_AGO_NS) % (10 * 10**9)
        return pack_rows(rows)

    monkeypatch.setattr(layout, "pack_rows", from_zero)
    past_run(0, 3)
    past_run(10, 3)
    blocks = [block for some in BenchStretch.find(Path(), ALWAYS, None).slices("samples") for block in some]
    assert len({lead_ns for block in blocks for lead_ns in (block.time_ns - block.pace_ns).tolist()}) == 1


def test_training_on_a_stretch_equals_training_on_its_runs():
    runs = [past_run(start_s, 12, fault(2), fault(8)) for start_s in (0, 12, 24)]
    by_time = command("train", "--from", at(0), "--bench", "lab", "--quick", "--out", "a/net")
    command("train", *runs, "--quick", "--out", "b/net")
    assert Path("a/net/weights.safetensors").read_bytes() == Path("b/net/weights.safetensors").read_bytes()
    assert by_time["training"]["data"][0].startswith("lab from")


def test_more_alarms_are_found_worse_with_no_labels(monkeypatch):
    pack_rows = layout.pack_rows

    def unlabelled(rows):
        rows.truth = rows.clean_truth = np.full(len(rows), "", object)
        stored = type(rows)(**{name: value for name, value in vars(rows).items() if name in rows.__dataclass_fields__})
        return pack_rows(stored)

    monkeypatch.setattr(layout, "pack_rows", unlabelled)
    past_run(0, 40)
    past_run(7 * 86_400, 40, fault(2, 1) | {"every": 4, "repeat": 9})
    result = command("compare", *between(7 * 86_400, 7 * 86_400 + 40), "--against", "7d", code=1)
    assert [(one["figure"], one["after"]) for one in result["changes"] if one["verdict"] == "worse"] == [
        ("incidents of alarm an hour", "810")
    ]
    assert "--against 7d" in command("compare", "--from", "today", code=2)


def test_a_change_of_channels_is_said_and_each_close_up_has_its_own():
    past_run(0, 10, fault(5))
    bigger = {"sources": {"grid": {"kind": "modbus", "emulate": {"plant": "ieee14"}}}, "detectors": {}}
    past_run(20, 5, bench=BENCH | bigger)
    result = command("report", "--from", at(0))
    assert "the channels or the rate of grid changed" in result["remarks"][1]
    assert "the detector fault was removed" in result["remarks"][2]
    assert "grid.omega1" in Path(result["report"]).read_text().partition('id="close-ups"')[2].partition("</section>")[0]
    assert command("replay", "--from", at(0))["streams"]["grid"]["stored"] == 150


def test_an_alarm_whose_sensors_fall_silent_is_not_called_over(play):
    faults = [{"at": at_s, "for": 4, "event": "corridor_fault", "corridor": "1-2"} for at_s in (2, 10)]
    run = play(*faults, {"at": 12, "attack": "drop", "target": "grid"}, duration=16)["run"]
    alarms = cli_json("alarms", run)["alarms"]
    assert [alarm["status"] for alarm in alarms if alarm["detector"] == "fault"] == ["ended", "silent"]
