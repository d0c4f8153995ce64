import os

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(name, "1")

import gc  # noqa: E402
import itertools  # noqa: E402
import signal  # noqa: E402

import pytest  # noqa: E402
from hypothesis import HealthCheck, settings  # noqa: E402
from support import influxd_with_login, mosquitto, program  # noqa: E402

from gridbench.bench.api import run_drill  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Under nohup, each child would inherit an ignored hang-up. A handler ignores it for this process alone.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # outside of a test's own filters, which may make a warning an error
def pytest_runtest_protocol():
    # Or each full collection would walk all that earlier tests have loaded, and stall a live bench for a second.
    gc.collect()
    gc.freeze()
    return (yield)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def play(tmp_path):
    """Play a timeline in virtual time."""
    numbers = itertools.count()

    def play(*timeline, bench="ninebus", duration=10, **settings):
        drill = {"duration": duration, "timeline": list(timeline), **settings}
        return run_drill(drill, bench=bench, out=tmp_path / f"run{next(numbers)}", report=False)

    return play


@pytest.fixture
def broker(tmp_path):
    with mosquitto(tmp_path) as server:
        yield server


@pytest.fixture
def influx(tmp_path, monkeypatch):
    """A real InfluxDB with authentication on, and its login in the environment."""
    with influxd_with_login(tmp_path, monkeypatch.setenv) as server:
        yield server


@pytest.fixture
def page():
    """A page in headless Chromium. It fails the test if a script fails, or if anything is asked of another host."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        page, problems = browser.new_page(viewport={"width": 1440, "height": 900}), []
        local = ("file:", "data:", "blob:", "http://127.0.0.1:")
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
        yield page
        browser.close()
    assert not problems


@pytest.fixture
def firefox(tmp_path):
    """Headless Firefox, for pages in files. Its driver turns off updates and telemetry, and it can look up no host."""
    from marionette_driver.marionette import Marionette

    prefs = {"network.dns.disabled": True, "network.trr.mode": 5, "dom.ipc.processPrelaunch.enabled": False}
    options = {"prefs": prefs, "workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log")}
    browser = Marionette(app="fxdesktop", bin=program("firefox-esr"), port=0, headless=True, **options)
    try:
        browser.start_session()
        yield browser
    finally:
        browser.instance.close(clean=True)
        browser.cleanup()
