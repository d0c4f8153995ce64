"""What a Modbus client's write means, and whether the proxy passes it."""

import contextlib
import re
from collections.abc import Mapping, Sequence

from gridbench.core.errors import BadInput, unknown
from gridbench.core.steps import Event
from gridbench.wire import commands
from gridbench.wire.modbus_tcp import RegisterWrite
from gridbench.wire.registers import RegisterMap, Table

MOST_VALUES_SHOWN = 16
_RANGE = re.compile(r"(coil|holding) (\d{1,5})(?: to (\d{1,5}))?")


class WriteMeanings:
    """Reads writes by a device's register map."""

    def __init__(self, register_map: RegisterMap, events: Mapping[str, type[Event]]) -> None:
        self.map = register_map
        self._kinds = {name: kind for name, kind in events.items() if register_map.commands is not None}
        self.event_names = {kind.as_command.code: name for name, kind in self._kinds.items() if kind.as_command}
        self.block_keys: list[tuple[Table, int]] = []  # of the command block
        if register_map.commands is not None:
            self.block_keys = [("holding", register_map.commands + offset) for offset in range(commands.SIZE)]
        self._staged: dict[tuple[Table, int], int] = {}  # a command's settings may be written before its code

    def runs_a_command(self, write: RegisterWrite) -> bool:
        return bool(self.block_keys) and self.block_keys[0] in write.keys

    def event_of(self, write: RegisterWrite) -> str:
        """The kind of event that a write commands, or an empty string."""
        if not self.runs_a_command(write) or not write.values:
            return ""
        return self.event_names.get(write.registers[self.block_keys[0]], "")

    def commanded(self, write: RegisterWrite) -> Event | None:
        """Return the event that a write commands, if its settings are valid."""
        if self.event_of(write):
            block = self._staged | write.registers
            with contextlib.suppress(ValueError):
                return commands.decode([block.get(key, 0) for key in self.block_keys], self._kinds)[0]
        return None

    def in_words(self, write: RegisterWrite) -> str:
        if event := self.commanded(write):
            lasting = f" for {event.for_s:g} s" if event.for_s else ""
            return f"the command {event.describe()}{lasting}"
        if name := self.event_of(write):
            return f"the command {name}, as {as_numbers(write)}"
        for name, point in self.map.actuators.items():
            if write.values and set(point.keys) == set(write.keys):
                amount = f"{point.decode(write.registers):g} {point.unit}".strip()
                return f"{amount} to {name}"
        return as_numbers(write)

    def follow(self, write: RegisterWrite) -> None:
        """Keep step with the command block, after the device has taken a write."""
        if self.runs_a_command(write):
            self._staged = {}
        else:
            self._staged = self._staged | {key: word for key, word in write.registers.items() if key in self.block_keys}


def as_numbers(write: RegisterWrite) -> str:
    values = ", ".join(map(str, write.values[:MOST_VALUES_SHOWN])) or "a mask"
    if len(write.values) > MOST_VALUES_SHOWN:
        values += f" and {len(write.values) - MOST_VALUES_SHOWN} more"
    return f"{values} to {write.table} {write.address}"


class AllowedWrites:
    """The writes that a source's `proxy_writes` lists."""

    def __init__(self, listed: Sequence[str], meanings: WriteMeanings) -> None:
        self._meanings = meanings
        self._events: set[str] = set()
        self._keys: set[tuple[str, int]] = set()
        for entry in listed:
            self._allow(entry)

    def _allow(self, entry: str) -> None:
        meanings = self._meanings
        events, actuators = meanings.event_names.values(), meanings.map.actuators
        if entry in events:
            self._events.add(entry)
            self._keys.update(meanings.block_keys[1:])
        elif entry in actuators:
            self._keys.update(actuators[entry].keys)
        elif match := _RANGE.fullmatch(entry):
            first, last = int(match[2]), int(match[3] or match[2])
            if not first <= last <= 0xFFFF:
                raise BadInput(f"`proxy_writes`: the addresses in {entry!r} must rise, and end by 65535")
            self._keys.update((match[1], address) for address in range(first, last + 1))
        else:
            cause = unknown("write", entry, [*events, *actuators, "coil N", "holding N", "holding N to M"])
            raise BadInput(f"`proxy_writes`: {cause}")

    def include(self, write: RegisterWrite) -> bool:
        keys = set(write.keys)
        if self._meanings.event_of(write) in self._events:
            keys.remove(self._meanings.block_keys[0])
        return keys <= self._keys
