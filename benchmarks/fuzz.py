"""Fuzzes both ends of one protocol, and its reader of captures. tests/conversations.py has the rules.

python benchmarks/fuzz.py iec104|dnp3|goose [CPU_SECONDS [FIRST_SEED]]
"""

import contextlib
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from conversations import check_conversation, check_flood
from damage import MAPS
from support import write_yaml

HANGS_AFTER_S = 20  # of CPU time
FLOOD_EVERY, FLOOD_FRAMES = 100, 2000


def hang(*_):
    raise TimeoutError("it hangs")


def fuzz(kind, seconds, seed):
    """Return what was tried, and for each place that failed its first seed and traceback."""
    tried, found = Counter(), {}
    map_path = write_yaml(Path("map.yaml"), MAPS[kind])
    signal.signal(signal.SIGVTALRM, hang)
    until_s = time.process_time() + seconds
    while time.process_time() < until_s:
        signal.setitimer(signal.ITIMER_VIRTUAL, HANGS_AFTER_S)
        try:
            tried += check_conversation(kind, seed, map_path)
            if seed % FLOOD_EVERY == 0:
                tried += check_flood(kind, seed, FLOOD_FRAMES)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            found.setdefault((place.filename, place.lineno), (seed, traceback.format_exc(limit=-4)))
            tried["failures"] += 1
        seed += 1
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return tried, list(found.values()), seed


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 4 or sys.argv[1] not in MAPS:
        sys.exit(__doc__)
    seconds, first_seed = (*map(int, sys.argv[2:]), *(600, 0)[len(sys.argv) - 2 :])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tried, found, next_seed = fuzz(sys.argv[1], seconds, first_seed)
    print(f"{sys.argv[1]}: {seconds} CPU seconds, seeds {first_seed:,} to {next_seed - 1:,}")
    for what, count in sorted(tried.items()):
        print(f"{count:>12,}  {what}")
    for seed, trace in found:
        print(f"\nSeed {seed}:\n{trace}")
    print(f"Faults found: {len(found)}")
    sys.exit(bool(found))
