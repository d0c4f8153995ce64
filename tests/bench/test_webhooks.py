"""An alarm pages someone, once, and says when it is over."""

import ssl
import subprocess
from pathlib import Path

import pytest
from fakes import Meter
from pages import DEAD, Pager, watching
from support import LiveBench, cli, problems, program, until, write_yaml

import gridbench
from gridbench.bench.doctor import examine
from gridbench.bench.files.bench_file import load_bench
from gridbench.core.errors import BadInput

SECRET = "T0hush"


def wait_for_samples(bench, count=8):
    goal = bench.received("meter") + count
    until(lambda: bench.received("meter") >= goal)


def outcomes(run):
    return gridbench.read_run(run, "events").query("kind == 'action'").outcome.tolist()


def all_stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def test_an_alarm_pages_and_clears_and_neither_a_dead_sensor_nor_a_stop_clears_it(monkeypatch):
    monkeypatch.setenv("PAGER_TOKEN", f"{SECRET}token")
    with Meter({}) as meter, Pager() as pager:
        monkeypatch.setenv("PAGER_URL", f"{pager.url}/{SECRET}?key={SECRET}")
        raised = {"webhook": {"url": f"{pager.url}/{SECRET}", "token_from": "PAGER_TOKEN"}}
        cleared = {"webhook": {"url_from": "PAGER_URL"}, True: "cleared"}
        with LiveBench(watching(meter, raised, cleared), "run", report=True) as bench:
            wait_for_samples(bench)
            meter.registers[0] = 100
            until(lambda: pager.pages)
            for dead in ({0: DEAD, 1: DEAD}, {0: DEAD, 1: 230}):  # with one phase left, the model says `normal`
                meter.registers |= dead
                wait_for_samples(bench)
            assert pager.edges == ["raised"]
            meter.registers[0] = 230
            until(lambda: len(pager.pages) == 2)
            meter.registers[0] = 100
            until(lambda: len(pager.pages) == 3)
    assert pager.edges == ["raised", "cleared", "raised"]
    (path, headers, first), (secret_path, _, second), (_, _, third) = pager.requests
    assert (path, secret_path) == (f"/{SECRET}", f"/{SECRET}?key={SECRET}")
    assert (headers["Authorization"], headers["Content-Type"]) == (f"Bearer {SECRET}token", "application/json")
    assert (first["run"], first["drill"], first["attacked"]) == (bench.run.id, None, False)
    assert second["text"] == "Cleared: low no longer says alarm on meter."
    assert first["since"] == second["since"] != third["since"]
    assert outcomes("run") == ["done"] * 3
    assert SECRET.encode() not in all_stored("run")
    replayed = gridbench.replay("run", report=False)["actions"]
    assert [one["withheld"] for one in replayed.values()] == [2, 1]
    with pytest.raises(BadInput, match="action 1: a run's copy of a bench file lacks the path"):
        load_bench("run/bench.yaml").check_live()


@pytest.mark.parametrize(("status", "outcome"), [(503, "not_sent"), (307, "not_sent"), (None, "unconfirmed")])
def test_a_failed_page_is_tried_again_while_its_alarm_lasts(status, outcome):
    with Meter({}) as meter, Pager(status) as pager:
        bench = watching(meter, {"webhook": {"url": f"{pager.url}/{SECRET}"}})
        meter.registers[0] = 100
        with LiveBench(bench, "run") as live:
            until(lambda: len(pager.pages) == 2)
            wait_for_samples(live)
    assert [path for path, _, _ in pager.requests] == [f"/{SECRET}"] * 2
    assert pager.pages[0]["since"] == pager.pages[1]["since"]
    assert outcomes("run") == [outcome, "done"]
    assert "failed 1 of 2 times" in problems(live.summary)["action"]
    assert SECRET.encode() not in all_stored("run")


def test_https_needs_a_certificate_that_is_trusted(monkeypatch):
    names = ["-subj", "/CN=pager", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem"]
    subprocess.run([program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", *names], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with Meter({}) as meter, Pager(tls=tls) as pager:
        bench = watching(meter, {"webhook": {"url": f"{pager.url}/page"}})
        checked = examine(load_bench(write_yaml(Path("bench.yaml"), bench)), 0.1)["links"]["action 1"]
        assert "its certificate is not trusted" in checked["problems"][0]
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        meter.registers[0] = 100
        with LiveBench(bench, "run"):
            until(lambda: pager.pages)
    assert outcomes("run") == ["done"]


def test_virtual_time_sends_nothing_and_needs_no_secret():
    with Pager() as pager:
        Path("bench.yaml").write_text(f"""
sources: {{grid: {{kind: modbus, emulate: {{plant: ninebus}}}}}}
detectors: {{fault: {{model: ninebus-hardened, source: grid}}}}
actions:
  - {{alarm: fault, webhook: {{url: "{pager.url}/page"}}}}
  - {{alarm: fault, webhook: {{url_from: NOT_SET}}, on: cleared}}
""")
        drill = {"duration": 12, "timeline": [{"at": 3, "event": "bus_fault", "bus": 7}]}
        raised, cleared = gridbench.run_drill(drill, bench="bench.yaml", report=False)["actions"].values()
    assert raised["withheld"] == cleared["withheld"] > 0
    assert 3 <= raised["first_s"] < cleared["first_s"]
    assert pager.requests == []
    assert "action 2: the environment variable NOT_SET is not set" in cli("run", "bench.yaml", code=2).stderr


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ({"webhook": {"url": f"https://pager.example/a?key={SECRET}"}}, "name its variable in `url_from`"),
        ({"webhook": {"url": f"pager.example/{SECRET}"}}, "should look like https://HOST/PATH"),
        ({"webhook": {"url": f"https://pager.example:{SECRET}/"}}, "should look like https://HOST/PATH"),
        ({"webhook": {"url_from": f"https://pager.example/{SECRET}"}}, "and not its value"),
        ({"webhook": f"https://pager.example/{SECRET}"}, "expected settings"),
        ({"webhook": {}}, "give either `url` or `url_from`"),
        ({"webhook": {"url_from": "A"}, True: "clear"}, "did you mean 'cleared'"),
        ({"coil": {"source": "meter", "reset": "when_clear"}, True: "cleared"}, "back at once"),
    ],
)
def test_a_wrong_action_is_refused_without_repeating_its_secret(action, cause):
    with Meter({}) as meter, pytest.raises(BadInput, match=cause) as refusal:
        load_bench(write_yaml(Path("bench.yaml"), watching(meter, action)))
    assert SECRET not in str(refusal.value)
