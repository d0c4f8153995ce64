"""An emulated PMU: any plant as C37.118 blocks."""

import contextlib
from collections.abc import Callable, Hashable

import numpy as np

from gridbench.core.arrays import Floats
from gridbench.core.errors import BadInput
from gridbench.sim.devices.device import Device
from gridbench.sim.plants.description import channels_of
from gridbench.sim.plants.simulation import Sample
from gridbench.wire import c37118, synchrophasors
from gridbench.wire.c37118 import Command, Kind, PmuFrame
from gridbench.wire.synchrophasors import MAIN_CHANNELS, SentPmu

MAX_UNITS = 1000  # a configuration frame has room for no more
FREQUENCY, ROCOF = 0, 1  # among MAIN_CHANNELS

Send = Callable[[bytes], object]


class EmulatedPmu:
    """A channel with the name of one of MAIN_CHANNELS is sent as that, and a bus's currents as phasors.

    Every other is an analog value.
    """

    def __init__(self, device: Device, idcode: int) -> None:
        if len(device.units) > MAX_UNITS:
            raise BadInput(f"a PMU stream holds at most {MAX_UNITS} units")
        self._device, self._idcode = device, idcode
        units = {channel.name: channel.unit for channel in (*MAIN_CHANNELS, *device.channels)}
        if units["angle"] != "rad":
            raise BadInput(
                f"a PMU sends `angle` in rad, and this plant has it in {units['angle']!r}; rename the channel"
            )
        analogs = channels_of(units)[len(MAIN_CHANNELS) :]  # a PMU at a bus has none, and any other has no currents
        currents = [channels[len(device.channels) :] for channels in device.channels_of_units]
        self.channels_of_units = [MAIN_CHANNELS + own + analogs for own in currents]
        self._pmus = [
            SentPmu(unit, [one.name for one in own if not one.is_phase_angle], [one.name for one in analogs])
            for unit, own in zip(device.units, currents, strict=True)
        ]
        self.nominal_hz = 50.0 if device.simulation.nominal_hz == 50 else 60.0
        self.listeners: dict[Hashable, Send] = {}  # those that have turned the data on
        self._columns = [list(units).index(name) for name in device.channel_names]
        self._columns += range(len(MAIN_CHANNELS), len(MAIN_CHANNELS) + max(map(len, currents)))
        self._width = max(map(len, self.channels_of_units))
        self._last_hz: Floats | None = None
        try:
            self.configuration()
        except ValueError as error:
            raise BadInput(f"these PMUs cannot be sent as one stream: {error}") from None
        device.send = self._send

    def configuration(self, kind: Kind = Kind.CFG2) -> bytes:
        return synchrophasors.encode_configuration(
            self._idcode, self._pmus, self.nominal_hz, self._device.rate_hz, kind
        )

    def obey(self, piece: object, client: Hashable, send: Send) -> None:
        """As on a real PMU, a wrong ID code or CRC is ignored in silence."""
        if not (isinstance(piece, PmuFrame) and piece.kind == Kind.COMMAND and piece.idcode == self._idcode):
            return
        match int.from_bytes(piece.body[:2]):
            case Command.DATA_OFF:
                self.listeners.pop(client, None)
            case Command.DATA_ON:
                self.listeners[client] = send
            case Command.SEND_HEADER:
                send(c37118.encode(Kind.HEADER, self._idcode, b"An emulated PMU of gridbench"))
            case Command.SEND_CFG1:
                send(self.configuration(Kind.CFG1))
            case Command.SEND_CFG2:
                send(self.configuration())

    def _send(self, stamp_ns: int, sample: Sample) -> None:
        blocks = np.full((len(sample.values), self._width), np.nan)
        blocks[:, self._columns] = sample.values
        frequency_hz = blocks[:, FREQUENCY]
        if ROCOF not in self._columns:
            last_hz = frequency_hz if self._last_hz is None else self._last_hz
            blocks[:, ROCOF] = (frequency_hz - last_hz) * self._device.rate_hz
        self._last_hz = frequency_hz
        frame = synchrophasors.encode_data(self._idcode, stamp_ns, self._pmus, blocks.tolist())
        for send in list(self.listeners.values()):
            with contextlib.suppress(OSError):
                send(frame)
