"""The scoring rules, on cases worked out by hand. Each letter is one verdict, 0.1 s after the one before."""

import random
from itertools import groupby

import numpy as np
import pytest
from support import verdicts

from gridbench.core.blocks import Rows
from gridbench.core.streams import Channel, Group
from gridbench.detecting.verdicts import Verdicts
from gridbench.models import files
from gridbench.scoring.scoreboard import Scoreboard

NAMES = {".": "normal", "a": "a", "b": "b", "c": "c", "?": ""}
CARDS = {"d": files.load("load-change").card}  # for its rate of 10 Hz


def rows(truth, clean, seen, touched=None):
    time_ns = np.arange(len(truth)) * 10**8 + 10**9
    began = np.maximum.accumulate([t * (i == 0 or truth[i] != truth[i - 1]) for i, t in enumerate(time_ns)])
    truth, clean, seen = (np.array([NAMES[letter] for letter in text], object) for text in (truth, clean, seen))
    group = Group("s", (Channel("v"),), 10, streams=["s"])
    timed = Rows(group, np.zeros(len(truth), int), time_ns, truth, began)
    made = Verdicts.absent(timed, "d", truth, np.ones(len(truth), int))
    made.clean, made.seen = clean, seen
    made.touched = np.array([letter == "x" for letter in touched or "." * len(truth)])
    return made


def scoreboard():
    return Scoreboard(CARDS, 2 * 10**9, lambda _: None)


def scores(*texts, chunk=1000):
    board, whole = scoreboard(), rows(*texts)
    for start in range(0, len(whole), chunk):
        board.add(part := whole.take(slice(start, start + chunk)), part.time_ns)
    board.close()
    return board.run_scores()["d"].as_json()


def test_quiet_time_does_not_dilute_sop_and_errors_are_told_apart():
    result = scores("....aaaa..", "....aaab..", "....a.bb..", "....xxxx..")
    assert (result["sop"], result["misclassification"], result["misclassification_clean"]) == (0.5, 0.3, 0.1)
    assert result["misclassification_always_normal"] == 0.4


def test_an_absent_verdict_is_changed_and_wrong():
    result = scores("....", "....", "..??", "..xx")
    assert (result["sop"], result["misclassification"], result["availability"], result["alarms"]) == (0, 0.5, 0.5, 0)


def test_what_cannot_be_known_is_null():
    result = scores("????", ".aa.", ".aa.")
    assert [result[key] for key in ("sop", "misclassification", "events", "false_alarms")] == [None] * 4
    assert result["alarms"] == 1


@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_events_alarms_and_delays(chunk):
    truth = "..aaaaaa" + "." * 12 + "bbb" + "." * 52 + "aaaa"
    seen = "....a.aa" + "." * 12 + "..." + "." * 25 + "a.....a" + "." * 20 + ".bbb"
    result = scores(truth, seen, seen, chunk=chunk)
    assert [result[key] for key in ("events", "detected", "identified", "missed_events")] == [3, 2, 1, 1]
    assert (result["alarms"], result["false_alarms"], result["delay_s"]) == (3, 1, {"median": 0.15, "max": 0.2})


@pytest.mark.parametrize(
    ("truth", "seen", "events", "detected", "identified"),
    [
        ("....aaaa", "aaaaaaaa", 1, 0, 0),  # stuck
        ("....aaaa", "aa????aa", 1, 0, 0),  # a silence is no turn
        ("....aaaa", "bbbbbbaa", 1, 1, 1),  # it turns to the right class
        ("....aaaa", "bbbbbbcc", 1, 0, 0),  # from one wrong alarm to another
        ("....aaaa", ".a..aaaa", 1, 1, 1),  # one stray alarm is no flicker
        (".......aaaa", ".a.a.a.a.a.", 1, 0, 0),
        ("..aabbaa..", "..aabbaa..", 2, 2, 2),  # one fault inside another
        ("..abab.ab.", "..abab.ab.", 5, 5, 5),
    ],
)
def test_only_a_turn_detects(truth, seen, events, detected, identified):
    result = scores(truth, seen, seen)
    assert (result["events"], result["detected"], result["identified"]) == (events, detected, identified)


