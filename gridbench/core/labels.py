"""True labels and verdicts as text."""

import unicodedata

NORMAL = "normal"
NORMAL_WORDS = (NORMAL, "natural", "benign", "0", "false", "off")
FALSE_DATA = "false_data"  # what a detector of attacks says
ABSENT = ""  # no label is known, or no verdict came
PLAIN_LABELS = ("alarm", "event")  # of a detector that does not say what kind it is
BETWEEN_SUSPECTS = " + "  # where a verdict names several


def with_label(text: str, label: str) -> str:
    """Name an alarm's or an event's class after `text`, unless the class adds nothing."""
    return text if label in PLAIN_LABELS else f"{text}: {label}"


def as_label(text: str) -> str:
    """A true label as a person or a device wrote it. Letter case does not count, and there are many words for calm."""
    label = unicodedata.normalize("NFKC", text).casefold().rstrip(".\0")
    return NORMAL if label in NORMAL_WORDS else label
