"""What happened in a run, as stretches for the lanes of its plots. Each label is the title of a lane."""

from collections.abc import Iterator, Sequence

from gridbench.core.notes import UNARMED, WRITE_OUTCOMES, Note
from gridbench.reports.digest import Digest
from gridbench.reports.lanes import Stretch

ALARM_TONES = {"true": "right", "false": "wrong"}
ACTION_OUTCOMES = {
    "done": "fired",
    "withheld": "fired, but was only counted",
    "not_sent": "could not be sent",
    "unconfirmed": "was sent, but not confirmed",
    "too_old": "did not fire, since its readings were too old",
    "reset": "was reset",
    "not_reset": "could not be reset",
}


def gaps(digest: Digest) -> Iterator[Stretch]:
    for gap in digest.gaps:
        yield Stretch(
            digest.seconds(gap.start_ns), digest.seconds(gap.end_ns), "Gaps, where nothing is stored", "absent"
        )


def plant_events(digest: Digest) -> Iterator[Stretch]:
    """A note lasts for as long as its event is scored, so the length of the event itself is taken from its step."""
    lengths_s = {step.name: step.for_s for step in digest.summary.steps}
    for note in digest.notes("command", "scenario"):
        stretch = _whole(digest, note, note.title, "plant")
        if note.kind == "command" and note.subject in lengths_s:
            stretch = stretch._replace(end_s=min(stretch.start_s + (lengths_s[note.subject] or 0), stretch.end_s))
        yield stretch


def attack(digest: Digest, note: Note) -> Stretch:
    return _whole(digest, note, f"{note.title} (unarmed)" if note.outcome == UNARMED else note.title, "attack")


def shadow_attacks(digest: Digest, streams: Sequence[str]) -> Iterator[Stretch]:
    """Those on any of `streams`, or on any stream that is plotted."""
    lanes = [lane for stream, lane in digest.unarmed.items() if not streams or stream in streams]
    title = "The shadow drill's attacks (unarmed)"
    if any(lane.is_cut for lane in lanes):
        title += ", of which only the first are drawn"
    attacks = {one._replace(label=title) for lane in lanes for one in lane.stretches() if one.tone == "attack"}
    return iter(sorted(attacks))


def actions(digest: Digest) -> Iterator[Stretch]:
    for note in digest.notes("action"):
        yield _instant(digest, note, f"The action {note.subject} {ACTION_OUTCOMES.get(note.outcome, note.outcome)}")


def writes(digest: Digest) -> Iterator[Stretch]:
    """A device under test acts by writing through a proxy."""
    for note in digest.notes("write"):
        yield _instant(digest, note, f"A write to {note.subject}, {WRITE_OUTCOMES[note.outcome]}")


def alarm(digest: Digest, note: Note) -> Stretch:
    return _whole(digest, note, note.text, ALARM_TONES.get(note.outcome, "event"))


def _whole(digest: Digest, note: Note, label: str, tone: str) -> Stretch:
    return Stretch(digest.seconds(note.time_ns), digest.seconds(note.end_ns), label, tone)


def _instant(digest: Digest, note: Note, label: str) -> Stretch:
    at_s = digest.seconds(note.time_ns)
    return Stretch(at_s, at_s, label, "action")
