"""The joined stream of each detector that reads several."""

from collections.abc import Callable, Iterator, Sequence

from gridbench.bench.files.equipment import Equipment
from gridbench.core.blocks import Block
from gridbench.core.errors import BadInput
from gridbench.core.joining import Joiner, joined_name, sources_of
from gridbench.core.notes import Note


class JoinedStreams:
    def __init__(self, equipment: Equipment, origin_ns: int, note: Callable[[Note], None]) -> None:
        self._note = note
        self.joiners = {}
        for name, installed in equipment.detectors.items():
            if installed.joined_channels:
                card = installed.detector.card
                span_s = (card.window - 1) / card.rate_hz
                self.joiners[name] = Joiner(
                    installed.joined_channels, origin_ns, equipment.groups, installed.joining, span_s
                )
        self._late: set[tuple[str, str]] = set()  # each detector, with its streams that have been noted as out of step
        self._sources = {source for joiner in self.joiners.values() for source in sources_of(joiner.joined_channels)}
        self._has_refused: set[str] = set()

    def add(self, block: Block) -> None:
        for name, joiner in self.joiners.items():
            try:
                joiner.add(block)
            except BadInput as error:  # a device that describes itself only once it is connected
                if name not in self._has_refused:
                    self._has_refused.add(name)
                    text = f"refuses this stream: {error}"
                    self._note(Note(int(block.time_ns[0]), "failure", joined_name(joiner.joined_channels), text, name))

    def note_late_streams(self, detector: str, time_ns: int) -> None:
        for stream, ahead_s in self.joiners[detector].out_of_step_s().items():
            if (detector, stream) not in self._late:
                self._late.add((detector, stream))
                text = (
                    f"its frames come {abs(ahead_s):,.1f} s {'before' if ahead_s > 0 else 'after'} the others with the "
                    "same stamp, and are left out; set its clock or its `time_offset`, or give the detector a longer "
                    "`wait` or `align: arrival`"
                )
                self._note(Note(time_ns, "clock", stream, text, detector))

    def end(self, source: str, time_ns: int) -> None:
        for joiner in self.joiners.values():
            joiner.end(source, time_ns)

    def in_order(self, blocks: Sequence[Block]) -> Iterator[Block]:
        """The samples that may be joined come one at a time, as they arrived."""
        yield from (block for block in blocks if block.group.source not in self._sources)
        joinable = [block for block in blocks if block.group.source in self._sources]
        rows = [
            (time_ns, at, row) for at, one in enumerate(joinable) for row, time_ns in enumerate(one.time_ns.tolist())
        ]
        for _, at, row in sorted(rows):
            yield joinable[at].take(slice(row, row + 1))
