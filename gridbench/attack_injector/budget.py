"""Holds a proposal to its budget, after the wire's rounding."""

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.models.perturbing import clipped
from gridbench.streams import Channel, Flags, Floats, Group

_SLACK = 1e-9  # so that a change of exactly the budget survives floating point


def enforce(attack: Attack, before: Floats, proposed: Floats, acted: Flags, unit: Floats, group: Group) -> Floats:
    """The values that are sent. What was missing stays missing."""
    if attack.drops:
        lost = acted & np.isnan(proposed) & ~np.isnan(before)
        if attack.budget is not None:
            lost &= lost.cumsum(axis=1) <= attack.budget
        return np.where(lost, np.nan, before)
    change = np.where(acted & np.isfinite(proposed) & ~np.isnan(before), proposed - before, 0.0)
    if attack.budget is not None:
        change = clipped(np.clip(change / unit, -1e100, 1e100), attack.budget, attack.norm) * unit
    sent = before.copy()
    for channel, columns in group.wires:
        start, wanted = before[:, columns], change[:, columns]
        value = channel.rounded(start + wanted)
        if attack.budget is not None:
            value = _not_beyond(channel, value, start, np.abs(wanted) * (1 + _SLACK))
        sent[:, columns] = np.where(wanted == 0, start, value)
    return sent


def _not_beyond(channel: Channel, value: Floats, start: Floats, most: Floats) -> Floats:
    """Where rounding went past what was allowed, take the wire's next value back towards the start."""
    if channel.step:
        back = channel.rounded(value - np.sign(value - start) * channel.step)
    else:
        kind = np.float32 if channel.single else np.float64
        back = np.nextafter(value.astype(kind), start.astype(kind)).astype(np.float64)
    value = np.where(np.abs(value - start) > most, back, value)
    return np.where(np.abs(value - start) > most, start, value)
