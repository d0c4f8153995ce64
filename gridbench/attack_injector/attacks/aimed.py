"""Attacks aimed at one detector."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from gridbench.attack_injector.attack import Attack, View, WindowBatch
from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Watcher, Wording
from gridbench.core.arrays import Flags, Floats, Ints
from gridbench.core.clock import SECOND_NS
from gridbench.core.errors import unknown
from gridbench.core.labels import NORMAL
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.models.robustness.search import Search, other_classes

CHUNK_INPUTS = 5000  # of recorded windows, attacked at once; a round of queries copies each 80 times
AHEAD = np.array([0, 0.1, 0.2, 0.5])  # the later windows that are aimed at, in window lengths from now
LASTING_IMPORTANCE = 3.0
CLEAR_LEAD, HOPELESS_LEAD = 3.0, -1.0  # in the logarithm of the odds
TRUSTED_WINDOWS = 2  # a steady change that has won is kept to for this many window lengths
GOALS_IN_WORDS = {"hide": " to hide events", "fake": " to fake an event", "misname": " to misname events"}
_BUDGET = Slider("budget", 0, 2, 0.05, 0.6, "of the detector's normalised unit", is_normalised=True)


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
    unit: Literal["channel", "model"] = "model"
    budget: float = Field(ge=0)
    norm: Literal["linf", "l2"] = "l2"

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        return other_classes(detector.probabilities(clean))

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        raise NotImplementedError

    def change_now(self, search: Search, view: View) -> Floats:
        """`search` has only the detector's present window."""
        return self.find(search, view.rng)

    def propose(self, view: View) -> Floats:
        assert view.detector is not None
        clean, seen, columns = view.windows()
        is_newest = np.arange(seen.shape[1]) == seen.shape[1] - 1
        free = is_newest[:, None] & view.targeted[:, None, None, columns]
        unit = view.unit[columns]
        wanted = self.wanted(view.detector, clean)
        one_row = np.zeros((1, seen.shape[1]), np.int64)
        search = Search(view.detector, seen[:, None], free, unit, self.budget, self.norm, wanted, one_row)
        values = view.values.copy()
        values[:, columns] += self.change_now(search, view)[:, 0] * unit
        return values

    def change_of(self, batch: WindowBatch) -> Floats:
        windows = batch.windows[:, None]
        wrong = np.arange(len(batch.detector.card.classes)) != batch.labels[:, None]
        whole = Search(batch.detector, windows, ~np.isnan(windows), batch.unit, self.budget, self.norm, wrong)
        chunks = np.array_split(np.arange(len(windows)), min(len(windows), 1 + windows.size // CHUNK_INPUTS))
        return np.concatenate([self.find(whole.of_cases(rows), batch.rng) for rows in chunks])

    def in_words(self, wording: Wording) -> str:
        budget, aim = wording.sized(self.budget, at_most=True), GOALS_IN_WORDS.get(getattr(self, "goal", ""), "")
        return f"a change of up to {budget} on {wording.on}, aimed at {self.against}{aim} ({self.attack})"


class Gradient(Aimed):
    """FGSM, the fast gradient method: one step along the gradient, away from the clean twin's verdict."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.gradient_step()


class AimedWithGoal(Aimed):
    goal: Literal["any", "hide", "fake", "misname"] = "any"
    """Any other verdict than the clean twin's, `normal` whatever happens, an alarm, or a wrong alarm in an event."""
    label: str | None = None
    """With `fake`, the class to fake."""

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        assert detector is not None
        alarms = [name for name in detector.card.classes if name != NORMAL]
        if self.goal == "misname" and len(alarms) < 2:
            raise ValueError(f"`goal: misname` needs two kinds of alarm, and this detector has only {alarms[0]}")
        if self.label is not None and self.goal != "fake":
            raise ValueError("`label` goes with `goal: fake`")
        if self.label is not None and self.label not in alarms:
            raise ValueError(unknown("label", self.label, alarms))

    def wanted(self, detector: Detector, clean: Floats) -> Flags:
        if self.goal == "any":
            return super().wanted(detector, clean)
        classes = np.array(detector.card.classes)
        if self.goal == "misname":
            verdicts = classes[detector.probabilities(clean).argmax(axis=1), None]
            return np.where(verdicts == NORMAL, classes == NORMAL, (classes != NORMAL) & (classes != verdicts))
        if self.label:
            wanted = classes == self.label
        else:
            wanted = classes == NORMAL if self.goal == "hide" else classes != NORMAL
        return np.tile(wanted, (len(clean), 1))

    def change_now(self, search: Search, view: View) -> Floats:
        """A steady change can win every window. Where none does, a pattern may still win one in each window length."""
        if self.goal == "misname":  # where no wrong name can be had, `normal` is still better than the right one
            is_normal = np.array(search.detector.card.classes) == NORMAL
            search = replace(search, ignored=is_normal & ~search.wanted)
        change, wins = self._steady_change(search, view)
        samples = search.windows.shape[2]
        if samples == 1:
            return change
        tick = _tick_of(view, search.detector)
        won_at = view.remembered("won at", (), -np.inf)
        won_at[view.stream[wins]] = tick[wins]
        for case in np.flatnonzero(tick - won_at[view.stream] > TRUSTED_WINDOWS * samples).tolist():
            planned = self._planned_change(search.of_cases(np.array([case])), view, case, int(tick[case]))
            if planned is not None:
                change[case] = planned
        return change

    def _steady_change(self, search: Search, view: View) -> tuple[Floats, Flags]:
        """Return the change, and whether it wins. Where none is needed yet, it gets ready for the next event."""
        kept = view.remembered("change", search.no_change().shape[1:], 0.0)
        search = replace(_with_later_windows(search, view.windows()[0]), start=kept[view.stream])
        leads = search.leads(kept[view.stream])[0]
        is_needed = search.leads(search.no_change())[0][:, -1] < 0
        is_winning = is_needed & (leads > CLEAR_LEAD).all(axis=1)
        if not is_winning.all():
            kept[view.stream[~is_winning]] = self.find(search.of_cases(np.flatnonzero(~is_winning)), view.rng)
            leads = search.leads(kept[view.stream])[0]
        return kept[view.stream], leads[:, -1] > 0

    def _planned_change(self, present: Search, view: View, case: int, tick: int) -> Floats | None:
        """Plan a whole window's changes at its first sample, and correct the rest of them at each later one."""
        samples, stream = present.windows.shape[2], view.stream[case]
        plans = view.remembered("plans", present.windows.shape[2:], 0.0)
        began_at = view.remembered("began at", (), -np.inf)
        is_hopeful = view.remembered("is hopeful", (), False)
        if tick - began_at[stream] >= samples:
            began_at[stream], is_hopeful[stream] = tick, True
        if not is_hopeful[stream]:
            return None
        sent = int(tick - began_at[stream])
        coming = _coming_window(present, sent, plans[stream])
        plan = self.find(coming, view.rng)
        plans[stream, sent:], is_hopeful[stream] = plan[0, sent:], coming.leads(plan)[0].item() > HOPELESS_LEAD
        return plan[0, sent] if is_hopeful[stream] else None


def _tick_of(view: View, detector: Detector) -> Ints:
    """Count, from each stream's first attacked sample, in the spacing of a window's samples."""
    first_s = view.remembered("first", (), np.nan)
    first_s[view.stream] = np.fmin(first_s[view.stream], view.elapsed_s)
    rule = detector.card.window_rule(view.group)
    since_ns = (view.elapsed_s - first_s[view.stream]) * view.group.speed * SECOND_NS
    return ((since_ns + rule.period_ns / 2) // rule.spacing_ns).astype(np.int64)


def _coming_window(present: Search, sent: int, plan: Floats) -> Search:
    """The window whose first samples are the last `sent` ones. The rest is forecast as if the grid stood still."""
    last = present.windows.shape[2] - 1
    rows = np.arange(last + 1) + last - sent
    windows, free = present.windows[:, :, np.minimum(rows, last)], (rows >= last)[:, None] & present.free[:, :, -1:]
    return replace(present, windows=windows, free=free, rows=None, start=plan[None], is_for_each_sample=True)


def _with_later_windows(search: Search, clean: Floats) -> Search:
    """A sample stays in the detector's window, and aiming at the present one alone can undo the harm to later ones.

    Those are forecast as if the grid stood still. The last is the present one, had the change been there all along.
    """
    seen, targeted = search.windows[:, 0], search.free[:, :, -1:]
    last = seen.shape[1] - 1
    if not last:
        return search
    rows = np.arange(last + 1) + np.unique(np.rint(AHEAD * last)).astype(int)[:, None]
    of_earlier_attacks = np.nan_to_num(seen[:, -1:] - clean[:, -1:])
    all_along = np.where(targeted[:, 0], clean + of_earlier_attacks, seen)
    all_along[:, -1] = seen[:, -1]
    windows = np.concatenate([seen[:, np.minimum(rows, last)], all_along[:, None]], axis=1)
    free = np.vstack([rows >= last, np.ones(last + 1, bool)])[:, :, None] & targeted
    importance = np.r_[np.ones(len(rows)), LASTING_IMPORTANCE]
    return replace(search, windows=windows, free=free, rows=np.zeros(free.shape[1:3], np.int64), importance=importance)


def _aimed_at(watcher: Watcher) -> Offer:
    unit = "model" if watcher.has_scale else "channel"
    return Offer(f"Aimed at {watcher.name}", {"against": watcher.name, "unit": unit}, watcher.channels)


class Iterated(AimedWithGoal):
    """PGD: many steps along the gradient, each projected back into the budget."""

    slider: ClassVar[Slider | None] = _BUDGET
    steps: int = Field(10, ge=1, le=1000)

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.iterated(self.steps, rng)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield from (_aimed_at(watcher) for watcher in stream.watchers if watcher.differentiable)


class Query(AimedWithGoal):
    """Estimates the slope from random tries, and so needs only the detector's answers."""

    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "verdicts"
    slider: ClassVar[Slider | None] = _BUDGET
    queries: int = Field(640, ge=32, le=10_000)
    """For each sample."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.by_queries(self.queries, rng)

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        yield from (_aimed_at(watcher) for watcher in stream.watchers if not watcher.differentiable)
