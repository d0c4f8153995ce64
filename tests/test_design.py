"""What docs/architecture.md promises of the package as a whole."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, same, write_yaml

import gridbench
from gridbench.ingest.files.options import ReadOptions
from gridbench.links.registry import SOURCES
from gridbench.models import files
from gridbench.models.data.recorded import as_dataset
from gridbench.models.detectors.own.trial import LEVELS, SCATTERS
from gridbench.sim.plants.registry import PLANTS
from gridbench.store.recordings import read_labelled

PACKAGE = ROOT / "gridbench"
TEXTS = {
    str(path.relative_to(PACKAGE)): path.read_text()
    for path in PACKAGE.rglob("*")
    if path.suffix in (".py", ".js", ".html", ".css", ".yaml", ".json", ".svg")
}
BUILT_IN = ("bench/files/built_in/", "bench/files/starter/", "models/built_in/", "recipes/", "studies/")


def lines_with(pattern, *outside):
    lines = ((name, line) for name, text in TEXTS.items() if not name.startswith(outside) for line in text.splitlines())
    return [name for name, line in lines if re.search(pattern, line)]


@pytest.mark.parametrize("plant", PLANTS)
def test_only_a_plant_knows_its_name(plant):
    assert lines_with(f"(?i){plant}", f"sim/plants/{plant}/", *BUILT_IN) == ["sim/plants/registry.py"]


@pytest.mark.parametrize("kind", SOURCES)
def test_only_a_link_knows_its_kind(kind):
    its_own = (f"links/{kind}", f"ingest/sources/{kind}", f"ingest/clients/{kind}", f"sim/servers/{kind}")
    its_own += ("cli/commands/emulating_points.py",)  # it names its commands without loading any link
    also_sent_by_mqtt = ("ingest/sources/mqtt.py",) if kind == "fdr" else ()
    name_the_language = (
        ("bench/running/plan.py", "bench/files/plants.py", "audit/saving.py") if kind == "python" else ()
    )
    others = (*also_sent_by_mqtt, *name_the_language, *BUILT_IN)
    assert set(lines_with(f"[\"']{kind}[\"']", *its_own, *others)) == {"links/registry.py"}


def test_no_two_classes_share_a_name():
    names = [name for text in TEXTS.values() for name in re.findall(r"(?m)^class (\w+)[(:]", text)]
    assert [name for name in set(names) if names.count(name) > 1] == []


def test_only_the_store_knows_the_older_formats():
    assert lines_with(r"(?i)format [12]\b|manifest\.format", "store/upgrades.py") == []


def test_only_its_own_file_and_the_registry_know_a_plain_attack():
    assert set(lines_with(r"[\"']spike[\"']|\bSpike\b", *BUILT_IN)) == {
        "attack_injector/attacks/registry.py",
        "attack_injector/attacks/signals.py",
    }


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *(line for name in extras.keys() - {"dev"} for line in extras[name])]
    declared = {word for line in wanted for word in re.findall(r"[a-z][a-z0-9-]+", line)}
    nodes = [node for name, text in TEXTS.items() if name.endswith(".py") for node in ast.walk(ast.parse(text))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    libraries = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"gridbench"}
    provided = packages_distributions()
    assert not [name for name in libraries if provided[name][0].lower().replace("_", "-") not in declared]


@pytest.mark.parametrize(("rate_hz", "window"), [(10, 8), (4, 3)])
def test_a_training_window_equals_the_live_one(rate_hz, window):
    """On a recording with jitter, lost rows and empty cells, and also for a detector that is slower than it."""
    rng = np.random.default_rng(0)
    times_s = (np.arange(600) / 10 + rng.uniform(0, 0.02, 600))[rng.random(600) > 0.1]
    cells = np.where(rng.random(len(times_s)) < 0.05, "", rng.normal(60, 0.1, len(times_s)).round(4))
    rows = (
        f"{at_s:.3f},{cell},{('normal', 'dip')[at_s % 10 > 5]}"
        for at_s, cell in zip(times_s.tolist(), cells, strict=True)
    )
    Path("trace.csv").write_text("\n".join(["t,frequency,label", *rows]))
    Path("spy.py").write_text(
        "import numpy as np\ndef predict(windows):\n"
        "    with open('windows.bin', 'ab') as file: windows.tofile(file)\n"
        "    return np.zeros(len(windows), int)\n"
    )
    card = {"callable": "spy:predict", "channels": {"frequency": "Hz"}, "classes": ["normal", "dip"]}
    model = str(write_yaml(Path("spy.yaml"), card | {"window": window, "rate_hz": rate_hz}))
    run = gridbench.replay("trace.csv", detectors=[model], reading={"rate_hz": 10}, report=False)["run"]
    live = np.fromfile("windows.bin").reshape(-1, window, 1)[len(LEVELS) * len(SCATTERS) :]  # after its trial
    assert len(live) > 45 * rate_hz
    assert np.isnan(live).any()
    for recorded in ("trace.csv", run):
        parts = read_labelled([Path(recorded)], None, ReadOptions(rate_hz=10))
        assert same(as_dataset(parts, files.load(model).card).examples.windows(), live)


def in_a_new_process(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize("live", [False, True])
def test_no_run_with_a_built_in_model_loads_torch(live):
    grid = {"kind": "modbus", "emulate": {}}
    sources = {"grid": grid, "meters": grid | {"emulate": {"plant": "ieee14"}}, "wall": {"kind": "fdr", "emulate": {}}}
    homes = {"ninebus": "grid", "ieee14": "meters", "paper": "grid", "load": "wall", "disturbance": "wall"}
    detectors = {name: {"model": name, "source": homes[name.partition("-")[0]]} for name in files.built_in_names()}
    detectors["ninebus-hardened"]["certify"] = {"losses": 1, "change": 0.01}
    aimed = {"at": 2, "for": 0.2, "against": "ninebus-plain", "budget": 1}
    code = f"""
import sys, gridbench
for attacks in (["query", "silence"], ["gradient", "iterated"]):
    drill = {{"duration": 2.5, "timeline": [{aimed} | {{"attack": attack}} for attack in attacks]}}
    gridbench.run_drill(drill, bench={{"sources": {sources}, "detectors": {detectors}}}, live={live})
    print("torch" in sys.modules)
"""
    assert in_a_new_process(code) == ["False", "False"]


def test_the_callers_torch_threads_stay_as_they_are():
    code = """
import torch, gridbench
torch.set_num_threads(2)
step = {"attack": "gradient", "against": "plain", "budget": 0.1}
gridbench.run_drill({"bench": "ninebus", "duration": 2, "timeline": [step]}, report=False)
print(torch.get_num_threads())
"""
    assert in_a_new_process(code) == ["2"]
