"""Makes the attacked twin, one sample at a time, so that no attack can see ahead."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gridbench.attack_injector import budget
from gridbench.attack_injector.attack import (
    Attack,
    AttackFailed,
    AttackLost,
    Proposal,
    QueryFailed,
    View,
    checked_proposal,
)
from gridbench.attack_injector.targets import Selection
from gridbench.core.arrays import Flags, Floats, Ints, differs
from gridbench.core.blocks import Block
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import BadInput
from gridbench.core.history import History
from gridbench.core.joining import JoinedChannel, wiring
from gridbench.core.streams import Group, sensor_channels
from gridbench.models.detectors.detector import Detector
from gridbench.sim.devices.device_copy import DeviceCopy


@dataclass
class Effect:
    """What came of an attack, over all its occurrences."""

    samples: int = 0  # those that it had the chance to change
    failure: str = ""  # the cause of its first failure


@dataclass(eq=False)
class ActiveAttack:
    """One occurrence of an attack."""

    attack: Attack
    start_ns: int
    end_ns: int
    selection: Selection
    rng: np.random.Generator
    detector: Detector | None = None
    scale: Floats | None = None  # the normalised unit of each of that detector's channels
    joined_channels: tuple[JoinedChannel, ...] = ()  # those channels, if they are of several streams
    zones: Sequence[Selection] = ()  # the bench's, if its budget counts them
    place: int = 0  # in the timeline
    is_given_up: bool = False  # it was too slow, and is not asked again
    effect: Effect = field(default_factory=Effect)
    memory: defaultdict[Group, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))
    shared: dict[Any, Any] = field(default_factory=dict)  # its memory for all groups
    device_copies: dict[str, DeviceCopy] = field(default_factory=dict)  # by source, for a counterfeit

    def copy(self) -> "ActiveAttack":
        """Make a second occurrence of a built-in attack, which will do just what this one would."""
        memory: defaultdict[Group, dict[Any, Any]] = defaultdict(dict)
        for group, own in self.memory.items():
            memory[group] = {name: copy(kept) for name, kept in own.items()}
        return replace(self, rng=deepcopy(self.rng), effect=Effect(), memory=memory, shared=deepcopy(self.shared))

    def unit(self, block: Block) -> Floats:
        """Against a detector of several streams, a block holds one stream."""
        group = block.group
        unit = np.ones(len(group.channels))
        if self.joined_channels:
            places, columns = wiring(self.joined_channels, group, group.streams[block.stream[0]])
            unit[columns] = self.scale[places] if self.scale is not None and self.attack.unit == "model" else 1
        elif self.detector and (self.attack.unit == "model" or self.attack.needs != "nothing"):
            columns = self.detector.card.columns_in(group)
            unit[columns] = self.scale if self.attack.unit == "model" else 1
        return unit

    def zones_in(self, block: Block, rows: Ints) -> Flags | None:
        """Rows by zones by channels."""
        if not self.zones:
            return None
        return np.stack([zone.mask(block.group)[block.stream[rows]] for zone in self.zones], axis=1)

    def sensors(self, block: Block) -> Flags:
        """Sensors by channels. An attack that is aimed across streams counts them as its detector does."""
        group = block.group
        if not self.joined_channels or self.attack.needs == "nothing":
            return group.sensors
        names = group.channel_names
        for place, column in zip(*wiring(self.joined_channels, group, group.streams[block.stream[0]]), strict=True):
            names[column] = self.joined_channels[place].name
        return sensor_channels(names)


class _UnderWay(NamedTuple):
    """An attack that acts on some of a block."""

    active: ActiveAttack
    hit: Flags  # the rows
    targeted: Flags  # rows by channels
    unit: Floats


def ask_attack(active: ActiveAttack, view: View) -> Proposal | None:
    """Where an attack fails, the sample passes as it is."""
    try:
        return checked_proposal(active.attack, view)
    except AttackFailed as failure:
        # A detector may well raise on a window with holes, such as those of a run's first second.
        excused = isinstance(failure, QueryFailed) and np.isnan(view.windows()[0]).any()
        if not excused:
            active.effect.failure = active.effect.failure or str(failure)
        active.is_given_up |= isinstance(failure, AttackLost)
        return None


def inject(
    block: Block,
    position: Ints,
    ranks: Ints,
    history: History,
    attacks: Sequence[ActiveAttack],
    ask: Callable[[ActiveAttack, View], Proposal | None] = ask_attack,
) -> None:
    """Change the block's attacked twin in place. Attacks on one sample act in the order given."""
    under_way = list(_under_way(block, attacks))

    def act(one: _UnderWay, rows: Ints) -> None:
        rows, active = rows[one.hit[rows]], one.active
        if not len(rows):
            return
        # The view gets copies, so that an attack cannot widen its own targets or units.
        view = View(
            block.group,
            block.stream[rows],
            block.seen[rows],
            block.seen_device_ns[rows],
            one.targeted[rows],
            (block.time_ns[rows] - active.start_ns) / SECOND_NS,
            one.unit.copy(),
            active.rng,
            active.memory[block.group],
            active.detector,
            history,
            position[rows],
            active.place,
            active.zones_in(block, rows),
            active.shared,
            active.device_copies.get(block.group.source),
        )
        if active.attack.sets_quality:
            view = replace(view, held_back=block.held_back[rows])
        if proposal := ask(active, view):
            _apply(active, proposal, block, rows, one.targeted[rows], one.unit)
            history.record_attack(block, rows, position, active.place)

    while under_way and under_way[0].active.attack.is_memoryless:
        act(under_way.pop(0), np.argsort(ranks, kind="stable"))
    if under_way:
        for rank in np.unique(ranks[np.any([one.hit for one in under_way], axis=0)]):
            turn = np.flatnonzero(ranks == rank)
            for one in under_way:
                act(one, turn)


