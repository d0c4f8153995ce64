"""Each bad file must be read or refused within 5 s and 1 GB."""

import contextlib
import subprocess
import sys
import tempfile
import time

from tests.bad_files import MAKERS
from tests.support import GRIDBENCH

# The command is started by a small process of its own, because a child's peak memory begins at its parent's.
MEASURE = """
import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
print(done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024, "Traceback" in done.stderr)
"""

if __name__ == "__main__":
    within_limits = True
    for name, make in MAKERS.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            command, _ = make()
            began_s = time.monotonic()
            code, memory_mb, crashed = subprocess.check_output(
                [sys.executable, "-c", MEASURE, *GRIDBENCH, *command]
            ).split()
        took_s = time.monotonic() - began_s
        within_limits &= took_s <= 5 and int(memory_mb) <= 1000 and crashed == b"False"
        print(f"{name:42}{'refused' if int(code) else 'read':8}{took_s:5.1f} s{int(memory_mb):6} MB", flush=True)
    sys.exit(not within_limits)
