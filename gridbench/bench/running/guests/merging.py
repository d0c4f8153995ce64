"""Puts what an unarmed attack made of some samples and verdicts beside the true ones."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gridbench.core.arrays import Ints
from gridbench.core.blocks import ATTACKED_COLUMNS, Block, Rows
from gridbench.detecting.verdicts import Verdicts

_OF_THE_ATTACKED_TWIN = (
    "seen", "seen_confidence", "seen_score", "touched", "failed", "strength",
    "certified_losses", "certified_change", "certified_liars", "suspect", "suspect_lied",
)  # fmt: skip

R = TypeVar("R", Block, Verdicts)


class Merger:
    """Keeps the attacked rows until the true ones have passed them. What an armed attack touched is left as it is."""

    def __init__(self) -> None:
        self._blocks: defaultdict[int, deque[Block]] = defaultdict(deque)  # by the group's number
        self._verdicts: defaultdict[tuple[int, str], deque[Verdicts]] = defaultdict(deque)
        self.unmatched = 0  # attacked verdicts that were left out, since the two processes differ on the clean twin

    def add(self, number: int, rows: Block | Verdicts) -> None:
        if isinstance(rows, Block):
            self._blocks[number].append(rows)
        else:
            self._verdicts[number, rows.detector].append(rows)

    def block(self, number: int, true: Block) -> Block:
        parts = self._blocks[number]
        _drop_before(parts, int(true.time_ns.min()))
        if not parts:
            return true
        attacked = Block.joined(parts)
        rows, theirs = _pairs(true, attacked, within_ns=0)
        is_free = ~true.touched[rows].any(axis=1)
        return _with_columns(true, rows[is_free], attacked.take(theirs[is_free]), ATTACKED_COLUMNS)

    def verdicts(self, number: int, true: Verdicts, within_ns: int) -> Verdicts:
        """Each true verdict gets the newest attacked one of its stream, if that is at most `within_ns` older."""
        parts = self._verdicts[number, true.detector]
        _drop_before(parts, int(true.time_ns.min()) - within_ns)
        if not any(part.touched.any() for part in parts):
            return true
        attacked = Verdicts.joined(parts)
        rows, theirs = _pairs(true, attacked, within_ns)
        is_free = attacked.touched[theirs] & ~true.touched[rows] & (true.ticks[rows] > 0)
        agrees = attacked.clean[theirs] == true.clean[rows]
        self.unmatched += int(np.count_nonzero(is_free & ~agrees))
        rows, attacked = rows[is_free & agrees], attacked.take(theirs[is_free & agrees])
        merged = _with_columns(true, rows, attacked, _OF_THE_ATTACKED_TWIN)
        is_falsified = attacked.truth != attacked.clean_truth  # which only a detector of attacks should tell
        merged.truth = true.truth.copy()
        merged.truth[rows[is_falsified]] = attacked.truth[is_falsified]
        return merged


def _drop_before(parts: deque[R], time_ns: int) -> None:
    while parts and parts[0].time_ns.max() < time_ns:
        parts.popleft()


def _pairs(true: Rows, attacked: Rows, within_ns: int) -> tuple[Ints, Ints]:
    """Find the true rows that have an attacked one on their stream at their time or just before, and those rows."""
    count = len(attacked)
    stream = np.concatenate([attacked.stream, true.stream])
    time_ns = np.concatenate([attacked.time_ns, true.time_ns])
    order = np.lexsort((time_ns, stream))  # it is stable, so an attacked row comes before the true one of its time
    last_attacked = np.maximum.accumulate(np.where(order < count, np.arange(len(order)), -1))
    has_one = (order >= count) & (last_attacked >= 0)
    own, theirs = order[has_one], order[last_attacked[has_one]]
    fits = (stream[own] == stream[theirs]) & (time_ns[own] - time_ns[theirs] <= within_ns)
    return own[fits] - count, theirs[fits]


def _with_columns(true: R, rows: Ints, attacked: R, names: tuple[str, ...]) -> R:
    """The true rows are not changed, since proxies and actions may still hold them."""
    columns = {name: getattr(true, name).copy() for name in (*names, "unarmed")}
    for name in names:
        columns[name][rows] = getattr(attacked, name)
    columns["unarmed"][rows] = True
    return replace(true, **columns)
