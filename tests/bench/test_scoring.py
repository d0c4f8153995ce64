"""The scoring rules, on cases worked out by hand. Each letter is one verdict, 0.1 s after the one before."""

import numpy as np
import pytest
from support import verdicts

from gridbench.bench.scoring import Rolling, Tally, count
from gridbench.streams import Channel, Group, Verdicts

NAMES = {".": "normal", "a": "a", "b": "b", "?": ""}


def rows(truth, clean, seen, touched=None):
    time_ns = np.arange(len(truth)) * 10**8 + 10**9
    began = np.maximum.accumulate([t * (i == 0 or truth[i] != truth[i - 1]) for i, t in enumerate(time_ns)])
    truth, clean, seen = (np.array([NAMES[letter] for letter in text], object) for text in (truth, clean, seen))
    touched = np.array([letter == "x" for letter in touched or "." * len(truth)])
    group, ones = Group("s", (Channel("v"),), 10, streams=["s"]), np.ones(len(truth))
    return Verdicts(
        group,
        np.zeros(len(truth), int),
        time_ns,
        truth,
        began,
        "d",
        truth,
        clean,
        seen,
        ones,
        ones,
        touched,
        ones < 0,
        *[ones * np.nan] * 3,
    )


def scores(*texts, chunk=1000):
    tally, whole = Tally("d", lambda group: group.rate_hz), rows(*texts)
    for start in range(0, len(whole), chunk):
        tally.add(part := whole.take(slice(start, start + chunk)), count(part))
    tally.episodes.close()
    return tally.scores()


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
    truth = "..aaaaaa" + "." * 12 + "bbb" + "." * 32 + "aaaa"
    seen = "....a.aa" + "." * 12 + "..." + "." * 5 + "a.....a" + "." * 20 + ".bbb"
    result = scores(truth, seen, seen, chunk=chunk)
    assert [result[key] for key in ("events", "detected", "identified", "missed_events")] == [3, 2, 1, 1]
    assert (result["alarms"], result["false_alarms"], result["delay_s"]) == (3, 1, {"median": 0.15, "max": 0.2})


def test_rolling_sop_recovers():
    rolling, whole = Rolling(), rows("." * 50, "." * 50, "a" * 15 + "." * 35)
    seen = []
    for row in range(50):
        rolling.add(one := whole.take(slice(row, row + 1)), count(one))
        seen.append(rolling.scores(int(one.time_ns[0]))["sop"])
    assert (seen[14], seen[29], seen[49]) == (0, 0.5, 1)


def test_a_blackout_gives_no_verdicts_and_its_tail_counts_as_touched(play):
    summary = play({"at": 3, "for": 2, "attack": "drop", "target": "grid"})
    assert summary["steps"][0]["detectors"]["fault"]["sop"] == 0
    assert (summary["detectors"]["fault"]["windows"], summary["detectors"]["fault"]["touched"]) == (91, 29)
    assert (verdicts(summary["run"], "fault").seen == "").sum() == 20


def test_the_demo_tells_its_story():
    from gridbench.bench.api import run_drill

    steps = {step["name"]: step["detectors"] for step in run_drill("demo")["steps"]}
    silenced, aimed = steps["two sensors silenced"], steps["aimed at the hardened net"]
    assert silenced["plain"]["sop"] < 0.6 and silenced["fault"]["sop"] > 0.95
    assert aimed["fault"]["sop"] < 0.6
    assert silenced["plain"]["misclassification_clean"] == aimed["fault"]["misclassification_clean"] == 0
