import pytest
from support import cli_json

import gridbench


def test_inspect_gives_each_channels_figures_over_all_the_pmus_of_a_source():
    bench = {"sources": {"pmus": {"kind": "pmu", "emulate": {"plant": "kundur"}}}}
    gridbench.run_drill({"duration": 1}, bench=bench, out="run", report=False)
    volts = gridbench.read_run("run").query("channel == 'voltage'")
    assert volts.stream.nunique() == 11
    shown = cli_json("inspect", "run")["channels"]["pmus.voltage"]
    assert [shown["min"], shown["mean"], shown["max"]] == pytest.approx(
        volts.clean.agg(["min", "mean", "max"]).tolist()
    )
