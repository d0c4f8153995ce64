import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from support import GRIDBENCH, ROOT, LiveBench, cli, cli_json, program, samples, until

from gridbench.core.errors import BadInput
from gridbench.ingest.files.options import ReadOptions
from gridbench.models import files
from gridbench.models.data.recorded import as_dataset, new_card
from gridbench.sim.servers.mqtt_broker import free_port
from gridbench.store.recordings import read_labelled

OUTLETS = {"sources": {"a": {"kind": "fdr", "emulate": {}}, "b": {"kind": "fdr", "emulate": {}}}}


def test_the_tutorial():
    text = (ROOT / "docs/tutorial.md").read_text().replace("4001", str(free_port())).replace("5021", str(free_port()))
    results = {}
    with ExitStack() as stack:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if language == "yaml":
                Path(block.split()[1]).write_text(block)
                continue
            for _, *words in map(shlex.split, block.splitlines()):
                if words[-1] == "&":
                    emulator = stack.enter_context(subprocess.Popen([*GRIDBENCH, *words[:-1]], stdout=subprocess.PIPE))
                    stack.callback(emulator.terminate)
                    emulator.stdout.readline()
                else:
                    results[words[0]] = cli_json(*words)
    held_out = results["train"]["training"]["held_out"]
    assert held_out["misclassification"] < 0.15 < held_out["misclassification_always_normal"]
    assert results["run"]["detectors"]["compressor"]["detected"] >= 1
    assert results["drill"]["passed"]
    assert len(results["drill"]["expectations"]) == 2


def spells(source):
    truth = samples("runs/live", source).truth
    return truth[np.r_[True, truth[1:] != truth[:-1]]].tolist()


def test_marks_label_a_live_run():
    assert "no run is live" in cli("mark", "kettle", code=2).stderr
    with LiveBench(OUTLETS, "runs/live") as bench:
        until(lambda: bench.received("a/732"))
        cli("mark", "Kettle", "--source", "a", "--for", "0.3s")
        assert "unknown source" in cli("mark", "kettle", "--source", "c", code=2).stderr
        before = bench.received("a/732")
        until(lambda: bench.received("a/732") > before + 4)
    assert (spells("a"), spells("b")) == (["normal", "kettle", "normal"], ["normal"])
    assert "not a live run" in cli("mark", "kettle", "--run", "runs/live", code=2).stderr


def test_a_topic_labels_a_live_run(broker):
    labels = [{"kind": "mqtt", "url": broker.url, "topic": "lab/state", "label": "pump"}]
    with LiveBench(OUTLETS | {"labels": labels}, "runs/live") as bench:
        until(lambda: bench.came_up("labels 1") and bench.received("b/732"))
        for state in ("ON", "off", "Saw", "Normal"):
            command = [program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(broker.port), "-t", "lab/state"]
            subprocess.run([*command, "-m", state], check=True)
            wanted = bench.received("b/732") + 3
            until(lambda wanted=wanted: bench.received("b/732") > wanted)
    assert spells("b") == ["normal", "pump", "normal", "saw", "normal"]


def test_a_coil_is_switched_only_if_it_is_marked_writable(play):
    with pytest.raises(BadInput, match="writable: true"):
        play(bench=OUTLETS | {"labels": [{"kind": "coil", "url": "tcp://127.0.0.1:1"}]})


@pytest.mark.parametrize("runs", [1, 3])
def test_no_sample_is_both_trained_and_tested_on(play, runs):
    fault = {"at": 1, "for": 1, "repeat": 4, "every": 2, "event": "corridor_fault", "corridor": "1-2"}
    series = read_labelled([Path(play(fault, seed=seed)["run"]) for seed in range(runs)], None, ReadOptions())
    train, test, how = as_dataset(series, new_card(series, "mine", ["p1"], 1)).split()
    assert len(test.examples) > 10
    assert not set(train.examples.windows().ravel()) & set(test.examples.windows().ravel())
    assert how == ("by run, 33% held out" if runs > 1 else "in time, the last 25% held out")


def test_one_wild_reading_does_not_set_a_trained_nets_scale():
    on = np.arange(2000) % 50 < 20
    voltage = 120 - 2.5 * on + np.random.default_rng(0).normal(0, 0.1, len(on))
    voltage[333] = 9999
    rows = (f"{n / 10},60,{volts},{int(running)}" for n, (volts, running) in enumerate(zip(voltage, on, strict=True)))
    Path("trace.csv").write_text("\n".join(["t,frequency,voltage,label", *rows]))
    card = cli_json("train", "trace.csv", "--channel", "voltage", "--window", "0.2s", "--epochs", 50, "--out", "m")
    assert files.load("m").scale == pytest.approx([1.5], abs=0.1)
    assert card["training"]["held_out"]["misclassification"] == 0


def test_a_compressor_is_learnt_from_frequency_alone(play):
    bench = {"sources": {"outlet": {"kind": "fdr", "emulate": {"switching": {}}}}}
    runs = [play(bench=bench, duration=120, seed=seed)["run"] for seed in range(2)]
    held_out = cli_json("train", *runs, "--channel", "frequency", "--epochs", 400, "--out", "m")["training"]["held_out"]
    assert held_out["misclassification"] < 0.02 < 0.1 < held_out["misclassification_always_normal"]
