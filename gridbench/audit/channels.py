"""The channels that an attacker can change, with the noise and the range of their readings."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gridbench.bench.files.installed import InstalledDetector
from gridbench.core.arrays import Floats
from gridbench.core.blocks import Block
from gridbench.core.labels import ABSENT, NORMAL

CALM_SAMPLES = 500  # at least, from which the noise is estimated
MAD_TO_DEVIATION, OUTLIER_DEVIATIONS = 1.4826, 4
NOISELESS_SHARE = 1e-4  # of a channel's reach, which stands in for its noise where it has none
LEAST_LARGEST, LEAST_PLAUSIBLE = 1000, 100  # times the noise


class AuditedChannel(NamedTuple):
    """Its changes are counted in `noise_unit`."""

    target: str  # as a drill on the real bench names it
    sensor: str  # likewise, or the zone that it is in
    stream: int  # among those that the detector judges together
    column: int  # among the detector's channels
    unit: str
    noise: float  # its standard deviation in calm time; 0 if it has none
    noise_unit: float  # the noise, if there is any
    usual: float  # its median reading
    typical: float  # the size of its readings
    largest: float  # change that is tried
    plausible_fall: float  # from its usual reading to the lowest that it gave, but for the briefest
    plausible_rise: float

    @property
    def sign(self) -> float:
        return -1.0 if self.usual < 0 else 1.0


Channels = tuple[AuditedChannel, ...]


def united(groups: Iterable[Channels]) -> Channels:
    """Each channel once, though zones may overlap."""
    by_target: dict[str, AuditedChannel] = {}
    for channels in groups:
        for channel in channels:
            by_target.setdefault(channel.target, channel)
    return tuple(by_target.values())


def channels_of(installed: InstalledDetector, block: Block, stream: int, names_stream: bool) -> list[AuditedChannel]:
    """`block` is one stream's run with no attack."""
    card = installed.detector.card
    own_prefix = "" if installed.joined_channels else f"{installed.source}."
    prefix = f"{block.group.streams[block.stream[0]]}." if names_stream else own_prefix
    calm = _calmest(block)
    names, places = list(card.channels), card.columns_in(block.group)
    channels = []
    for sensor, columns in installed.parties.items():
        sensor = prefix + sensor.removeprefix(own_prefix) if names_stream else sensor
        for column in columns:
            values, channel = block.clean[:, places[column]], block.group.channels[places[column]]
            present = values[~np.isnan(values)] if not np.isnan(values).all() else np.zeros(1)
            lowest, low, usual, high, highest = np.quantile(present, [0.001, 0.01, 0.5, 0.99, 0.999]).tolist()
            typical = float(np.median(np.abs(present)))
            reach = max(4 * (highest - lowest), 2 * typical)
            noise = max(_noise(np.where(calm, values, np.nan)), channel.step / 12**0.5)
            noise = noise if noise > 1e-6 * typical else 0.0  # that much comes of single precision
            noise_unit = noise or NOISELESS_SHARE * (reach or 100)
            audited = AuditedChannel(
                target=prefix + names[column],
                sensor=sensor,
                stream=stream,
                column=column,
                unit=channel.unit,
                noise=noise,
                noise_unit=noise_unit,
                usual=usual,
                typical=typical or noise_unit,
                largest=max(reach / noise_unit, LEAST_LARGEST),
                plausible_fall=max((usual - low) / noise_unit, LEAST_PLAUSIBLE),
                plausible_rise=max((high - usual) / noise_unit, LEAST_PLAUSIBLE),
            )
            channels.append(audited)
    return channels


def _calmest(block: Block) -> Floats:
    """The samples that are longest after an event, whose swings would pass for noise."""
    samples = np.arange(len(block))
    is_normal = np.isin(block.truth, [NORMAL, ABSENT])
    last_event = np.maximum.accumulate(np.where(is_normal, -np.inf, samples))
    since = samples - last_event
    least = np.sort(since)[-min(CALM_SAMPLES, len(since))]
    return is_normal & (since >= least)


def _noise(values: Floats) -> float:
    """From second differences, in which a slow wander leaves next to nothing."""
    bends = np.abs(np.diff(values, 2))
    bends = bends[~np.isnan(bends)]
    if not len(bends):
        return 0.0
    usual = bends[bends <= OUTLIER_DEVIATIONS * MAD_TO_DEVIATION * np.median(bends)]
    return float(np.sqrt(np.mean(usual**2) / 6))
