"""What `harden` gains for four models, how long it takes, and what a drill on another seed then finds.

python benchmarks/hardening.py [plain] [trees] [cnn] [recorded]
"""

import contextlib
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import safetensors.torch
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

import gridbench
from gridbench.bench.files.for_models import source_to_learn
from gridbench.core.settings import write_yaml
from gridbench.models import files
from gridbench.models.data.recorded import as_dataset, new_card, of_simulated_runs
from gridbench.sim.plants.ninebus.scenarios import ninebus_runs
from tests.guards import assert_proof_holds
from tests.measures import UNSEEN_SEED
from tests.support import GRID, ROOT

NINEBUS = {"sources": {"grid": GRID}}
GRIDS = ROOT / "examples/grids"
TOWN = {
    "plants": {"town": {"case": str(GRIDS / "town.raw"), "dynamics": str(GRIDS / "town.dyr")}},
    "sources": {"grid": {"kind": "modbus", "emulate": {"plant": "town"}}},
}
RANDOM = [{"event": "random"}]
CNN = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros({channels}, 1))
        self.register_buffer("scale", torch.ones({channels}, 1))
        self.layers = nn.Sequential(
            nn.Conv1d({channels}, 32, 3), nn.ReLU(), nn.Conv1d(32, 32, 3), nn.ReLU(),
            nn.Flatten(), nn.Linear(32, {classes}),
        )

    def forward(self, windows):
        return self.layers(((windows - self.centre) / self.scale).nan_to_num().clamp(-20, 20))
"""


def cpu_s():
    """Of this process, and of the children that hold models."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (own, *own.children(recursive=True)))


def measure(name, model, bench, data=()):
    write_yaml(Path("bench.yaml"), bench)
    began_s, began_cpu_s = time.monotonic(), cpu_s()
    result = gridbench.harden(model, bench="bench.yaml", data=data, out=name)
    print(f"{name}: {time.monotonic() - began_s:.0f} s, {cpu_s() - began_cpu_s:.0f} CPU s", result, flush=True)
    guarded = bench | {"detectors": {"net": {"model": name, "source": "grid", "guard": {"liars": 1}}}}
    drill = {"duration": "20min", "seed": UNSEEN_SEED, "timeline": RANDOM}
    summary = gridbench.run_drill(drill, bench=guarded, report=False)
    figures = ("misclassification", "misclassification_always_normal", "proved_right")
    print("  in a drill:", *(f"{figure} {summary['detectors']['net'][figure]:.2%}" for figure in figures))
    windows = gridbench.read_windows(summary["run"], like=name).windows[::60]
    tried, bare = assert_proof_holds(files.load(name), windows, 1, np.random.default_rng(0), each=10)
    print(f"  none of {tried} lies changed a certified verdict; {bare} beat it without its guard", flush=True)


def plain():
    measure("plain", "ninebus-plain", NINEBUS)


def trees():
    runs = ninebus_runs(np.random.default_rng(0), 200, 60, scattered=True)
    examples = of_simulated_runs(runs, files.load("ninebus-plain").card).examples.subset(slice(None, None, 4))
    fitted = HistGradientBoostingClassifier(random_state=0)
    joblib.dump(fitted.fit(examples.windows().reshape(len(examples), -1), examples.labels), "trees.joblib")
    write_yaml(Path("trees.yaml"), {"sklearn": "trees.joblib", "like": "ninebus-plain"})
    measure("trees", "trees.yaml", NINEBUS)


def cnn():
    source = source_to_learn(str(write_yaml(Path("bench.yaml"), TOWN)), None)
    parts = [[run] for run in source.labelled_runs(np.random.default_rng(0), 200, 60).each_stream()]
    card = new_card(parts, "cnn", [], 0.5)
    Path("cnn.py").write_text(CNN.format(channels=len(card.channels), classes=len(card.classes)))
    spec = importlib.util.spec_from_file_location("cnn", "cnn.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    torch.manual_seed(0)
    safetensors.torch.save_file(fitted_cnn(module.Net(), as_dataset(parts, card).examples), "cnn.safetensors")
    inputs = card.model_dump(mode="json", include={"channels", "window", "rate_hz", "classes"})
    write_yaml(Path("cnn.yaml"), {"torch": "cnn:Net", "weights": "cnn.safetensors", "channels_first": True} | inputs)
    measure("cnn", "cnn.yaml", TOWN)


def fitted_cnn(net, examples):
    windows, labels = torch.from_numpy(examples.windows()).float().mT, torch.from_numpy(examples.labels)
    calm = windows[labels == 0, :, -1].nan_to_num()
    net.centre[:, 0], net.scale[:, 0] = calm.mean(0), 3 * calm.std(0)
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=2000)
    for rows in torch.randint(len(labels), (2000, 256)):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(windows[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return net.state_dict()


def recorded():
    drill = {"duration": "30min", "timeline": RANDOM}
    runs = [gridbench.run_drill(drill, bench=NINEBUS, seed=seed, report=False)["run"] for seed in range(4)]
    measure("recorded", "ninebus-plain", NINEBUS, runs)


if __name__ == "__main__":
    PARTS = {"plain": plain, "trees": trees, "cnn": cnn, "recorded": recorded}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
