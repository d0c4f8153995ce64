"""What every kind of link does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from gridbench.attack_injector.attacks.actuator import Writer
from gridbench.attack_injector.proxies.control_loop import Actuate, ControlLoop
from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.core.errors import BadInput, unknown
from gridbench.core.settings import Settings, wrong
from gridbench.core.steps import Event
from gridbench.core.streams import MAX_STREAMS
from gridbench.ingest.inbox import Inbox, Reading, Rejected
from gridbench.ingest.source import Source
from gridbench.ingest.timed_writes import TimedCommand
from gridbench.ingest.writes import PendingCommand
from gridbench.links.ports import LocalPort
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.description import Emulation, Instrument, PlantDescription, plant_with_channels
from gridbench.sim.plants.recorded import emulation_of_file
from gridbench.sim.plants.registry import PLANTS

LOOPBACK = "127.0.0.1"

UnitIds = Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(max_length=MAX_STREAMS)]


class Writable(NamedTuple):
    """What the steps `write` and `publish` can send through a link."""

    is_allowed: bool  # its source is marked `writable`
    points: Mapping[str, Callable[[float], None]]  # each raises BadInput for a value that it cannot take
    if_no_points: str = "that needs a source of the kind modbus, packed, iec104, dnp3 or goose"
    has_topics: bool = False
    events: Mapping[tuple[str, float], Event] = {}  # by a point and a value, where the map says what those cause

    def check_allowed(self, source: str) -> None:
        if not self.is_allowed:
            raise BadInput(f"the bench sends nothing to {source} unless that source is marked `writable: true`")

    def check_for(self, source: str, point: str) -> Callable[[float], None]:
        """Return the check of a point's values. Raises BadInput if that point may not be written."""
        if not self.points:
            raise BadInput(f"{source} has no point that can be written: {self.if_no_points}")
        self.check_allowed(source)
        if point not in self.points:
            raise BadInput(unknown("writable point", point, self.points))
        return self.points[point]


def source_and_point(target: str, sources: Collection[str]) -> tuple[str, str]:
    """Split a name such as rts.breaker1. Either part may have dots of its own."""
    if "." not in target:
        raise BadInput("name a source and one of its points, as in rts.breaker1")
    fitting = [name for name in sources if target.startswith(f"{name}.")]
    if not fitting:
        raise BadInput(unknown("source", target.partition(".")[0], sources))
    source = max(fitting, key=len)
    return source, target.removeprefix(f"{source}.")


def writable_actuators(device: Device, is_allowed: bool) -> Writable:
    return Writable(is_allowed, dict.fromkeys(device.plant.actuators, _check_percent), "its plant has no actuators")


def _check_percent(value: float) -> None:
    if not 0 <= value <= 100:
        raise BadInput(f"an actuator is set from 0 to 100%, and not to {value:g}")


def device_for_a_map(
    emulation: Emulation, names: Sequence[str], rate_hz: float, nominal_hz: float | None, rng: np.random.Generator
) -> Device:
    """A device that sends those channels of its plant that a map names."""
    if emulation.channels:
        raise BadInput("the map says which channels are sent, so leave `channels` out")
    plant = emulation.description
    for name in names:
        if name not in plant.units:
            raise BadInput(f"{plant.name} cannot fill the map: {unknown('channel', name, plant.units)}")
    return Device(emulation.model_copy(update={"channels": tuple(names)}), rng, rate_hz, nominal_hz)


