"""Memory and time against a run's length: the 9-bus bench for 1 and 10 virtual hours, exported and reported."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

DRILL = """
from gridbench.bench.api import run_drill
timeline = [
    {{"at": 5, "for": 2, "every": 30, "repeat": 120 * {hours}, "event": "corridor_fault", "corridor": "1-2"}},
    {{"at": 20, "for": 20, "every": 60, "repeat": 60 * {hours}, "attack": "noise", "target": "grid.*", "scale": 0.05}},
]
run_drill({{"duration": "{hours}h", "timeline": timeline}}, bench="ninebus", out="{run}", report=False)
"""


def measure(name, *arguments):
    began_s = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{name:14}{time.monotonic() - began_s:7.1f} s{usage.ru_maxrss // 1024:6} MB", flush=True)


def open_report(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began_s = time.monotonic()
        page.goto(path.as_uri())
        page.wait_for_selector("#sensors .drawing svg")
        page.screenshot()  # so that it has been painted
        print(f"Its page of {path.stat().st_size / 1e6:.1f} MB opens in {time.monotonic() - began_s:.1f} s", flush=True)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for hours in sys.argv[1:] or (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            run = f"{folder}/run"
            measure(f"{hours} h drill", "-c", DRILL.format(hours=hours, run=run))
            measure(f"{hours} h export", "-m", "gridbench", "export", run, "--to", f"{folder}/samples.parquet")
            measure(f"{hours} h report", "-m", "gridbench", "report", run)
            open_report(Path(run, "report.html"))
