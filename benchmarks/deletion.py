"""Our exact attack against the paper's, on every abnormal row of the MSU/ORNL test set.

python benchmarks/deletion.py binary_data1_52_features.csv.gz
"""

import sys
import time
from pathlib import Path

from gridbench.models.robustness.deletion import BROKEN, exact
from gridbench.models.training.defences import hiding
from gridbench.studies.deletion import BUDGETS, baseline_net, load_splits
from gridbench.studies.deletion_programs import by_clauses
from gridbench.studies.study import Setup


def compare(path, every=1):
    """For each budget: the rows, how many ours broke, on how many the two agree, and the seconds of each."""
    train, test, _ = load_splits(Setup(quick=False, seed=1, data=path))["random split"].split()
    net = baseline_net(train, seed=1)
    windows = test.examples.windows()[test.examples.labels == 1][::every]
    for most in BUDGETS:
        statuses, seconds = [], []
        for attack in (exact, by_clauses):
            began_s = time.perf_counter()
            statuses.append(attack(net, windows, hiding(net.card, len(windows)), most).status)
            seconds.append(time.perf_counter() - began_s)
        yield most, len(windows), (statuses[0] == BROKEN).sum(), (statuses[0] == statuses[1]).sum(), *seconds


if __name__ == "__main__":
    for most, rows, broken, agreed, ours_s, papers_s in compare(Path(sys.argv[1])):
        print(
            f"K={most}: {broken} of {rows} broken, {agreed} agreed; "
            f"{ours_s:.3f} s against {papers_s:.1f} s, {papers_s / ours_s:.0f} times"
        )
