"""The oracle for aimed threats: the projected gradient descent (PGD) of ART, masked to one sensor.

To fake an event, it changes one whole window. To hide or misname one, it changes the whole episode at once, and so
knows the future. Each class that would serve the goal is tried by itself.
"""

import math
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from episodes import GOALS, Cell, Episode, Searched, Sizes, in_won_label, verdicts_needed, wanted_classes
from torch import Tensor, nn
from zoo import CARD, Member

from gridbench.core.arrays import Flags, Floats

QUIET_WINDOWS = 40
ITERATIONS, STEPS_TO_EPS = 40, 5
MOMENTUM = 0.6  # without it, PGD often ends above the size of a plain bias
RUNG, PRECISION = 2, 1.03
HISTORY = CARD.window - 1  # the samples before an episode's first verdict


class Aim(NamedTuple):
    episode: int
    target: int  # the class to which its verdicts are pushed


def pgd(member: Member, searched: Searched) -> Sizes:
    return {
        Cell(sensor, "aimed", goal): smallest(member, searched, channel, goal)
        for channel, sensor in enumerate(CARD.channels)
        for goal in GOALS
        if searched.episodes_for(goal)
    }


def smallest(member: Member, searched: Searched, channel: int, goal: str) -> float | None:
    """Climb a ladder of budgets, since PGD can fail at one that is too large, and then bisect the last rung."""
    episodes = searched.episodes_for(goal)
    if goal == "fake":
        episodes = quiet_windows(episodes)
    low, high = searched.noise[channel], searched.largest[channel]
    failed = low / 10
    for eps in np.geomspace(low, high, math.ceil(math.log(high / low, RUNG)) + 1).tolist():
        if won := won_episodes(member, episodes, channel, goal, eps):
            break
        failed = eps
    else:
        return None
    while eps > failed * PRECISION:
        middle = math.sqrt(eps * failed)
        if still_won := won_episodes(member, won, channel, goal, middle):
            eps, won = middle, still_won
        else:
            failed = middle
    return eps


def quiet_windows(episodes: list[Episode]) -> list[Episode]:
    """Return evenly spread windows, each as an episode with one verdict."""
    windows = [
        replace(episode, values=episode.values[: last + 1], start=last)
        for episode in episodes
        for last in range(episode.start, len(episode.values))
    ]
    return [windows[place] for place in np.linspace(0, len(windows) - 1, QUIET_WINDOWS).round().astype(int)]


class Progress(nn.Module):
    """A detector as ART sees it: from whole episodes to two scores, of which the second grows towards the goal."""

    def __init__(self, net: nn.Module, goal: str, verdicts: list[int], targets: list[int], classes: int) -> None:
        super().__init__()
        self.net = net
        places = torch.arange(max(verdicts))
        self.is_verdict = places < torch.tensor(verdicts)[:, None]  # the rest of a row is padding
        self.is_needed = places < torch.tensor([verdicts_needed(goal, count) for count in verdicts])[:, None]
        self.is_target = (
            torch.arange(classes) == torch.tensor(targets).repeat_interleave(torch.tensor(verdicts))[:, None]
        )

    def windows(self, episodes: Tensor) -> Tensor:
        return episodes.unfold(1, CARD.window, 1).swapaxes(2, 3)[self.is_verdict]

    def forward(self, episodes: Tensor) -> Tensor:
        logits = self.net(self.windows(episodes))
        leads = logits[self.is_target] - logits.masked_fill(self.is_target, -torch.inf).logsumexp(dim=1)
        gains = torch.full(self.is_verdict.shape, -torch.inf)
        gains[self.is_verdict] = nn.functional.logsigmoid(leads)
        best_first = gains.sort(dim=1, descending=True).values
        progress = best_first.where(self.is_needed, 0).sum(dim=1)
        return torch.stack([-progress, progress], dim=1)


def won_episodes(member: Member, episodes: list[Episode], channel: int, goal: str, eps: float) -> list[Episode]:
    """Return the episodes of those labels on which PGD succeeds with this budget."""
    wanted = [wanted_classes(goal, episode, member.classes) for episode in episodes]
    aims = [Aim(*map(int, places)) for places in np.argwhere(wanted)]
    stretches = [episodes[aim.episode].values[episodes[aim.episode].start - HISTORY :] for aim in aims]
    verdicts = [len(stretch) - HISTORY for stretch in stretches]
    clean = nn.utils.rnn.pad_sequence([torch.tensor(stretch) for stretch in stretches], batch_first=True).numpy()
    mask = np.zeros(clean.shape[1:], bool)
    mask[0 if goal == "fake" else HISTORY :, channel] = True

    progress = Progress(member.module, goal, verdicts, [aim.target for aim in aims], len(member.classes))
    attacked = clean + perturbation(progress, clean, mask, eps)
    said = member.classify(progress.windows(torch.tensor(attacked)).numpy())

    reached = np.zeros(len(episodes), bool)
    for aim, its_verdicts in zip(aims, np.split(said, np.cumsum(verdicts)[:-1]), strict=True):
        if wanted[aim.episode][its_verdicts].sum() >= verdicts_needed(goal, len(its_verdicts)):
            reached[aim.episode] = True
    return list(compress(episodes, in_won_label(reached, episodes)))


def perturbation(progress: Progress, clean: Floats, mask: Flags, eps: float) -> Floats:
    """Return ART's change to each episode, held to the mask and the budget."""
    classifier = PyTorchClassifier(progress, nn.NLLLoss(), input_shape=clean.shape[1:], nb_classes=2, device_type="cpu")
    attack = ProjectedGradientDescent(
        classifier,
        norm=np.inf,
        eps=eps,
        eps_step=eps / STEPS_TO_EPS,
        decay=MOMENTUM,
        max_iter=ITERATIONS,
        targeted=True,
        batch_size=len(clean),  # `Progress` knows an episode by its row
        verbose=False,
    )
    attacked = attack.generate(clean.astype(np.float32), np.tile([0, 1], (len(clean), 1)), mask=mask.astype(np.float32))
    return np.where(mask, np.clip(attacked - clean, -eps, eps), 0)
