"""The joined stream of each detector that reads several."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from gridbench.bench.files.equipment import InstalledDetector
from gridbench.errors import BadInput
from gridbench.joining import Joiner, joined_name, sources_of
from gridbench.streams import Block, Note


class JoinedStreams:
    def __init__(
        self, detectors: Mapping[str, InstalledDetector], origin_ns: int, note: Callable[[Note], None]
    ) -> None:
        self._note = note
        self.joiners = {
            name: Joiner(one.taps, origin_ns, (one.detector.card.window - 1) / one.detector.card.rate_hz)
            for name, one in detectors.items()
            if one.taps
        }
        self._sources = {source for joiner in self.joiners.values() for source in sources_of(joiner.taps)}
        self._has_refused: set[str] = set()

    def add(self, block: Block) -> None:
        for name, joiner in self.joiners.items():
            try:
                joiner.add(block)
            except BadInput as error:  # a device that describes itself only once it is connected
                if name not in self._has_refused:
                    self._has_refused.add(name)
                    text = f"refuses this stream: {error}"
                    self._note(Note(int(block.time_ns[0]), "failure", joined_name(joiner.taps), text, name))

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