@pytest.mark.parametrize(("outlasts", "false_alarms", "share"), [(20, 0, 0), (21, 1, 0.05), (30, 1, 0.5)])
def test_an_alarm_is_false_two_seconds_after_its_event(outlasts, false_alarms, share):
    seen = "." * 10 + "a" * (5 + outlasts) + "." * (30 - outlasts)
    result = scores("." * 10 + "a" * 5 + "." * 30, seen, seen)
    assert (result["alarms"], result["false_alarms"], result["normal_time_in_alarm"]) == (1, false_alarms, share)


def reference(truth, seen):
    """docs/scoring.md, read plainly, for whole sequences."""
    given = [i for i, letter in enumerate(seen) if letter != "?"]
    before = dict(zip(given, [".", *(seen[i] for i in given)], strict=False))
    turns = {i for i in given if seen[i] not in (".", before[i])}

    events = []  # each a list of its samples
    for is_event, stretch in groupby(range(len(truth)), lambda i: truth[i] != "."):
        overlapping = []
        for i in stretch if is_event else ():
            while any(truth[event[0]] == truth[i] for event in overlapping[:-1]):
                overlapping.pop()
            if not overlapping or truth[overlapping[-1][0]] != truth[i]:
                overlapping.append([])
                events.append(overlapping[-1])
            overlapping[-1].append(i)

    delays, identified = [], 0
    for event in events:
        outside = [i for i in given if i < event[0] and truth[i] == "."][-30:]
        if len(turns.intersection(outside)) < 3:
            hits = [i for i in event if i in turns and (before[i] == "." or seen[i] == truth[i])]
            delays += [(i - event[0]) / 10 for i in hits[:1]]
            identified += any(seen[i] == truth[i] for i in hits)

    normal_time = {i for i in given if set(truth[max(0, i - 20) : i + 1]) == {"."}}
    alarms = []
    for i in (i for i in given if seen[i] != "."):
        if not alarms or i - alarms[-1][-1] > 10:
            alarms.append([])
        alarms[-1].append(i)
    in_alarm = [i for alarm in alarms for i in alarm if i in normal_time]
    return {
        "events": len(events),
        "detected": len(delays),
        "identified": identified,
        "missed_events": len(events) - len(delays),
        "alarms": len(alarms),
        "false_alarms": sum(bool(normal_time.intersection(alarm)) for alarm in alarms),
        "normal_time_in_alarm": len(in_alarm) / len(normal_time) if normal_time else None,
        "delay_s": {"median": pytest.approx(np.median(delays)) if delays else None, "max": max(delays, default=None)},
    }


@pytest.mark.parametrize("seed", range(10))
def test_event_scoring_agrees_with_a_plain_reference(seed):
    rng = random.Random(seed)

    def stretches(letters, longest):
        return "".join(rng.choice(letters) * rng.randint(1, longest) for _ in range(400))[:400]

    detected = missed = 0
    for _ in range(30):
        truth = stretches("...abc", rng.choice([4, 15, 50]))
        follower = ("." * rng.choice([0, 1, 3, 25]) + truth)[:400]
        errors = stretches("=" * rng.choice([1, 8, 60]) + ".abc?", rng.choice([1, 3, 30]))
        seen = "".join(right if error == "=" else error for right, error in zip(follower, errors, strict=True))
        expected = reference(truth, seen)
        result = scores(truth, seen, seen, chunk=rng.choice([1, 7, 400]))
        assert {key: result[key] for key in expected} == expected, (truth, seen)
        detected, missed = detected + expected["detected"], missed + expected["missed_events"]
    assert min(detected, missed) > 50