def _under_way(block: Block, attacks: Sequence[ActiveAttack]) -> Iterator[_UnderWay]:
    for active in attacks:
        targeted = active.selection.mask(block.group)[block.stream]
        hit = (block.time_ns >= active.start_ns) & (block.time_ns < active.end_ns) & targeted.any(axis=1)
        if hit.any():
            with contextlib.suppress(BadInput):  # its detector refuses this stream, and the run says so
                yield _UnderWay(active, hit, targeted, active.unit(block))


def _apply(active: ActiveAttack, proposal: Proposal, block: Block, rows: Ints, targeted: Flags, unit: Floats) -> None:
    attack = active.attack
    before = block.seen[rows]
    acted = targeted if proposal.acted is None else targeted & proposal.acted
    if attack.drops:
        parties = budget.BudgetedParties.of(active.sensors(block), active.zones_in(block, rows), len(rows))
        lost = budget.allowed_losses(attack, acted & np.isnan(proposal.values) & ~np.isnan(before), parties, active.rng)
        sent = np.where(lost, np.nan, before)
        # A budget of 0 is a control: it touches what it would have dropped, and so has an SOP.
        acted = acted if attack.budget == 0 else lost
    elif attack.replaces_readings and attack.budget is None:
        is_dropped = np.isnan(before) & ~np.isnan(block.clean[rows])
        sent = budget.replaced_values(before, proposal.values, acted & ~is_dropped, block.group)
    else:
        sent = budget.allowed_values(attack, before, proposal.values, acted, unit, block.group)
    changed = differs(sent, before).any(axis=1)
    block.seen[rows] = sent
    block.touched[rows] |= acted
    if attack.forges_frames and attack.budget != 0:
        changed |= acted.any(axis=1)
    if attack.sets_quality or block.marked:
        _keep_marks(attack, block, rows, acted, is_lost=np.isnan(sent) & ~np.isnan(before))
    block.attack[rows[changed]] = attack.kind
    if proposal.device_ns is not None:
        block.seen_device_ns[rows] = budget.allowed_stamps(
            attack, block.seen_device_ns[rows], proposal.device_ns, targeted
        )
    active.effect.samples += len(rows)


def _keep_marks(attack: Attack, block: Block, rows: Ints, acted: Flags, is_lost: Flags) -> None:
    """Note whose quality an attack has set. A value that is dropped afterwards is no longer on the wire."""
    for time_ns, own, lost in zip(block.time_ns[rows].tolist(), acted, is_lost, strict=True):
        marked = block.marked.setdefault(time_ns, set())
        if attack.sets_quality and attack.budget != 0:
            marked.update(np.flatnonzero(own).tolist())
        else:
            marked.difference_update(np.flatnonzero(lost).tolist())
