"""The port suits a detector that has no clean twin, and answers when it likes."""

import numpy as np
from support import verdicts

from gridbench.bench.files.installed import InstalledDetector
from gridbench.detecting.port import Port, Reply
from gridbench.models.detectors.sessions import Answers

PICK_UP_NS = 40_000_000


class Device(Port):
    """Is fed only the attacked twin. Its answers take some looks to come, and carry its own times."""

    has_clean_twin = False

    def __init__(self, detector):
        self._detector, self.is_closed = detector, False

    def ask(self, windows, time_ns):
        seen = self._detector.probabilities(windows.seen)
        self._replies = [Reply(Answers(np.full_like(seen, np.nan), seen), time_ns + PICK_UP_NS), None, None]

    def reply(self, wait_s=0.0):
        return self._replies.pop()

    def give_up(self):
        self._replies = []

    def close(self):
        self.is_closed = True


def test_a_device_is_scored_by_its_own_times_and_has_no_sop(play, monkeypatch):
    timeline = [{"at": 2, "for": 2, "event": "corridor_fault", "corridor": "1-2"}]
    timeline.append({"at": 6, "attack": "bias", "target": "grid.q2", "offset": 0.01})
    called = play(*timeline)
    devices = []

    def port(installed, *_):
        devices.append(Device(installed.detector))
        return devices[-1]

    monkeypatch.setattr(InstalledDetector, "port", port)
    summary = play(*timeline)
    scores, before = summary["detectors"]["fault"], called["detectors"]["fault"]
    assert verdicts(summary["run"], "fault").seen.tolist() == verdicts(called["run"], "fault").seen.tolist()
    assert round(scores["delay_s"]["max"] - before["delay_s"]["max"], 3) == 0.04
    assert (scores["sop"], scores["misclassification_clean"]) == (None, None)
    assert scores["misclassification"] == before["misclassification"]
    assert all(device.is_closed for device in devices)
