"""Our exact attack against the paper's, on every abnormal row of the MSU/ORNL test set.

python benchmarks/deletion.py binary_data1_52_features.csv.gz
"""

import sys
from pathlib import Path

from tests.measures import both_deletion_attacks

if __name__ == "__main__":
    for most, rows, broken, agreed, ours_s, papers_s in both_deletion_attacks(Path(sys.argv[1])):
        print(
            f"K={most}: {broken} of {rows} broken, {agreed} agreed; "
            f"{ours_s:.3f} s against {papers_s:.1f} s, {papers_s / ours_s:.0f} times"
        )
