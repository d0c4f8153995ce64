"""When `disturbance` alarms on public recordings.

python benchmarks/disturbances.py FOLDER_OF_FREQUENCY_RECORDINGS
"""

import sys
import tempfile
from pathlib import Path

from gridbench import replay
from gridbench.store.reader import StoredRun


def alarms_s(path, out):
    """The start of each alarm on the first sensor, in seconds from the start of the file."""
    reading = {"rate_hz": 10, "columns": "source0*"} if path.name.startswith("multi_sensor") else {}
    summary = replay(path, detectors=["disturbance"], reading=reading, out=out, report=False)
    run = StoredRun(Path(summary["run"]))
    first = next(iter(summary["streams"]))
    notes = [note for note in run.notes(["alarm"]) if note.subject == first]
    return [round((note.time_ns - run.manifest["origin_ns"]) / 1e9, 2) for note in notes]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(Path(sys.argv[1]).rglob("*.csv*")):
            if "angles" not in path.name and "millihertz" not in path.name:
                found = alarms_s(path, Path(scratch, path.name))
                print(path.name, len(found), found[:30], flush=True)
