"""Training, beside a plain torch loop with as many steps on a net of the same size."""

from functools import partial
from pathlib import Path

from gridbench.cli.commands.training import QUICK_EFFORT

from . import calls, peers
from .inputs import new_name, recording, yaml_file
from .processes import call, command
from .rows import Row, Times
from .starting import import_s

LOOP = "A plain torch loop"
HIDDEN, WINDOW_SAMPLES, GOOD_ENOUGH = (64, 64), 20, 0.9


def loop_s(rows: int, hidden: tuple[int, ...], steps: float, nets: int = 1) -> float:
    peer = call(peers.torch_loop, recording(rows), WINDOW_SAMPLES, hidden, round(steps), nets)
    assert peer.result > GOOD_ENOUGH
    return peer.cpu_s


def train(rows: int, epochs: int) -> Times:
    ours = command("train", recording(rows), "--epochs", epochs, "--out", new_name())
    assert Path(ours.result["model"], "weights.safetensors").exists()
    return Times(ours.cpu_s, loop_s(rows, HIDDEN, epochs * rows / peers.BATCH))


def tune(rows: int, epochs: int, trials: int) -> Times:
    """Each trial trains on each half of the rows, and the best is then trained on all."""
    space = yaml_file({"epochs": [epochs], "rate": [0.001 * (number + 1) for number in range(trials)]})
    ours = command("tune", recording(rows), "--method", "grid", "--space", space, "--out", new_name())
    assert len(ours.result["trials"]) == trials
    return Times(ours.cpu_s, loop_s(rows, HIDDEN, epochs * rows / peers.BATCH, trials + 1))


def harden(model: str, effort: float | None) -> Times:
    """gridbench also simulates its data, and attacks and proves its result. With no `effort`, it is the command."""
    from gridbench.hardening.training import NARROW, STEPS  # it loads torch, which the other rows can do without

    folder = new_name()
    if effort is None:
        ours = command("harden", model, "--bench", "ninebus", "--quick", "--out", folder)
    else:
        ours = call(calls.harden, model, effort, folder)
    assert Path(folder, "weights.safetensors").exists()
    return Times(ours.cpu_s, loop_s(3000, (NARROW, NARROW), (effort or QUICK_EFFORT) * STEPS))


def hide_sensors(batches: int, channels: int) -> Times:
    ours, floor = (call(function, batches, channels) for function in (calls.hide_sensors, peers.hide_at_random))
    assert min(ours.result, floor.result) > 0
    return Times(ours.cpu_s, floor.cpu_s)


def study(name: str, library: str) -> Times:
    folder = new_name()
    ours = command("study", name, "--quick", "--out", folder)
    assert any(Path(folder).glob("*.html"))
    return Times(ours.cpu_s, import_s(library))


ROWS = [
    Row("train", "3,000 rows, 20 epochs", LOOP, partial(train, 3000, 20)),
    Row("train", "200,000 rows, 5 epochs", LOOP, partial(train, 200_000, 5)),
    Row("tune", "3,000 rows, 2 trials", LOOP, partial(tune, 3000, 20, 2)),
    Row("tune", "200,000 rows, 4 trials", LOOP, partial(tune, 200_000, 1, 4)),
    Row("harden", "A 9-bus net, `--quick`", LOOP, partial(harden, "ninebus-plain", None)),
    Row("harden()", "A 9-bus net, a fifth of the effort", LOOP, partial(harden, "ninebus-plain", 0.2)),
    Row("SensorHider", "100 batches of 11 sensors", "A random mask in NumPy", partial(hide_sensors, 100, 11)),
    Row("SensorHider", "1,000 batches of 50 sensors", "A random mask in NumPy", partial(hide_sensors, 1000, 50)),
    Row("study", "`radio --quick`", "Importing torch", partial(study, "radio", "torch")),
    Row("study", "`shift --quick`", "Importing torch", partial(study, "shift", "torch")),
]
