"""The proxy of a GOOSE source. Beside the attacked values, it carries the attacks on the numbers of states."""

import math
from collections.abc import Collection, Iterator, Mapping

from gridbench.attack_injector.attacks.goose import OLD_STATE, STATE_AHEAD
from gridbench.attack_injector.proxies.points import PointProxy
from gridbench.core.blocks import Block
from gridbench.core.steps import Event
from gridbench.ingest.points.rows import PointRow
from gridbench.ingest.points.source import PointSource
from gridbench.sim.devices.point_server import PointServer
from gridbench.wire.goose.forging import ForgingPublisher, Replaying, RunningAhead
from gridbench.wire.points.records import INVALID, Update


class GooseProxy(PointProxy):
    def __init__(
        self,
        source: PointSource,
        server: PointServer,
        events: Mapping[tuple[str, float], Event],
        passed: Collection[str],
        publishers: Collection[ForgingPublisher],
    ) -> None:
        super().__init__(source, server, events, passed)
        columns = {point.key: column for column, point in enumerate(self._points)}
        self._columns = {publisher: [columns[key] for key in publisher.held] for publisher in publishers}

    def flush(self) -> None:
        if self._source.is_dead:  # no forged state may hide that
            for publisher in self._columns:
                publisher.forgery = None
        super().flush()

    def _updates(self, came: PointRow, block: Block, row: int) -> Iterator[tuple[int, Update]]:
        for publisher, columns in self._columns.items():
            forgery = self._forgery(came, block, row, columns)
            if forgery or publisher.forgery:  # the frames may change although no value does
                yield from ((column, self._sent[column]) for column in columns if column in self._sent)
            publisher.forgery, publisher.row_ns = forgery, came.time_ns
        yield from super()._updates(came, block, row)

    def _forgery(self, came: PointRow, block: Block, row: int, columns: list[int]) -> Replaying | RunningAhead | None:
        if block.attack[row] not in (OLD_STATE, STATE_AHEAD) or not block.touched[row, columns].all():
            return None
        if block.attack[row] == OLD_STATE:
            return Replaying(int(block.seen_device_ns[row]))
        true = {}
        for column in columns:
            point, value, quality = self._points[column], came.values[column], came.qualities[column]
            quality |= INVALID if math.isnan(value) else 0
            true[point.key] = Update(point.key, (value - point.offset) / point.scale, quality, came.stamps_ns[column])
        return RunningAhead(true)
