"""Makes the attacked twin, one sample at a time, so that no attack can see ahead."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gridbench.attack_injector.attack import Attack, Proposal, View
from gridbench.attack_injector.budget import enforce
from gridbench.attack_injector.targets import Selection
from gridbench.clock import SECOND_NS
from gridbench.errors import BadInput
from gridbench.history import History
from gridbench.models.detector import Detector, DetectorFailed
from gridbench.streams import Block, Floats, Group, Ints


@dataclass(eq=False)
class Strike:
    """One occurrence of an attack."""

    attack: Attack
    start_ns: int
    end_ns: int
    selection: Selection
    detector: Detector | None
    rng: np.random.Generator
    memory: defaultdict[Group, dict[Any, Any]] = field(default_factory=lambda: defaultdict(dict))

    def unit(self, group: Group) -> Floats:
        unit = np.ones(len(group.channels))
        if self.detector and (self.attack.unit == "model" or self.attack.needs != "nothing"):
            columns = self.detector.card.columns_in(group)
            unit[columns] = self.detector.scale if self.attack.unit == "model" else 1
        return unit


def inject(block: Block, position: Ints, ranks: Ints, history: History, strikes: Sequence[Strike]) -> None:
    """Change the block's attacked twin in place. Attacks on one sample act in the order given."""
    active = []
    for strike in strikes:
        targeted = strike.selection.mask(block.group)[block.stream]
        hit = (block.time_ns >= strike.start_ns) & (block.time_ns < strike.end_ns) & targeted.any(axis=1)
        if hit.any():
            with contextlib.suppress(BadInput):  # its detector refuses this stream, and the run says so
                active.append((strike, hit, targeted, strike.unit(block.group)))
    if not active:
        return
    for rank in np.unique(ranks[np.any([hit for _, hit, _, _ in active], axis=0)]):
        turn = np.flatnonzero(ranks == rank)
        for strike, hit, targeted, unit in active:
            if len(rows := turn[hit[turn]]):
                view = View(
                    block.group,
                    block.stream[rows],
                    block.seen[rows],
                    block.seen_device_ns[rows],
                    targeted[rows],
                    (block.time_ns[rows] - strike.start_ns) / SECOND_NS,
                    unit.copy(),
                    strike.rng,
                    strike.memory[block.group],
                    strike.detector,
                    history,
                    position[rows],
                )
                proposal = _proposal(strike.attack, view)
                acted = targeted[rows] if proposal.acted is None else targeted[rows] & proposal.acted
                block.seen[rows] = enforce(strike.attack, block.seen[rows], proposal.values, acted, unit, block.group)
                block.touched[rows] |= acted
                if proposal.device_ns is not None and strike.attack.budget != 0:
                    block.seen_device_ns[rows] = proposal.device_ns
        history.record_attack(block, turn, position)


def _proposal(attack: Attack, view: View) -> Proposal:
    try:
        answer = attack.propose(view)
        proposal = answer if isinstance(answer, Proposal) else Proposal(answer)
        if np.shape(proposal.values) != view.targeted.shape:
            raise ValueError(f"it must return an array of shape {view.targeted.shape}")
        return proposal._replace(values=np.asarray(proposal.values, dtype=np.float64))
    except DetectorFailed:  # nothing to aim at; the failure itself is counted where the detector is judged
        return Proposal(view.values)
    except Exception as error:  # it may be a user's own code
        raise BadInput(f"the attack {attack.attack} failed: {type(error).__name__}: {error}") from error
