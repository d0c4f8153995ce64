"""When `disturbance` alarms on public recordings.

python benchmarks/disturbances.py FOLDER_OF_FREQUENCY_RECORDINGS
"""

import sys
import tempfile
from pathlib import Path

from tests.measures import alarms_s

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(Path(sys.argv[1]).rglob("*.csv*")):
            if "angles" not in path.name and "millihertz" not in path.name:
                found = alarms_s(path, Path(scratch, path.name))
                print(path.name, len(found), found[:30], flush=True)
