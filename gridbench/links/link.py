"""What every kind of link does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from gridbench.attack_injector.attacks.actuator import Actuator
from gridbench.attack_injector.proxies.proxy import Proxy
from gridbench.ingest.inbox import Inbox
from gridbench.ingest.source import Source
from gridbench.settings import Settings, wrong
from gridbench.sim.devices.device import Device
from gridbench.steps import Event


class Link(ABC):
    source: Source
    device: Device | None = None
    plant: str | None = None  # the kind of plant whose events it can cause
    proxy: Proxy | None = None  # set by `open` or `wire_directly`
    actuators: Collection[str] = ()  # those that the bench may write to
    closed_loop = False  # its readings reach a controller

    @abstractmethod
    def wire_directly(self) -> None:
        """For virtual time: the device's bytes reach the source with no socket between."""

    @abstractmethod
    def open(self, services: ExitStack) -> str:
        """For a live run: put any emulator on a real wire, and return the URL that the source is to read."""

    def resume(self, bench_id: str, services: ExitStack) -> None:  # noqa: B027 (optional)
        """Take up where this bench's last run left off, if the wire keeps what was missed."""

    def truth_at(self, time_ns: int) -> tuple[str, int] | None:
        """The true label at a recent bench time and its onset, if an emulator knows them while its link is silent."""
        return None

    def expect_events(self) -> None:  # noqa: B027 (optional)
        """The drill will command events."""

    def actuate(self, attack: Actuator, start_ns: int, end_ns: Callable[[], int], rng: np.random.Generator) -> None:
        raise NotImplementedError

    @abstractmethod
    def command(self, event: Event, start_ns: int) -> None:
        """Cause an event at a bench time."""


class LinkSettings(Settings):
    if_silent: ClassVar[str] = "is the device on?"
    kind: str
    url: str | None = None
    emulate: Any = None
    keep_raw: bool = False
    """Save the source's bytes as they came, in the run's folder."""

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if self.url is None and self.emulate is None:
            raise ValueError("needs `url` for hardware, or `emulate` for an emulator")
        if self.url is not None and self.emulate is not None and self.kind != "mqtt":
            raise wrong("url", "give either `url` or `emulate`, not both")
        if self.keep_raw and self.kind == "modbus":
            raise wrong("keep_raw", "a Modbus device is polled, and sends no stream of bytes")
        return self

    def check_up(self, working: bool) -> Iterable[str]:
        """For `doctor`: what further tries on the hardware show to be wrong."""
        return ()

    def link(self, name: str, inbox: Inbox, rng: np.random.Generator) -> Link:
        raise NotImplementedError
