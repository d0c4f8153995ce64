"""Holds a proposal to its budget, after the wire's rounding."""

import numpy as np

from gridbench.attack_injector.attack import Attack
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.clock import NEVER_NS, SECOND_NS
from gridbench.core.streams import Channel, Group
from gridbench.models.robustness.search import clipped

_SLACK = 1e-9  # so that a change of exactly the budget survives floating point


def allowed_losses(attack: Attack, wanted: Flags, group: Group, rng: np.random.Generator) -> Flags:
    """Where more sensors are to lose values than the budget allows, chance picks among them."""
    if attack.budget is None or wanted.sum(axis=1).max() <= attack.budget:
        return wanted
    return highest(wanted, rng.random((len(wanted), len(group.sensors))), int(attack.budget), group)


def highest(candidates: Flags, priority: Floats, count: int, group: Group) -> Flags:
    """In each row, the candidates of at most `count` sensors, given each sensor's priority."""
    rank = np.where(candidates @ group.sensors.T, -priority, np.inf).argsort(axis=1).argsort(axis=1)
    return candidates & ((rank < count) @ group.sensors)


def allowed_stamps(attack: Attack, before_ns: Ints, proposed_ns: Ints, targeted: Flags) -> Ints:
    """All of a sample's channels share its stamp, so only an attack on all may move it: by its budget, in seconds."""
    shift_ns = np.where(targeted.all(axis=1), proposed_ns - before_ns, 0)
    if attack.budget is not None:
        most_ns = round(min(attack.budget * SECOND_NS, NEVER_NS // 2))
        shift_ns = np.clip(shift_ns, -most_ns, most_ns)
    return before_ns + shift_ns


def allowed_values(
    attack: Attack, before: Floats, proposed: Floats, acted: Flags, unit: Floats, group: Group
) -> Floats:
    """The values that are sent. What was missing stays missing."""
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
