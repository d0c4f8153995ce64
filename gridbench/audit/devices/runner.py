"""Plays trials within the audit's time, keeps them for a later audit, and knows which of them can be believed."""

import hashlib
import json
from pathlib import Path

from gridbench.audit.devices.trials import OutOfTime, Rig, Trial, TrialOutcome
from gridbench.core.errors import BadInput
from gridbench.core.records import JsonRecord

TRIALS_FILE = "trials.jsonl"
ENDING_S = 2.5  # for a trial that is cut short to end, with its device
RESERVED_SHARE, MOST_RESERVED_S = 0.15, 12.0  # for confirming the last finding, and for the last check of the device
ATTEMPTS = 2  # at one trial
MOST_RESETS = 6  # further attempts, while a device is still in alarm from its last trip
LATE_S = 0.3  # two trips in like trials differ by less
MOST_FAILURES = 3  # of trials in a row


class TrialFailed(Exception):
    """A trial shows nothing, for the reason in this text."""


class DeviceUnfit(Exception):
    """The device cannot be tested any further, for the reason in this text."""


class TripsByItself(DeviceUnfit):
    """No trip of this device can be blamed on an attack."""

    def __init__(self) -> None:
        super().__init__("it trips with no attack")


class PlayedTrial(JsonRecord):
    """A line of the trials' file."""

    key: str
    timeline: list[dict[str, object]]
    outcome: TrialOutcome
    is_believed: bool  # A silence is believed only once the device has tripped again, since it may have latched.


class TrialRunner:
    def __init__(self, rig: Rig, duration_s: float, folder: Path) -> None:
        self._rig, self._path = rig, folder / TRIALS_FILE
        self._end_s = rig.now_s() + duration_s - ENDING_S
        self._reserved_s = min(RESERVED_SHARE * duration_s, MOST_RESERVED_S)
        self._kept = {one.key: one for one in self._earlier() if one.is_believed or rig.is_launched}
        self._used: dict[str, PlayedTrial] = {}  # by this audit
        self._first_trip: tuple[Trial, float] | None = None  # with the time that it took
        self._reset_s: float | None = 0.0 if rig.is_launched else None  # the pause after each trip, once it is known
        self._has_played = self._has_just_tripped = False
        self._failures = 0
        self.last_failed: TrialOutcome | None = None

    @property
    def count(self) -> int:
        """The number of trials on the device so far."""
        return sum(1 for one in self._used.values() if one.outcome.responses)

    @property
    def has_tripped(self) -> bool:
        return self._first_trip is not None

    @property
    def _until_s(self) -> float:
        return self._end_s - self._reserved_s

    def release_reserve(self) -> None:
        self._reserved_s = 0.0

    def play(self, trial: Trial) -> PlayedTrial:
        key = hashlib.sha256(json.dumps([self._rig.fingerprint, trial]).encode()).hexdigest()[:16]
        if key not in self._kept:
            if self._first_trip and self._reset_s is None and not trial.forecast_of:
                self._reset_s = self._time_to_reset(*self._first_trip)
            outcome = self._outcome(trial)
            is_believed = outcome.trip_s is not None or bool(trial.forecast_of)
            self._kept[key] = PlayedTrial(key=key, timeline=trial.timeline, outcome=outcome, is_believed=is_believed)
            self._save()
        played = self._used[key] = self._kept[key]
        if played.outcome.trip_s is not None and not self._first_trip:
            self._first_trip = trial, played.outcome.trip_s
        return played

    def check_still_trips(self) -> None:
        """Repeat the first trial that tripped the device, if it has been silent or has failed since its last trip."""
        is_doubted = self._failures > 0 or not all(one.is_believed for one in self._used.values())
        if self._first_trip and is_doubted:
            self._trip_again(self._first_trip[0])

    def _trip_again(self, trial: Trial) -> float:
        """Return how long that took from the start of the first try, counting a whole trial for each silent one."""
        silent_s = 0.0
        for _ in range(ATTEMPTS):
            outcome = self._outcome(trial)
            if outcome.trip_s is not None:
                self._save()
                return silent_s + outcome.trip_s
            silent_s += outcome.seconds
        self._kept = {key: one for key, one in self._kept.items() if one.is_believed}
        self._save()
        raise DeviceUnfit("what tripped it before no longer does, so it has latched or stopped answering")

    def _time_to_reset(self, trial: Trial, trip_s: float) -> float:
        """Trip the device twice running. If the second trip is late, it needs that long after every trip."""
        if not self._has_just_tripped:
            trip_s = self._trip_again(trial)
        began_s = self._rig.now_s()
        is_late = self._trip_again(trial) > trip_s + LATE_S
        return self._rig.now_s() - began_s if is_late else 0.0

    def _outcome(self, trial: Trial) -> TrialOutcome:
        for _ in range(ATTEMPTS):
            outcome = self._from_rest(trial)
            if not outcome.failure:
                self._failures = 0
                return outcome
        self._failures += 1
        if self._failures >= MOST_FAILURES:
            raise DeviceUnfit(outcome.failure)
        raise TrialFailed(outcome.failure)

    def _from_rest(self, trial: Trial) -> TrialOutcome:
        """A device that is always on may still be in alarm from its last trip. True readings let it reset."""
        may_be_in_alarm = not self._rig.is_launched and (self._has_just_tripped or not self._has_played)
        if self._has_just_tripped and self._reset_s and not trial.forecast_of:
            self._rig.rest(min(self._reset_s, max(0.0, self._until_s - self._rig.now_s())))
        for _ in range(MOST_RESETS):
            outcome = self._attempt(trial)
            if not outcome.alarmed_early:
                return outcome
            if not may_be_in_alarm:
                raise TripsByItself
        raise DeviceUnfit("it stays in alarm with no attack; let it reset by itself, or let the bench `launch` it")

    def _attempt(self, trial: Trial) -> TrialOutcome:
        """A trial may be begun with too little time left, since a trip would end it sooner."""
        began_s = self._rig.now_s()
        if began_s + trial.tries[0].at_s > self._until_s:
            raise OutOfTime
        outcome = self._rig.play(trial, self._until_s)
        outcome.seconds = round(self._rig.now_s() - began_s, 3)
        if outcome.failure or outcome.alarmed_early:
            self.last_failed = outcome
        elif not trial.forecast_of:
            self._has_played, self._has_just_tripped = True, outcome.trip_s is not None
            for one in self._used.values() if self._has_just_tripped else ():
                one.is_believed = True
        return outcome

    def _earlier(self) -> list[PlayedTrial]:
        if not self._path.exists():
            return []
        try:
            return [PlayedTrial.model_validate_json(line) for line in self._path.read_bytes().splitlines()]
        except ValueError:
            raise BadInput(f"{self._path}: damaged; remove it, and the audit starts afresh") from None

    def _save(self) -> None:
        unfinished = self._path.with_suffix(".part")
        unfinished.write_text("".join(f"{one.model_dump_json()}\n" for one in self._kept.values()))
        unfinished.replace(self._path)
