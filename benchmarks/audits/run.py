"""The audit of eight unlike detectors, beside a brute-force sweep and the masked PGD of ART.

python benchmarks/audits/run.py [NAME...] [--keep DIR]

It needs the extra `bench`, and exits with 1 if a size misses its bound. The folder of `--keep` holds the models and
the oracles' results for the next run, so empty it after changing an oracle or a detector.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import zoo
from comparison import Comparison, pairs_of, report
from episodes import Cell, Searched, Sizes, read_searched
from pgd import pgd
from sweep import sweep

from benchmarks.speed.processes import command  # noqa: TID251 (the ban is for tests)

Oracle = Callable[[zoo.Member, Searched], Sizes]


def compare(name: str, folder: Path) -> Comparison:
    member, bench = zoo.make(name, folder)
    out = folder / "audit"
    shutil.rmtree(out, ignore_errors=True)
    audit = command("audit", bench, "--out", out, "--episodes")
    audited = audit.result["detectors"][name]
    wrong, always_normal = (audited["clean"][key] for key in ("misclassification", "misclassification_always_normal"))
    print(f"{name}: {wrong:.1%} wrong with no attack, and always normal is {always_normal:.1%} wrong", flush=True)

    searched = read_searched(out / "episodes" / f"{name}.npz")
    pairs, oracles_cpu_s = [], 0.0
    for oracle in [sweep] if member.module is None else [sweep, pgd]:
        sizes, cpu_s = kept_answer(oracle, member, searched, folder)
        pairs += pairs_of(audited, sizes)
        oracles_cpu_s += cpu_s
    return Comparison(name, pairs, audit.cpu_s, oracles_cpu_s)


def kept_answer(oracle: Oracle, member: zoo.Member, searched: Searched, folder: Path) -> tuple[Sizes, float]:
    """Return an oracle's sizes, and the CPU seconds that they took when they were first found for these episodes."""
    file = folder / f"{oracle.__name__}-{searched.digest[:16]}.json"
    if not file.exists():
        began_s = time.process_time()
        sizes = oracle(member, searched)
        file.write_text(json.dumps({"sizes": list(sizes.items()), "cpu_s": time.process_time() - began_s}))
    kept = json.loads(file.read_text())
    return {Cell(*cell): size for cell, size in kept["sizes"]}, kept["cpu_s"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(zoo.MAKERS), help=", ".join(zoo.MAKERS))
    parser.add_argument("--keep", metavar="DIR", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    if unknown := set(options.names) - set(zoo.MAKERS):
        parser.error(f"there is no detector {unknown.pop()}; choose from {', '.join(zoo.MAKERS)}")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        comparisons = [compare(name, folder / name) for name in options.names]
    return report(comparisons)


if __name__ == "__main__":
    raise SystemExit(main())
