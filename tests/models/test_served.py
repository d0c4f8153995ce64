"""A model on an inference server."""

import logging
import secrets
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from inference_server import InferenceServer, http_reply, tensor
from support import GRID, LiveBench, cli, cli_json, problems, program, same, until, verdicts, write_yaml

import gridbench
from gridbench.campaigns.campaign import Campaign
from gridbench.core.errors import BadInput, ServiceFailed
from gridbench.core.settings import Document
from gridbench.jobs.workers import Workers
from gridbench.models import files
from gridbench.models.detectors.own.inference_client import InferenceClient
from gridbench.models.detectors.sessions import DetectorFailed

CARD = {"channels": {"p1": "pu", "q2": "pu"}, "window": 3, "rate_hz": 10}
CARD |= {"classes": ["normal", "fault"], "truth": {"*": "fault"}}
WINDOWS = tensor("x", [-1, 3, 2])
FAULT = {"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}
TOKEN = "GRIDBENCH_SERVER_TOKEN"


def chance_of_a_fault(windows):
    return (1 + np.tanh(50 * windows[:, -1, 1] - 5.5)) / 2  # a fault if q2 > 0.11


def windows_with(*q2):
    windows = np.zeros((len(q2), 3, 2))
    windows[:, -1, 1] = q2
    return windows


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(InferenceServer(*arguments, **options))


@pytest.fixture
def server(serve):
    return serve(chance_of_a_fault, WINDOWS)


def card_of(server, card=CARD, /, **settings):
    return str(write_yaml(Path("served.yaml"), {"server": server.url} | card | settings))


def bench_of(model, **entry):
    return {"sources": {"grid": GRID}, "detectors": {"mine": {"model": model, "source": "grid", **entry}}}


def test_it_gives_the_verdicts_of_the_same_model_in_process_under_a_guard(play, serve):
    server = serve(files.load("ninebus-hardened").probabilities, tensor("x", [-1, 10, 11]))
    steps = [FAULT, {"at": 1.5, "for": 1, "attack": "bias", "target": "grid.q2", "offset": 5}]
    models = ["ninebus-hardened", card_of(server, {"like": "ninebus-hardened"})]
    runs = [play(*steps, bench=bench_of(model, guard={"liars": 1}), duration=4)["run"] for model in models]
    own, served = (verdicts(run, "mine") for run in runs)
    assert len(set(own.clean)) > 1
    assert own.certified_liars.any()
    for column in ("clean", "seen", "certified_liars", "suspect"):
        assert same(getattr(own, column), getattr(served, column))


def test_a_query_attack_beats_it_over_one_connection(play, server):
    step = {"at": 3, "for": 1, "attack": "query", "against": "mine", "unit": "channel", "budget": 0.1}
    scores = play(FAULT, step, bench=bench_of(card_of(server)), duration=5)["detectors"]["mine"]
    assert (scores["misclassification_clean"], scores["detected"], scores["failures"]) == (0, 1, 0)
    assert scores["sop"] == pytest.approx(2 / 12)  # only the two windows after its end are left
    assert len(server.connections) == 2  # that of the check, and that of the run


def test_an_audit_finds_its_threshold_and_ends_if_the_server_fails(server):
    bench = write_yaml(Path("bench.yaml"), bench_of(card_of(server)))
    audit = ["audit", bench, "--duration", 40, "--threat", "bias", "--workers", 1]
    findings = cli_json(*audit, "--out", "whole")["detectors"]["mine"]["findings"]
    assert {sensor for one in findings for sensor in one["sensors"]} == {"grid.q2"}
    in_the_search = len(server.inferences) + 30

    def fail_once(path):
        if len(server.inferences) < in_the_search:
            return None
        server.misbehave = lambda path: None
        return http_reply(503)

    server.misbehave = fail_once
    assert server.url in cli(*audit, "--out", "broken", code=3).stderr.replace("\n", "")


def test_a_missing_value_is_null_both_ways_and_infinity_is_not(serve):
    server = serve(chance_of_a_fault, tensor("x", [-1, 3, 2], "FP32"))
    answers = files.load(card_of(server)).predictions(windows_with(0, np.nan, 1e300, -np.inf))
    assert same(answers, [0, np.nan, 1, 0])


@pytest.mark.parametrize(
    ("predict", "inputs", "settings"),
    [
        (
            lambda x: np.where(x[:, 1, -1] > 0.11, "fault", "normal"),
            [tensor("x", [-1, 2, 3])],
            {"channels_first": True},
        ),
        (lambda x: (x[:, -1:] > 0.11).astype(int), [tensor("x", [2, 6])], {"flatten": True}),
        (lambda q2, p1: q2[:, -1] > 0.11, [tensor("Q2", [-1, 3]), tensor("p1", [-1, -1])], {}),
        (lambda x: {"a": x, "b": chance_of_a_fault(x)}, [], {"input_name": "x", "output_name": "b", "batch": 2}),
    ],
)
def test_each_layout_and_kind_of_answer(serve, predict, inputs, settings):
    server = serve(predict, *inputs)
    assert files.load(card_of(server, **settings)).predictions(windows_with(0, 1, 1)).tolist() == [0, 1, 1]
    for feed in server.inferences:
        assert list(feed) == ([one["name"] for one in inputs] or ["x"])
        assert len(next(iter(feed.values()))) <= settings.get("batch", 256)


def at_most_eight(windows):
    if len(windows) > 8:
        raise ValueError("too many")
    return chance_of_a_fault(windows)


@pytest.mark.parametrize(
    ("predict", "inputs", "settings", "words"),
    [
        (None, [tensor("x", [-1, 2, 3])], {}, r"line 1: server: .*\[-1, 2, 3\].*\[-1, 3, 2\].*`channels_first: true`"),
        (None, [tensor("x", [-1, 6])], {}, "add `flatten: true`"),
        (None, [WINDOWS], {"channels_first": True}, "take out"),
        (None, [tensor("x", [-1, 4, 2])], {}, "check `window` and `channels`"),
        (None, [tensor("x", [-1, 3, 2], "BYTES")], {}, "must be an array of one of FP16"),
        (None, [tensor("p1", [-1, 3]), tensor("q3", [-1, 3])], {}, "named after one of `channels`"),
        (None, [tensor("p1", [-1, 3]), tensor("q2", [-1, 2])], {}, "does not hold a `window` of 3"),
        (None, [], {}, "does not declare the model's inputs"),
        (None, [WINDOWS], {"input_name": "xx"}, "unknown input 'xx'; did you mean 'x'"),
        (chance_of_a_fault, [WINDOWS], {"output_name": "z"}, "unknown output 'z'"),
        (lambda x: {"a": x, "b": x}, [WINDOWS], {}, "outputs a, b; choose one with `output_name`"),
        (lambda x: x[:, 0].T, [WINDOWS], {}, "not a row for each window"),
        (lambda x: x[:, :, 0], [WINDOWS], {}, "3 numbers for each window, but `classes` has 2"),
        (lambda x: x.reshape(7, 5), [WINDOWS], {}, "no made-up window .* cannot reshape"),
        (at_most_eight, [WINDOWS], {}, "give a lower `batch`"),
        (None, [], {"server": "http://127.0.0.1:1/v2/models/mine/infer"}, "should look like"),
        (None, [], {"server": None, "callable": "a:b", "batch": 2}, "batch: goes with `server`"),
    ],
)
def test_what_does_not_fit_is_refused_before_the_run(serve, predict, inputs, settings, words):
    with pytest.raises(BadInput, match=words):
        files.load(card_of(serve(predict, *inputs), **settings))


def answer_with(**changes):
    return http_reply(200, {"outputs": [tensor("y", [1]) | {"data": [0.5]} | changes]})


@pytest.mark.parametrize(
    ("path", "reply", "words"),
    [
        ("ready", http_reply(400), "not ready"),
        ("ready", http_reply(404, {"error": "Model mine not found"}), "no such model .*Model mine not found"),
        ("ready", b"SSH-2.0\r\n", "not HTTP"),
        ("mine", http_reply(200, b"<html>"), "not of the Open Inference Protocol"),
        ("infer", http_reply(502, b"<html>"), "answered 502 Bad Gateway$"),
        ("infer", http_reply(200, {"id": "other", "outputs": []}), "another request"),
        ("infer", http_reply(200, {"outputs": []}), "no output"),
        ("infer", answer_with(shape=[2]), "does not fit its shape"),
        ("infer", answer_with(data=[{}]), "does not fit its shape"),
        ("infer", http_reply(200, b"{}")[:-1], "no answer in 0.5 s"),
    ],
)
def test_a_server_that_fails_before_the_run_is_named(server, path, reply, words):
    server.misbehave = lambda asked: reply if asked.endswith(path) else None
    with pytest.raises(ServiceFailed, match=f"{server.url} .*({words})"):
        files.load(card_of(server, timeout=0.5))


def test_an_unreachable_server_gives_exit_code_3(server):
    server.stop()
    said = " ".join(cli("inspect", card_of(server), code=3).stderr.split())
    assert f"{server.url} cannot be reached (Connection refused)" in said


def test_a_connection_that_the_server_has_closed_costs_no_answer(server):
    with closing(InferenceClient(server.url, TOKEN, 5)) as client:
        client.check_ready()
        server.hang_up()
        assert client.infer({"x": windows_with(9)}, None).outputs["y"].tolist() == [1]


def test_a_model_that_raises_is_told_from_a_server_that_is_broken(server):
    detector = files.load(card_of(server))
    server.predict = at_most_eight
    with pytest.raises(DetectorFailed, match="500 Internal Server Error: too many"):
        detector.probabilities(windows_with(*range(9)))
    server.misbehave = lambda path: http_reply(500)
    with pytest.raises(ServiceFailed, match="500"):
        detector.probabilities(windows_with(0))


def test_a_server_that_fails_in_a_run_is_named_and_is_used_again(server, tmp_path):
    def has_noted(words):
        return any(note.kind == "failure" and f"{server.url} {words}" in note.text for note in list(live.run.notes))

    def await_answers():
        server.misbehave = lambda path: None
        enough = len(server.inferences) + 2
        until(lambda: len(server.inferences) >= enough)

    released = threading.Event()
    with LiveBench(bench_of(card_of(server, timeout=1)), tmp_path / "run") as live:
        await_answers()
        server.stop()
        until(lambda: has_noted("c"))  # "cannot be reached", or "closed the connection"
        server.start()
        await_answers()
        server.misbehave = lambda path: released.wait() and b""
        until(lambda: has_noted("gave no answer in 1 s"))
        released.set()
        await_answers()
        server.misbehave = lambda path: http_reply(200, b"{}")
        until(lambda: has_noted("sent an answer that is not of"))
        await_answers()
        server.version = "2"
        until(lambda: has_noted("has changed the model's version from 1 to 2"))
        server.version = "1"
        await_answers()
    assert live.summary["passed"] is False
    assert server.url in str(live.summary["problems"])
    assert verdicts(tmp_path / "run", "mine").clean[-1] != ""


def test_a_broken_server_fails_a_guarded_drill_without_a_flood_of_requests(play, serve):
    server = serve(files.load("ninebus-hardened").probabilities, tensor("x", [-1, 10, 11]))
    bench = bench_of(card_of(server, {"like": "ninebus-hardened"}), guard={"liars": 1})
    play(bench=bench, duration=0.5)  # shorter than a window, so that it is only loaded
    to_load = len(server.inferences)

    def run_out_of_memory(windows):
        if len(server.inferences) > 2 * to_load:
            raise ValueError("out of memory")
        return np.full((len(windows), 5), 0.2)

    server.predict = run_out_of_memory
    summary = play(bench=bench, duration=5)
    assert f"{server.url} answered 500 Internal Server Error: out of memory" in problems(summary)["detector"]
    assert len(server.inferences) - 2 * to_load <= 2 * summary["detectors"]["mine"]["failures"]


def test_the_token_is_sent_and_kept_out_of_all_that_is_written(server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "gridbench")
    server.token = secrets.token_hex(150)  # longer than what is quoted of an error
    with pytest.raises(ServiceFailed, match=f"asks for a token; put it in {TOKEN}"):
        files.load(card_of(server))
    monkeypatch.setenv("LAB_TOKEN", "stale")
    with pytest.raises(ServiceFailed, match=r"refused the token in LAB_TOKEN$"):
        files.load(card_of(server, credentials="LAB"))
    monkeypatch.setenv(TOKEN, f"{server.token}\nX: y")
    with pytest.raises(BadInput, match=r"characters that no token has; copy it again$"):
        files.load(card_of(server))

    monkeypatch.setenv(TOKEN, server.token)
    echo = http_reply(503, {"error": f"no room for {server.token}"})
    server.misbehave = lambda path: echo if len(server.inferences) >= 3 else None  # after the check and the trial
    summary = gridbench.run_drill({"duration": 2}, bench=bench_of(card_of(server)), out="run")
    assert "no room for [token]" in problems(summary)["detector"]
    written = b"".join(file.read_bytes() for file in Path("run").rglob("*") if file.is_file())
    assert server.token[:20].encode() not in written + caplog.text.encode()


def test_https_needs_a_certificate_that_is_trusted(serve, monkeypatch):
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=lab -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    subprocess.run([program("openssl"), *request.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert", "key")
    model = card_of(serve(chance_of_a_fault, WINDOWS, tls=tls))
    with pytest.raises(ServiceFailed, match="certificate that is not trusted"):
        files.load(model)
    monkeypatch.setenv("SSL_CERT_FILE", "cert")
    assert files.load(model).predictions(windows_with(0, 1)).tolist() == [0, 1]


def test_a_redirect_is_not_followed(server, serve, monkeypatch):
    monkeypatch.setenv(TOKEN, "secret")
    other = serve(chance_of_a_fault, WINDOWS)
    server.misbehave = lambda path: http_reply(307, b"", f"Location: {other.url}/ready")
    with pytest.raises(ServiceFailed, match="redirects"):
        files.load(card_of(server))
    assert server.authorizations == {"Bearer secret"}
    assert not other.connections


@pytest.mark.parametrize("change", [("//", "//me:hunter2@"), ("mine", "mine?token=hunter2")])
def test_a_url_with_a_secret_is_refused_and_not_repeated(server, change):
    with pytest.raises(BadInput, match="secrets come from the environment") as refusal:
        files.load(card_of(server, server=server.url.replace(*change)))
    assert "hunter2" not in str(refusal.value)
    assert not server.connections


@pytest.mark.parametrize(("before", "after", "is_same"), [("1", "1", True), ("1", "2", False), (None, None, False)])
def test_only_its_version_shows_a_model_to_be_unchanged(play, server, before, after, is_same):
    def play_campaign():
        drill = {"bench": "bench.yaml", "duration": 1}
        data = {"drill": drill, "outcome": {"detector": "mine", "metric": "false_alarms"}, "runs": 2}
        with closing(Workers()) as workers:
            Campaign(Document(data, "campaign")).run(Path("campaign"), workers)

    server.version = before
    bench = write_yaml(Path("bench.yaml"), bench_of(card_of(server)))
    run = play(bench=bench, duration=1)["run"]
    play_campaign()
    server.version = after
    replayed = gridbench.replay(run, report=False)
    assert ("its verdicts may differ" not in str(replayed)) == is_same
    if is_same:
        play_campaign()
    else:
        with pytest.raises(BadInput, match="another model"):
            play_campaign()
    assert ("reports no version" in files.load("served.yaml").card.limits[0]) == (after is None)
