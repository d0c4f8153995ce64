"""Aims an attack at a detector of several streams. It plans for all of them, and each stream takes its own part."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gridbench.attack_injector.attack import Proposal, View
from gridbench.attack_injector.injector import ActiveAttack
from gridbench.core.arrays import Floats, Ints
from gridbench.core.blocks import Block, Rows
from gridbench.core.clock import SECOND_NS
from gridbench.core.history import History
from gridbench.core.joining import Joiner, wiring
from gridbench.core.labels import ABSENT
from gridbench.core.streams import Group

Ask = Callable[[ActiveAttack, View], Proposal | None]


def ask_across(active: ActiveAttack, view: View, block: Block, joiner: Joiner, ask: Ask) -> Proposal | None:
    """`block` is one sample, and the joiner has had all that came before it."""
    places, columns = wiring(joiner.joined_channels, view.group, view.group.streams[view.stream[0]])
    group = joiner.group
    if group is None or not places:
        return None
    assert active.detector is not None
    ages_ns = active.detector.card.window_rule(group).ages_ns
    clean, seen = joiner.windows(int(block.time_ns[0]), ages_ns)
    targeted = joiner.picked(active.selection.row)
    seen[-1, targeted] = clean[-1, targeted]  # what it sent on the other streams is planned anew
    clean[-1, places], seen[-1, places] = block.clean[0, columns], view.values[0, columns]
    unit = active.scale.copy() if active.scale is not None and active.attack.unit == "model" else np.ones(len(targeted))
    whole = replace(
        view,
        group=group,
        stream=np.zeros(1, np.int64),
        values=seen[-1:].copy(),
        targeted=targeted[None],
        unit=unit,
        zones=np.array([[joiner.picked(zone.row) for zone in active.zones]]) if active.zones else None,
        memory=active.memory[group],
        _history=_history_of(group, ages_ns, clean, seen),
        _position=np.array([len(ages_ns) - 1]),
    )
    proposal = ask(active, whole)
    if proposal is None:
        return None
    values, acted = view.values.copy(), np.zeros(view.values.shape, bool)
    values[:, columns] = proposal.values[:, places]
    acted[:, columns] = True if proposal.acted is None else proposal.acted[:, places]
    return Proposal(values, acted, proposal.device_ns)


def _history_of(group: Group, ages_ns: Ints, clean: Floats, seen: Floats) -> History:
    """Make a history that holds just the window."""
    count = len(ages_ns)
    zeros, unknown = np.zeros(count, np.int64), np.full(count, ABSENT, object)
    block = Block.of_clean(Rows(group, zeros, zeros, unknown, zeros), -ages_ns, zeros, clean, unknown)
    block.seen = seen
    history = History(group, ages_ns[0] / SECOND_NS)
    history.append(block, np.arange(count))
    return history
