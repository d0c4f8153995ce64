"""Files with any channels, in any of the forms that are read."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import xlwt
from support import GRIDBENCH, cli, cli_json, mbpoll, samples, shared, until, verdicts

import gridbench
from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.ingest.files.recordings import read_contents

ROWS = 40
PLANT = pd.DataFrame(
    {
        "time": pd.date_range("2025-03-14 09:00", periods=ROWS, freq="s"),
        "V_L1": 230.125 + np.arange(ROWS) % 7,
        "kW_total": 59.5 + np.arange(ROWS) / 64,
        "label": ["normal"] * 30 + ["sag"] * 10,
    }
)
LONG = pd.concat([PLANT.assign(meter="north"), PLANT.assign(meter="south", V_L1=PLANT.V_L1 + 10)], ignore_index=True)


def case(name):
    return shared(f"../cases/files/{name}")


def replayed(name, **reading):
    summary = gridbench.replay(case(name), reading=reading, report=False)
    return summary, samples(summary["run"])


def read(path, **options):
    return read_contents(Path(path), ReadOptions(**options))


def is_clean(summary, **stored):
    whole = {"rejected": {}, "missed": 0}
    return summary["streams"] == {
        name.replace("_", "/"): {"received": n, "stored": n} | whole for name, n in stored.items()
    }


def test_a_blackout_is_read_in_hz_and_alarms():
    summary, block = replayed("blackout_dead_meter.csv")
    assert block.clean[45:49, 0].tolist() == [50, 49.5, 48.6, 40]
    assert summary["detectors"]["disturbance"]["alarms"]
    assert replayed("blackout_dead_meter.csv", unit="Hz")[1].clean[-1, 0] == 40


@pytest.mark.parametrize(
    ("name", "reading", "stored", "period_s"),
    [
        ("long_format.csv", {}, {"outlet_east": 20, "outlet_west": 20}, 1),
        ("ups_marks_on_each_row.csv", {}, {"outlet": 30}, 6),
        ("date_and_time_cells.xlsx", {}, {"outlet": 30}, 1),
        ("influx_annotated.csv", {}, {"outlet": 30}, 1),
        ("rounded_times.csv", {"rate_hz": 25}, {"outlet": 100}, 0.04),
        ("voltage_with_suffix.csv", {}, {"outlet": 20}, 1),
    ],
)
def test_every_row_is_played_at_its_time(name, reading, stored, period_s):
    summary, block = replayed(name, **reading)
    time_ns = block.device_ns[block.stream == 0]
    assert is_clean(summary, **stored)
    assert str(pd.Timestamp(time_ns[0])) == "2024-03-15 10:00:00"
    assert np.diff(time_ns) / 1e9 == pytest.approx(period_s)


def test_each_column_is_taken_for_what_it_is():
    assert replayed("angles_near_60.txt")[1].group.channel_names == ["101|NORTH END 230.", "102|SOUTH 500."]
    assert replayed("voltages_only.csv")[1].clean[0].tolist() == [1.0095, 1.0196]
    assert replayed("voltage_with_suffix.csv")[1].clean[0, :2].tolist() == [50.002, 229.6]
    assert replayed("speed_rad_per_s.csv", unit="rad/s")[1].clean[-2, 0] == pytest.approx(60.097, abs=5e-4)
    summary, block = replayed("two_pmus.pcap")
    assert is_clean(summary, **{"outlet_1.frequency": 50, "outlet_2.frequency": 50})
    assert block.clean[:, 1] == pytest.approx(230)
    assert block.clean[:, 2] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("name", "channel", "lowest", "highest", "rate_hz"),
    [
        ("record.cff", "FREQ", 49.943, 50, 50),
        ("record.cfg", "VA", 63.5, 63.69, 50),
        ("log.jsonl", "frequency", 49.994, 50.011, 1),
        ("simulink.mat", "f", 59.987, 60.009, 10),
    ],
)
def test_typed_formats(name, channel, lowest, highest, rate_hz):
    shown = cli_json("inspect", case(name))
    found = shown["channels"][channel]
    assert (found["min"], found["max"], shown["rate_hz"]) == pytest.approx((lowest, highest, rate_hz), abs=0.001)


def test_disturbance_learns_first_and_passes_over_a_last_digit():
    early = gridbench.replay(case("early_event.csv"), detectors=["disturbance"], report=False)
    assert set(verdicts(early["run"], "disturbance").seen[:120]) == {""}
    assert "still learning" in str(early["remarks"])
    coarse = gridbench.replay(case("coarse_meter.csv"), report=False)
    assert coarse["detectors"]["disturbance"]["alarms"] == 0


def test_training_on_a_level():
    arguments = "--channel", "level", "--window", "5s", "--quick", "--out", "m"
    card = cli_json("train", case("plant_with_labels.csv"), *arguments)
    assert (card["channels"], card["window"]) == ({"level": ""}, 5)


def as_old_excel(frame, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, values in enumerate([frame.columns, *frame.itertuples(index=False)]):
        for column, value in enumerate(values):
            sheet.write(
                row, column, value, xlwt.easyxf(num_format_str="" if column or not row else "yyyy-mm-dd h:mm:ss")
            )
    book.save(path)


def as_workbook_with_a_title(frame, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Feeder 3, March": []}).to_excel(book, index=False)
        frame.to_excel(book, startrow=2, index=False)


SAVERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.reset_index(drop=True).to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %X"),
    "newest-first.tsv": lambda frame, path: frame[::-1].to_csv(path, index=False, sep="\t"),
    "book.xlsx": as_workbook_with_a_title,
    "old.xls": as_old_excel,
    "log.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "list.json": lambda frame, path: frame.to_json(path, orient="records", date_format="iso", indent=2),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("frame", [PLANT, LONG], ids=["wide", "long"])
def test_a_table_reads_alike_however_it_is_saved(frame, name):
    SAVERS[name](frame, name)
    (recording,), _ = read(name)
    north = recording.group.streams.index("north") if frame is LONG else 0
    assert recording.group.channel_names == ["V_L1", "kW_total"]
    assert len(recording.values) == len(frame) // ROWS
    assert recording.values[north].tolist() == PLANT[["V_L1", "kW_total"]].to_numpy().tolist()
    assert recording.truth[north].tolist() == PLANT.label.tolist()
    assert recording.time_ns.tolist() == PLANT.time.astype("datetime64[ns]").astype("int64").tolist()


def test_a_workbooks_numbers_take_no_decimal_mark():
    PLANT.to_excel("book.xlsx", index=False)
    assert read("book.xlsx", decimal=",").recordings[0].values[0, 0, 0] == 230.125


def test_an_influx_export_of_several_fields_and_hosts():
    melted = LONG.melt(["time", "meter"], ["V_L1", "kW_total"], "_field", "_value").rename(columns={"time": "_time"})
    with Path("flux.csv").open("w") as file:
        for number, (_, part) in enumerate(melted.groupby(["meter", "_field"])):
            file.write("#group,false,false,true\n#default,_result,,\n")
            part.assign(table=number, _start="2025-03-14T00:00:00Z").set_index("_start").to_csv(file)
    (recording,), _ = read("flux.csv")
    assert recording.group.streams == ["north", "south"]
    assert recording.values[1, 0].tolist() == [240.125, 59.5]


def test_sensors_that_are_stamped_apart_keep_their_own_rows(play):
    LONG.assign(time=LONG.time + pd.to_timedelta((LONG.meter == "south") * 0.3, "s")).to_csv("apart.csv", index=False)
    assert is_clean(gridbench.replay("apart.csv", report=False), recording_north=ROWS, recording_south=ROWS)
    bench = {"sources": {"s": {"kind": "mqtt", "emulate": {"recording": "apart.csv"}}}}
    assert samples(play(bench=bench, duration=5)["run"]).clean[:2, 0].tolist() == [230.125, 240.125]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (LONG.drop(columns="meter"), "line \\d+: this row has the time of the one before"),
        (PLANT.assign(time=np.cumsum(np.random.default_rng(0).exponential(2, ROWS))), "would follow a gap"),
        (PLANT.assign(phase=["a", "b"] * 20), "'phase' changes on every row"),
        (PLANT.assign(kW_total=["900 W", "1.2 kVA"] * 20), "line 3: .* mixes W and kVA"),
        (PLANT.assign(time=np.arange(ROWS) / 4800), "holds waveforms"),
    ],
)
def test_a_reading_that_would_be_wrong_is_refused(frame, message):
    frame.to_csv("odd.csv", index=False)
    with pytest.raises(BadInput, match=message):
        read("odd.csv")


def test_what_is_assumed_or_left_out_is_said():
    rows = (f"{second},50.01,{second / 10},ok,60.1" for second in range(20))
    Path("t.csv").write_text("\n".join(["t,frequency,angle,state,temperature", *rows]))
    summary = gridbench.replay("t.csv", report=False)
    channels = {channel.name: channel.unit for channel in samples(summary["run"]).group.channels}
    assert channels == {"frequency": "Hz", "voltage": "V", "angle": "", "temperature": ""}
    assert all(words in str(summary["remarks"]) for words in ("--time-unit", "--angle-unit", "not played: state"))
    assert read("t.csv", angle_unit="deg").recordings[0].values[0, 10, 2] == pytest.approx(np.pi / 180)
    Path("one.csv").write_text("t,temperature\n0.0,50.1\n0.5,50.2\n")
    assert read("one.csv").recordings[0].group.channel_names == ["temperature"]
    assert "does not read TDMS" in cli("inspect", "rig.tdms", code=2).stderr


def test_columns_beside_several_frequencies_can_be_learnt_from():
    PLANT.assign(f_pcc=50.0, f_inverter=50.01).to_csv("both.csv", index=False)
    summary = gridbench.replay("both.csv", report=False)
    assert set(summary["streams"]) == {"outlet/f_pcc", "outlet/f_inverter", "recording"}
    assert read("both.csv").having(["V_L1"]).values[0, 0, 0] == 230.125


def test_simulinks_structure_with_time():
    signals = [{"label": name, "values": PLANT[name].to_numpy()} for name in ("V_L1", "kW_total")]
    scipy.io.savemat("scope.mat", {"scope": {"time": np.arange(ROWS) / 20, "signals": signals}, "gain": 3.0})
    (recording,), remarks = read("scope.mat")
    assert (recording.group.rate_hz, recording.values[0, 0].tolist()) == (20, [230.125, 59.5])
    assert "gain" in remarks[0]


def test_binary_comtrade_is_checked_for_its_size_and_waveforms_are_named():
    def record(rate_hz, samples):
        lines = ["S,D,1999", "2,1A,1D", "1,IA,A,,A,0.5,0,0,-32767,32767,400,1,S", "1,TRIP,,,0", "50", "1"]
        stamp = "14/03/2025,09:00:00.000000"
        Path("R.CFG").write_text("\n".join([*lines, f"{rate_hz},{ROWS}", stamp, stamp, "BINARY", "1"]))
        Path("R.DAT").write_bytes(b"".join(struct.pack("<IIhH", n + 1, 0, n, n > 20) for n in range(samples)))
        return "R.CFG"

    assert read(record(50, ROWS)).recordings[0].values[0, -1].tolist() == [39 * 0.5 * 400, 1]
    with pytest.raises(BadInput, match="has 30 whole samples, and its configuration says 40"):
        read(record(50, 30))
    shown = cli_json("inspect", record(800, ROWS))
    assert shown["waveforms"]
    assert "holds waveforms" in shown["recording"]
    assert shown["channels"]["IA"]["unit"] == "A"


@pytest.mark.parametrize("kind", ["modbus", "mqtt", "pmu", "fdr"])
def test_every_emulator_plays_any_channels(play, kind):
    PLANT.rename(columns={"V_L1": "L1.V (V)"}).to_csv("plant.csv", index=False)
    bench = {"sources": {"s": {"kind": kind, "emulate": {"recording": "plant.csv"}}}}
    block = samples(play(bench=bench, duration=ROWS)["run"])
    assert block.clean[:, -2:] == pytest.approx(PLANT[["V_L1", "kW_total"]].to_numpy(), abs=1e-4)
    assert block.truth.tolist() == PLANT.label.tolist()
    assert block.group.channels[-2].unit == "V"


def test_mbpoll_reads_a_file():
    PLANT.assign(V_L1=231.5).to_csv("plant.csv", index=False)
    command = [*GRIDBENCH, "emulate", "modbus", "--recording", "plant.csv", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as emulator:
        try:
            port = json.loads(emulator.stdout.readline())["url"].rpartition(":")[2]
            until(lambda: mbpoll(port, "-t", "3:int", "-r", 0, "127.0.0.1") != [0])
            assert mbpoll(port, "-t", "3:float", "-r", 10, "127.0.0.1") == [231.5]
        finally:
            emulator.terminate()
