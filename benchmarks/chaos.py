"""A bench under many random faults, judged by what its senders counted.

tests/chaos.py and tests/chaos_substations.py have the faults and the rules.

python benchmarks/chaos.py [FAULTS [SEED]]
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos_substations import SubstationChaos
from tests.support import influxd_with_login

if __name__ == "__main__":
    faults, seed = (*map(int, sys.argv[1:]), *(210, 1)[len(sys.argv) - 1 :])
    began_s = time.monotonic()
    print(f"{faults} faults take about {faults / 18:.0f} minutes.", flush=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), influxd_with_login(Path(folder)) as influx:
        outcome = SubstationChaos(influx, seed).play(faults)
    print(f"{outcome.faults.total()} faults in {time.monotonic() - began_s:.0f} s: {dict(outcome.faults)}")
    print(f"{outcome.runs} runs; each sensor sent {outcome.sent:,} frames")
    for source, fates in outcome.fates.items():
        print(f"{source}: {dict(+fates)}")
    print(f"Actions: {dict(sorted(outcome.actions.items()))}")
    print(f"The oldest reading that acted was sent {outcome.oldest_acted_on_s:.2f} s before its message came.")
    print(*outcome.wrong[:50] or ["Every frame and every action is accounted for."], sep="\n")
    sys.exit(bool(outcome.wrong))
