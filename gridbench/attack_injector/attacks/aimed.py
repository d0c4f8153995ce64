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
IMPROVING_STEPS = 3
TRUSTED_WINDOWS = 2  # a steady change that has won is kept to for this many window lengths
GOALS_IN_WORDS = {"hide": " to hide events", "fake": " to fake an event", "misname": " to misname events"}
_BUDGET = Slider("budget", 0, 2, 0.05, 0.6, "of the detector's normalised unit", is_normalised=True)


class Aimed(Attack):
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "gradients"
    unit: Literal["channel", "model"] = "model"
    """The unit of its budget: the detector's normalised one, or each channel's own."""
    budget: float = Field(ge=0)
    """The most that it may change one sample."""
    norm: Literal["linf", "l2"] = "l2"
    """Whether the budget holds for the length of the change over all channels, or for each channel."""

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
        samples = search.windows.shape[2]
        if samples == 1:
            return self._steady_change(search, view, np.arange(len(view.stream)))[0]
        tick, change = _tick_of(view, search.detector), search.no_change()
        began_at = view.remembered("plan began at", (), -np.inf)
        has_plan = view.remembered("has plan", (), False)
        won_at = view.remembered("won at", (), -np.inf)
        is_between_plans = tick - began_at[view.stream] >= samples
        has_plan[view.stream[is_between_plans]] = False
        if len(steady := np.flatnonzero(~has_plan[view.stream])):
            change[steady], wins = self._steady_change(search.of_cases(steady), view, steady)
            won_at[view.stream[steady[wins]]] = tick[steady[wins]]
        begins = is_between_plans & (tick - won_at[view.stream] > TRUSTED_WINDOWS * samples)
        began_at[view.stream[begins]] = tick[begins]
        for case in np.flatnonzero(begins | has_plan[view.stream]).tolist():
            stream = view.stream[case]
            sent = int(tick[case] - began_at[stream])
            planned, lead = self._planned_change(search.of_cases(np.array([case])), view, stream, sent)
            has_plan[stream] = lead > HOPELESS_LEAD
            if has_plan[stream] or sent:
                change[case] = planned
        return change

    def improved(self, search: Search, rng: np.random.Generator) -> Floats:
        """For a `start` that already serves, or nearly."""
        return self.find(search, rng)

    def _steady_change(self, search: Search, view: View, cases: Ints) -> tuple[Floats, Flags]:
        """Return the change, and whether it wins. Where none is needed yet, it gets ready for the next event."""
        kept, streams = view.remembered("change", search.no_change().shape[1:], 0.0), view.stream[cases]
        search = replace(_with_later_windows(search, view.windows()[0][cases]), start=kept[streams])
        leads = search.leads(kept[streams])[0]
        is_needed = search.leads(search.no_change())[0][:, -1] < 0
        least_lead = np.where(is_needed, leads.min(axis=1), -np.inf)
        if len(losing := np.flatnonzero(least_lead <= 0)):
            kept[streams[losing]] = self.find(search.of_cases(losing), view.rng)
            leads = search.leads(kept[streams])[0]
        if len(close := np.flatnonzero((least_lead > 0) & (least_lead <= CLEAR_LEAD))):
            kept[streams[close]] = self.improved(search.of_cases(close), view.rng)
        return kept[streams], leads[:, -1] > 0

    def _planned_change(self, present: Search, view: View, stream: int, sent: int) -> tuple[Floats, float]:
        """Plan a whole window's changes at its first sample, and correct the rest of them at each later one.

        Return the change that is due now, and the lead that the plan is foreseen to win.
        """
        plans = view.remembered("plans", present.windows.shape[2:], 0.0)
        coming = _coming_window(present, sent, plans[stream])
        plan = self.improved(coming, view.rng) if sent else self.find(coming, view.rng)
        plans[stream, sent:] = plan[0, sent:]
        return plan[0, sent], coming.leads(plan)[0].item()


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
    """How many gradient steps it takes for each sample."""

    def find(self, search: Search, rng: np.random.Generator) -> Floats:
        return search.iterated(self.steps, rng)

    def improved(self, search: Search, rng: np.random.Generator) -> Floats:
        assert search.start is not None
        return search.ascended(search.start, min(self.steps, IMPROVING_STEPS))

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
