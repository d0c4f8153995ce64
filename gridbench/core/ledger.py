"""The account of every frame: received = stored + rejected."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from gridbench.core.records import JsonRecord


@dataclass(slots=True)
class Account:
    received: int = 0  # counted where frames come in
    stored: int = 0  # counted by the journal, apart, so that the balance can fail
    missed: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    flagged: Counter[str] = field(default_factory=Counter)  # stored, with a doubt

    def as_json(self) -> dict[str, Any]:
        counts = {"received": self.received, "stored": self.stored, "rejected": self.rejected, "missed": self.missed}
        return counts | {"flagged": self.flagged} if self.flagged else counts


class StreamCounts(JsonRecord):
    received: int
    stored: int
    rejected: dict[str, int]
    missed: int
    flagged: dict[str, int] = Field(default_factory=dict)

    @property
    def is_troubled(self) -> bool:
        return bool(self.rejected or self.missed)


class Ledger:
    def __init__(self) -> None:
        self.streams: defaultdict[str, Account] = defaultdict(Account)
        self.links: defaultdict[str, Counter[str]] = defaultdict(Counter)  # each source's failures, by reason

    def stream_counts(self) -> dict[str, StreamCounts]:
        return {name: StreamCounts(**self.streams[name].as_json()) for name in sorted(self.streams)}

    def link_failures(self) -> dict[str, dict[str, int]]:
        return {source: dict(failures) for source, failures in sorted(self.links.items())}