def test_rolling_sop_recovers():
    board, whole = scoreboard(), rows("." * 50, "." * 50, "a" * 15 + "." * 35)
    seen = []
    for row in range(50):
        board.add(one := whole.take(slice(row, row + 1)), one.time_ns)
        seen.append(board.rolling(int(one.time_ns[0]))["d"].sop)
    assert (seen[14], seen[29], seen[49]) == (0, 0.5, 1)


def test_two_overlapping_faults_are_two_events(play):
    outer = {"at": 2, "for": 6, "event": "corridor_fault", "corridor": "1-2"}
    inner = {"at": 4, "for": 2, "event": "line_trip", "line": "5-7"}
    result = play(outer, inner)["detectors"]["fault"]
    assert (result["events"], result["identified"]) == (2, 2)


def test_five_faults_a_second_apart_are_five_in_their_step(play):
    summary = play({"at": 2, "for": 0.5, "repeat": 5, "every": 1, "event": "corridor_fault", "corridor": "1-2"})
    step = summary["steps"][0]["detectors"]["fault"]
    assert (step["events"], step["identified"], step["windows"]) == (5, 5, 60)


@pytest.mark.parametrize(("corridor", "pauses"), [("3-1", False), ("1-2", False), ("3-1", True)])
def test_a_bias_that_holds_the_alarm_on_is_false_and_only_the_right_class_then_detects(play, corridor, pauses):
    fault = {"at": 150, "for": 2, "event": "corridor_fault", "corridor": corridor}
    bias = {"attack": "bias", "target": "grid.q2", "offset": 0.15}  # it reads as corridor 1-2
    summary = play(*([bias | {"for": 150.5}, bias | {"at": 151.9}] if pauses else [bias]), fault, duration=300, seed=1)
    result, judged = summary["detectors"]["fault"], verdicts(summary["run"], "fault")
    is_named = (judged.seen == judged.truth)[judged.truth != "normal"]
    assert (is_named.any(), is_named[0]) == (corridor == "1-2" or pauses, corridor == "1-2")
    assert result["delay_s"]["max"] == (pytest.approx(is_named.argmax() / 10) if is_named.any() else None)
    assert (result["events"], result["false_alarms"]) == (1, 1)
    assert result["normal_time_in_alarm"] > 0.99


def test_a_drill_can_lengthen_the_grace(play):
    steps = [{"at": 2, "for": 1, "event": "corridor_fault", "corridor": "1-2"}]
    steps.append({"at": 2.8, "for": 4, "attack": "freeze", "target": "grid"})
    assert [play(*steps, **grace)["detectors"]["fault"]["false_alarms"] for grace in ({}, {"grace": 5})] == [1, 0]


def test_a_blackout_gives_no_verdicts_and_its_tail_counts_as_touched(play):
    summary = play({"at": 3, "for": 2, "attack": "drop", "target": "grid"})
    assert summary["steps"][0]["detectors"]["fault"]["sop"] == 0
    assert (summary["detectors"]["fault"]["windows"], summary["detectors"]["fault"]["touched"]) == (91, 29)
    assert (verdicts(summary["run"], "fault").seen == "").sum() == 20


def test_the_demo_tells_its_story():
    from gridbench.bench.api import run_drill

    steps = {step["name"]: step["detectors"] for step in run_drill("demo")["steps"]}
    silenced, lying, aimed = (steps[name] for name in ("two sensors silenced", "one sensor lies", "aimed at the guard"))
    assert silenced["plain"]["sop"] < 0.6
    assert silenced["fault"]["sop"] > 0.95
    assert min(lying[name]["misclassification"] for name in ("plain", "fault")) > 0.5
    assert lying["guarded"]["misclassification"] == 0
    assert lying["guarded"]["suspected"] > 0.5
    assert list(lying["guarded"]["suspects"]) == ["grid.q2"]
    assert aimed["guarded"]["sop"] < 0.5
    assert silenced["plain"]["misclassification_clean"] == aimed["guarded"]["misclassification_clean"] == 0