class Link(ABC):
    """Joins a source to hardware, or to an emulated device."""

    tells_its_truth = True  # otherwise the events that it is commanded give its samples their labels

    def __init__(self, source: Source, device: Device | None, rng: np.random.Generator) -> None:
        self.source, self.device, self._rng = source, device, rng
        self.proxies: list[Proxy] = []  # known once the link is wired or opened
        self._control_loop: ControlLoop | None = None

    @property
    def plant(self) -> PlantDescription | None:
        """The plant whose events it can cause."""
        return self.device.plant if self.device else None

    @property
    def actuators(self) -> Collection[str]:
        """Those that the bench may write to."""
        return self.device.plant.actuators if self.device else ()

    @property
    def writable(self) -> Writable:
        return Writable(is_allowed=False, points={})

    @abstractmethod
    def wire_directly(self) -> None:
        """For virtual time: the device's bytes reach the source with no socket between."""

    @abstractmethod
    def open(self, services: ExitStack) -> str:
        """For a live run: put any emulator on a real wire, and return the URL that the source is to read."""

    def resume(self, bench_id: str, runs_folder: Path, services: ExitStack) -> None:  # noqa: B027 (optional)
        """Take up where this bench's last run left off, if the wire keeps what was missed."""

    def hand_over(self, run_folder: Path) -> None:  # noqa: B027 (optional)
        """All that came is stored. Leave what the next run needs to `resume`."""

    def raw_bytes(self, item: Reading | Rejected) -> bytes:
        """What `keep_raw` saves of it."""
        return item.raw or b""

    def ask_to_stop(self) -> None:
        """The run is over. All that the link has started is to end at once, and not one after another."""
        self.source.ask_to_stop()

    def command(self, event: Event, start_ns: int) -> PendingCommand | None:
        """Cause an event at a bench time. Where that may fail, it returns what tells how it went."""
        assert self.device is not None
        self.device.schedule(event, start_ns)
        return None

    def write(self, point: str, value: float, command: PendingCommand) -> None:
        """Set one of the hardware's `writable` points. The command is claimed first, and then confirmed or failed."""
        raise NotImplementedError

    def set_in_plant(self, point: str, value: float, at_ns: int) -> None:
        """Set one of an emulated plant's `writable` points, at a bench time."""
        assert self.device is not None
        self.device.actuate(point, value, at_ns)

    def publish(self, topic: str, payload: str, command: TimedCommand) -> None:
        """Send a message, as `write` sends a value. This may block."""
        raise NotImplementedError

    def actuate(self, writer: Writer) -> None:
        assert self._control_loop is not None
        self._control_loop.writers.append(writer)

    def close_control_loop(self, actuate: Actuate | None = None) -> None:
        """Run the emulated plant's controller and attackers inside the bench, if it has actuators."""
        if self.device and self.actuators:
            group = self.source.groups[0]
            self._control_loop = ControlLoop(self.device, group, self._rng, actuate or self.device.actuate)
            self.proxies.append(self._control_loop)


class LinkSettings(Settings):
    if_silent: ClassVar[str] = "is the device on?"
    emulates_at_a_url: ClassVar[bool] = False  # `url` and `emulate` may be given together
    native_channels: ClassVar[Sequence[str]] = ()  # a plant that has these is the one that it emulates by default
    instrument: ClassVar[Instrument] = "meter"
    library: ClassVar[str | None] = None  # its version is recorded with each run

    kind: str = ""
    """The protocol."""
    url: str | None = None
    """The address of the hardware. Give this or `emulate`."""
    emulate: SerializeAsAny[Emulation] | None = None
    """An emulated device in place of the hardware, with its `plant` and that plant's settings."""
    keep_raw: bool = False
    """Save the source's bytes as they came, in the run's folder."""

    @field_validator("emulate", mode="plain", json_schema_input_type=Emulation | None)
    @classmethod
    def _of_a_known_plant(cls, data: Any, info: ValidationInfo) -> Emulation | None:
        if data is None:
            return None
        context = {"plants": PLANTS, "instrument": cls.instrument, **(info.context or {})}
        if isinstance(data, dict) and data.get("recording") and data.get("plant") is None:
            return emulation_of_file(data, context, cls.native_channels)
        default = plant_with_channels(PLANTS, cls.native_channels) or next(iter(PLANTS.values()))
        return Emulation.chosen(data, context, default)

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if self.url is None and self.emulate is None:
            raise ValueError("needs `url` for hardware, or `emulate` for an emulator")
        if self.url is not None and self.emulate is not None and not self.emulates_at_a_url:
            raise wrong("url", "give either `url` or `emulate`, not both")
        return self

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        raise NotImplementedError

    @property
    def expected_units(self) -> Sequence[str | int]:
        """Where its streams name themselves, the units that are due from the start."""
        return ()

    def expected_streams(self, source: str) -> list[str]:
        return [f"{source}/{unit}" for unit in dict.fromkeys(self.expected_units)]

    @property
    def local_ports(self) -> list[LocalPort]:
        return []

    def for_doctor(self) -> Self:
        """Settings with which `doctor` disturbs no bench that is running."""
        return self

    def written_read_only(self) -> dict[str, Any]:
        """Write these settings so that no client of the proxy can write to the hardware."""
        return {key: value for key, value in self.written().items() if key != "writable"}

    def check_up(self, working: bool) -> Iterable[str]:
        """For `doctor`: what further tries on the hardware show to be wrong."""
        return ()

    def explain_lag(self, lag_s: float) -> str | None:
        """For `doctor`: what to do about a device whose clock is this far behind, if that is known of its kind."""
        return None

    def explain_flag(self, flag: str, flagged: int, readings: int) -> str | None:
        """For `doctor`: what is wrong if so many readings have this flag, if anything is."""
        return f"the device flags its readings as {flag}"
