import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from bad_files import MAKERS
from support import GRID, LiveBench, cli, cli_json, samples, until, write_yaml

import gridbench
from gridbench.core.errors import BadInput
from gridbench.ingest.clients.mqtt_client import Login, Publisher

ESCAPE = "\x1b]0;owned\x07\x1b[2J"


@pytest.mark.parametrize("name", MAKERS)
def test_a_small_file_that_stands_for_far_more_is_read_or_refused(name):
    command, cause = MAKERS[name]()
    assert (cause or "") in cli(*command, code=2 if cause else 0).stderr


def test_a_huge_reading_in_a_file_is_missing_and_flagged():
    rows = [f"{n / 10},60,{(120, '1e308', '-1e308')[n % 3 * (n < 3)]}" for n in range(30)]
    Path("trace.csv").write_text("\n".join(["t,frequency,voltage", *rows]))
    done = cli("replay", "trace.csv", "--out", "run", "--json")
    assert json.loads(done.stdout)["streams"]["outlet"]["flagged"] == {"implausible": 2}
    assert "Warning" not in done.stderr
    assert np.isnan(samples("run").clean[1:3, 1]).all()
    assert Path("run/report.html").exists()
    assert cli_json("inspect", "trace.csv")["channels"]["voltage"]["max"] == 120


def test_a_reading_that_its_scale_makes_infinite_is_missing_and_flagged(broker):
    mapping = {"channels": {"power": {"path": "kw", "scale": 1000}}}
    source = {"kind": "mqtt", "url": broker.url, "payload": "json", "mapping": mapping}
    with LiveBench({"sources": {"dev": source}}, "run") as bench:
        publisher = Publisher(broker.url, Login())
        until(lambda: bench.came_up("dev") and publisher.up.is_set())
        publisher.publish("fdr/a", b'{"kw": 1e308}')
        until(lambda: bench.received("dev/a"))
        publisher.close()
    assert np.isnan(samples("run").clean).all()
    assert samples("run").flag.tolist() == ["implausible"]


def test_a_files_escapes_do_not_reach_the_terminal():
    Path("trace.csv").write_text(f"t,frequency,v{ESCAPE},note\n0,50,1,a{ESCAPE}\n1,50,1,b\n2,50,1,b\n")
    shown, refused = cli("inspect", "trace.csv"), cli("inspect", f"gone{ESCAPE}.csv", code=2)
    assert "owned" in shown.stdout
    assert "owned" in refused.stderr
    assert not {"\x1b", "\x07"} & set(shown.stdout + refused.stderr)


def test_an_escape_in_a_drills_name_leaves_the_junit_file_readable():
    drill = write_yaml(Path(f"a{ESCAPE}.yaml"), {"bench": "ninebus", "duration": 1})
    cli("drill", drill, "--junit", "junit.xml")
    assert "owned" in ElementTree.parse("junit.xml").find("testsuite").get("name")


@pytest.mark.parametrize(
    "source",
    [
        {"kind": "mqtt", "url": "mqtt://127.0.0.1:1?password=hush"},
        {"kind": "mqtt", "url": "ws://127.0.0.1:1?password=hush"},
        {"kind": "fdr", "url": "socket://127.0.0.1:1?password=hush"},
        {"kind": "fdr", "url": "listen://127.0.0.1:1#hush"},
        {"kind": "pmu", "url": "tcp://127.0.0.1:1/?token=hush"},
        {"kind": "modbus", "map": "ninebus", "url": "tcp://127.0.0.1:1?password=hush"},
    ],
)
def test_a_secret_in_a_urls_query_is_refused_and_not_repeated(source):
    with pytest.raises(BadInput, match="secrets come from the environment") as refusal:
        gridbench.run_drill(None, bench={"sources": {"dev": source}}, live=True, duration_s=1)
    assert "hush" not in str(refusal.value)
    assert not Path("runs").exists()


def test_a_no_break_space_in_a_name_is_a_space(play):
    bench = {
        "sources": {"my\u00a0grid": GRID},
        "detectors": {"my net": {"model": "ninebus-plain", "source": "my grid"}},
    }
    step = {"name": "first\u00a0try\u00a0", "attack": "drop", "target": "my\u202fgrid.p1"}
    expect = [
        {"detector": "my\u00a0net", "metric": "touched", "min": 1, "phase": name}
        for name in ("first try", step["name"])
    ]
    summary = play(step, bench=bench, duration=2, expect=expect)
    assert summary["passed"]
    assert summary["steps"][0]["name"] == "first try"


def test_a_repeated_text_is_not_copied_for_each_row():
    MAKERS["a repeated string of 10 kB in Parquet"]()
    program = (
        "import pathlib, pyarrow\n"
        "from gridbench.ingest.files import options, table_reader\n"
        "table = table_reader.read_table(pathlib.Path('text.parquet'), options.ReadOptions())\n"
        "print(sum(map(len, table.texts['note'])), pyarrow.default_memory_pool().max_memory())"
    )
    written_bytes, copied_bytes = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert copied_bytes < written_bytes / 10
