"""The points of a Modbus device that a drill can write."""

import math

from gridbench.core.errors import BadInput
from gridbench.ingest.sources.modbus import ModbusSource
from gridbench.ingest.writes import PendingCommand
from gridbench.wire.registers import LARGEST_SINGLE, Point, RegisterMap


def writable_points(register_map: RegisterMap) -> dict[str, Point]:
    points = register_map.points | register_map.actuators
    return {name: point for name, point in points.items() if point.table in ("holding", "coil")}


def check_fits(point: Point, value: float) -> None:
    """Refuse a value that the point would round or clip, since the device would then get another."""
    if point.scale_factor is not None:
        raise BadInput("a point that is written takes a fixed `scale`, and no `scale_factor`")
    if point.is_float:
        if abs(value / point.scale) > LARGEST_SINGLE:
            raise BadInput(f"{value:g} is too large for this point")
        return
    carried = point.decode(point.encode(value) or {})
    if not math.isclose(carried, value, rel_tol=1e-12):
        low, high = point.channel("").limits
        raise BadInput(f"the point takes {low:.15g} to {high:.15g} in steps of {point.scale:g}, and not {value:.15g}")


class WrittenModbusSource(ModbusSource):
    """A Modbus source that also sets the points of its map, through the connection that polls them."""

    def set(self, point: Point, value: float, command: PendingCommand) -> None:
        if point.table == "coil":
            self.switch(point.address, bool(value), command)
        else:
            self._writes.append((command, lambda client, may_send: client.write(*point.as_write(value), may_send)))
