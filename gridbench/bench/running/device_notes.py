"""A device's record as notes in the journal, from which a replay gives the same verdicts with no device."""

from collections.abc import Iterable, Iterator

from gridbench.core.clock import NEVER_NS
from gridbench.core.notes import Note
from gridbench.detecting.external import CleanVerdict, DeviceRecord, DeviceState
from gridbench.store.reader import StoredRun

THIS_PASS, CLEAN_PASS = "this pass", "the pass without attacks"


def note_of_state(detector: str, state: DeviceState) -> Note:
    return Note(state.time_ns, "answer", THIS_PASS, state.label, detector, outcome=state.cause)


def notes_of_clean_pass(detector: str, verdicts: Iterable[CleanVerdict]) -> Iterator[Note]:
    return (Note(one.time_ns, "answer", CLEAN_PASS, one.label, detector, outcome=one.truth) for one in verdicts)


def recorded(run: StoredRun, detector: str) -> DeviceRecord:
    notes = [note for note in run.notes(kinds=("answer",)) if note.detector == detector]
    states = [DeviceState(note.time_ns, note.text, note.outcome) for note in notes if note.subject == THIS_PASS]
    clean = [CleanVerdict(note.time_ns, note.text, note.outcome) for note in notes if note.subject == CLEAN_PASS]
    is_attacked = any("attack" in step for step in run.manifest.drill.get("timeline", ()))
    return DeviceRecord(states, NEVER_NS, clean, is_attacked)


def clean_verdicts(clean_pass: StoredRun, detector: str, origin_ns: int) -> list[CleanVerdict]:
    """Find each change in a device's verdicts or in their truth, as if that pass had begun at `origin_ns`."""
    shift_ns = origin_ns - clean_pass.manifest.origin_ns
    changes: list[CleanVerdict] = []
    for record in clean_pass.records(kind="verdicts"):
        if record.content.detector == detector:
            verdicts = record.content.take(record.content.stream == 0)
            for time_ns, label, truth in zip(verdicts.time_ns.tolist(), verdicts.seen, verdicts.truth, strict=True):
                if not changes or changes[-1][1:] != (label, truth):
                    changes.append(CleanVerdict(time_ns + shift_ns, label, truth))
    return changes
