"""The time that an audit takes, beside an earlier commit's and on a large grid."""

import compileall
import contextlib
import subprocess
import tempfile
from pathlib import Path

from timing import timed

from benchmarks.against_release import ROOT  # noqa: TID251 (the ban is for tests)
from gridbench.core.settings import write_yaml

EARLIER = "f7b5f53"
SOURCES_39 = {"grid": {"kind": "modbus", "emulate": {"plant": "ieee39"}}}


def speed(model39: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        archive = subprocess.check_output(["git", "archive", "--prefix=earlier/", EARLIER, "gridbench"], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, check=True)
        earlier, now = ninebus_cpu_s(EARLIER, Path(scratch, "earlier")), ninebus_cpu_s("now", ROOT)
        print(f"That is {now / earlier:.0%} of the CPU time.", flush=True)
        guarded_39(model39)


def ninebus_cpu_s(name: str, tree: Path) -> float:
    compileall.compile_dir(tree / "gridbench", quiet=1)  # so that Python and Numba have compiled what they keep
    timed(tree, "drill", write_yaml(Path("warm-up.yaml"), {"bench": "ninebus", "duration": 400}))
    audit = timed(tree, "audit", "ninebus")
    print(f"audit ninebus, {name}: {audit.cpu_s:.0f} CPU s, {audit.wall_s:.0f} s of wall time", flush=True)
    return audit.cpu_s


def guarded_39(model: Path | None) -> None:
    if model is None:
        plant = write_yaml(Path("plant.yaml"), {"sources": SOURCES_39})
        model = timed(ROOT, "train", "--bench", plant, "--out", "model39").result["model"]
    net = {"model": str(model), "source": "grid", "guard": {"liars": 1}}
    audit = timed(ROOT, "audit", write_yaml(Path("guarded.yaml"), {"sources": SOURCES_39, "detectors": {"net": net}}))
    print(f"A guarded net on ieee39, with all threats: {audit.wall_s:.0f} s of wall time", flush=True)
