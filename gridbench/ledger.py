"""The account of every frame: received = stored + rejected."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Account:
    received: int = 0  # counted where frames come in
    stored: int = 0  # counted by the journal, apart, so that the balance can fail
    missed: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)  # stored, with a doubt

    def summary(self) -> dict[str, Any]:
        counts = {"received": self.received, "stored": self.stored, "rejected": dict(self.rejected)}
        return counts | {"missed": self.missed} | ({"flagged": dict(self.flagged)} if self.flagged else {})


class Ledger:
    def __init__(self) -> None:
        self.streams: defaultdict[str, Account] = defaultdict(Account)
        self.links: defaultdict[str, Counter[str]] = defaultdict(Counter)  # each source's failures, by reason

    def summary(self) -> dict[str, Any]:
        return {
            "streams": {name: self.streams[name].summary() for name in sorted(self.streams)},
            "links": {source: dict(failures) for source, failures in sorted(self.links.items())},
        }
