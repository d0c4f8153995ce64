"""What came of a run's actions: a note for each firing, and the counts for the summary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from gridbench.bench.files.actions import Action
from gridbench.core.clock import SECOND_NS
from gridbench.core.notes import Note
from gridbench.scoring.summary import ActionCounts, ActionResult

DONE, WITHHELD, NOT_SENT, UNCONFIRMED = "done", "withheld", "not_sent", "unconfirmed"
FIRINGS = (DONE, WITHHELD, NOT_SENT, UNCONFIRMED)
TOO_OLD, RESET, NOT_RESET = "too_old", "reset", "not_reset"
FAILED = ", failed: "  # in a note's text, before the cause
TOO_OLD_SHOWN_NS = 10 * SECOND_NS  # so long a pause ends a run of old verdicts, which has one note


class ActionLog:
    def __init__(self, actions: Mapping[str, Action], origin_ns: int, note: Callable[[Note], None]) -> None:
        self._origin_ns, self._note = origin_ns, note
        self.results = {name: _new_result(action) for name, action in actions.items()}
        self.reset_failures: dict[str, str] = {}  # the cause of each action's first
        self.hindered: dict[str, str] = {}  # why an action that should have had its chance did not
        self._too_old_ns: dict[str, int] = {}
        self._noted_ns: dict[str, int] = {}

    def fired(self, action: str, time_ns: int, cause: str, steps: Sequence[str], outcome: str, failure: str) -> None:
        """`cause` says in words which alarm it was, and `steps` are the steps and phases in which it fell due."""
        text = f"{self.results[action].text}, for {cause}" + (FAILED + failure if failure else "")
        self.count(self._noted(action, time_ns, text, outcome), steps)

    def repeat(self, note: Note, steps: Sequence[str]) -> None:
        """Count a firing of the run that is being replayed, in which nothing is carried out."""
        outcome = WITHHELD if note.outcome == DONE else note.outcome
        self.count(self._noted(note.subject, note.time_ns, note.text, outcome), steps)

    def too_old(self, action: str, time_ns: int, cause: str) -> None:
        self.results[action].too_old += 1
        if not self._is_meeting_old_readings(action, time_ns):
            text = f"nothing was done for {cause}, since its readings were too old, or marked as a test"
            self._noted(action, time_ns, text, TOO_OLD)
        self._too_old_ns[action] = time_ns

    def reset(self, action: str, time_ns: int, text: str, failure: str) -> None:
        if failure:
            self.reset_failures.setdefault(action, failure)
            self._noted(action, time_ns, f"{text}, to reset it{FAILED}{failure}", NOT_RESET)
        else:
            self._noted(action, time_ns, f"{text}, to reset it", RESET)

    def troubles(self, now_ns: int) -> list[str]:
        troubles = [f"{name} failed: {result.failure}" for name, result in self.results.items() if result.failed]
        troubles += [
            f"{name} could not reset its coil or point: {cause}" for name, cause in self.reset_failures.items()
        ]
        for name, result in self.results.items():
            if self._is_meeting_old_readings(name, now_ns):
                troubles.append(f"{name}: {result.too_old:,} of its alarm's verdicts were too old to act")
        return troubles

    def _is_meeting_old_readings(self, action: str, now_ns: int) -> bool:
        return action in self._too_old_ns and now_ns - self._too_old_ns[action] < TOO_OLD_SHOWN_NS

    def _noted(self, action: str, time_ns: int, text: str, outcome: str) -> Note:
        note = Note(time_ns, "action", action, text, self.results[action].detector, outcome=outcome)
        last_ns = self._noted_ns.get(action, 0)
        if time_ns // 1000 == last_ns // 1000:  # a note would take the place of another with the same time
            note = replace(note, time_ns=last_ns + 1)
        self._noted_ns[action] = note.time_ns
        self._note(note)
        return note

    def count(self, note: Note, steps: Sequence[str]) -> None:
        result = self.results[note.subject]
        if note.outcome in (NOT_SENT, UNCONFIRMED):
            result.failed += 1
            result.failure = result.failure or note.text.partition(FAILED)[2]
            return
        if note.outcome == WITHHELD:
            result.withheld += 1
        at_s = round((note.time_ns - self._origin_ns) / SECOND_NS, 3)
        for counts in (result, *(result.steps.setdefault(name, ActionCounts()) for name in dict.fromkeys(steps))):
            counts.fired += 1
            counts.first_s = at_s if counts.first_s is None else counts.first_s


def _new_result(action: Action) -> ActionResult:
    return ActionResult(
        text=action.describe(),
        detector=action.alarm,
        fired=0,
        first_s=None,
        withheld=0,
        failed=0,
        failure="",
        too_old=0,
        steps={},
    )
