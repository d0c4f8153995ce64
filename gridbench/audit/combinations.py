"""Biases on a few sensors in every direction, beside the loss of others. They need no slope, and no event to copy."""

import math
import random
from collections.abc import Collection, Sequence
from functools import cache
from itertools import combinations, product

from gridbench.audit.channels import Channels
from gridbench.audit.goals import Goal
from gridbench.audit.rule import EpisodeJudge, Success
from gridbench.audit.threats import Perturbation, Threat

MOST_COMBINATIONS = 64  # for one set. Of more, so many are drawn at random.
SEED = 0

Move = tuple[Channels, float]  # one channel and the sign of its bias, or channels that are lost and 0


def of_sensors(judge: EpisodeJudge, goal: Goal, threats: Collection[Threat], sensors: Sequence[str]) -> list[Success]:
    """Each sensor moves one of its channels up or down, or is lost. The successes are not yet narrowed."""
    moves = [_moves(judge.audit_data.sensors[name], threats) for name in sensors]
    if math.prod(map(len, moves)) <= MOST_COMBINATIONS:
        return _swept(judge, goal, list(product(*moves)))
    rng = random.Random(SEED)
    return _swept(judge, goal, [[rng.choice(some) for some in moves] for _ in range(MOST_COMBINATIONS)])


def within_a_sensor(judge: EpisodeJudge, goal: Goal, threats: Collection[Threat], channels: Channels) -> list[Success]:
    """Likewise for each pair of its channels."""
    pairs = combinations([_moves((channel,), threats) for channel in channels], 2)
    every = [moves for pair in pairs for moves in product(*pair)]
    return _swept(judge, goal, random.Random(SEED).sample(every, min(len(every), MOST_COMBINATIONS)))


def _moves(channels: Channels, threats: Collection[Threat]) -> list[Move]:
    biases: list[Move] = [((channel,), sign) for channel in channels for sign in (1.0, -1.0)]
    return [*biases, (channels, 0.0)] if "loss" in threats else biases


def _swept(judge: EpisodeJudge, goal: Goal, chosen: Sequence[Sequence[Move]]) -> list[Success]:
    @cache
    def loss_suffices(lost: Channels) -> bool:
        return bool(lost and judge.roughly_smallest([Perturbation("loss", lost)], goal))

    # Where only sizes count, several losses are left out. They can bring any detector to the brink.
    most_lost = 1 if judge.largest < math.inf else math.inf
    perturbations = []
    for moves in chosen:
        lost = tuple(channel for channels, sign in moves if not sign for channel in channels)
        biased = tuple(channels[0] for channels, sign in moves if sign)
        if biased and len(moves) - len(biased) <= most_lost and not loss_suffices(lost):
            perturbations.append(Perturbation("bias", biased, tuple(sign for _, sign in moves if sign), lost=lost))
    return judge.sampling().roughly_smallest(perturbations, goal, is_steady=True)
