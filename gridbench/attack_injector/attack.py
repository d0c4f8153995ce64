"""What an attack is, and all that it is allowed to know."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from gridbench.attack_injector.describing import Offer, OfferedStream, Slider, Wording
from gridbench.core.arrays import Flags, Floats, Ints, grown
from gridbench.core.clock import to_ns
from gridbench.core.errors import BadInput
from gridbench.core.history import History
from gridbench.core.plugins import users_code
from gridbench.core.settings import Patterns, Reference
from gridbench.core.steps import Step, settings_in_words
from gridbench.core.streams import Group
from gridbench.models.detectors.detector import Detector
from gridbench.models.detectors.sessions import DetectorFailed
from gridbench.sim.devices.device_copy import DeviceCopy
from gridbench.sim.plants.grid.cases.case import Case

MAX_LOOKBACK_S = 600


class AttackFailed(BadInput):
    pass


class QueryFailed(AttackFailed):
    """The detector raised at one of the attack's queries."""


class AttackLost(AttackFailed):
    """The attack's process has ended, and its memory with it."""


class Proposal(NamedTuple):
    values: Floats
    acted: Flags | None = None  # for attacks that strike only now and then; otherwise all that is targeted
    device_ns: Ints | None = None


@dataclass(frozen=True)
class View:
    """The newest sample of some streams, one row each, and their past. It holds nothing later, and no truth."""

    group: Group
    stream: Ints
    values: Floats  # as earlier attacks on this sample left them
    device_ns: Ints
    targeted: Flags
    elapsed_s: Floats  # since the attack began
    unit: Floats  # for each channel, the size of 1 in the attack's settings
    rng: np.random.Generator
    memory: dict[Any, Any]  # the attack's own, for this group, while the attack lasts
    detector: Detector | None
    held_back: Floats | None = field(default=None, kw_only=True)  # the numbers of invalid values, for `quality` alone
    _history: History
    _position: Ints
    _place: int  # of the attack in the timeline
    zones: Flags | None = None  # rows by zones by channels, for an attack whose budget counts them
    shared: dict[Any, Any] = field(default_factory=dict)  # like `memory`, but one for all groups
    device_copy: DeviceCopy | None = None  # of the group's source, for a counterfeit alone

    def remembered(self, name: str, shape: tuple[int, ...], fill: float) -> Any:
        """An array in `memory` with a row for each stream of the group. Index it with `stream`."""
        array = self.memory.get(name, np.full((0, *shape), fill))
        self.memory[name] = grown(array, len(self.group.streams), fill)
        return self.memory[name]

    def past(self, age_s: float) -> tuple[Floats, Ints]:
        """The clean values and device times that long ago. The values are NaN where there was no sample."""
        at = self._locate(age_s)
        return self._history.clean[at][:, 0], self._history.device_ns[at][:, 0]

    def received(self, age_s: float) -> tuple[Floats, Ints]:
        """Like `past`, but as the earlier attacks of the timeline left them. What those dropped is clean."""
        clean, device_ns = self.past(age_s)
        kept = self._history.attack_inputs.get(self._place)
        if kept is None:
            return clean, device_ns
        at = self._locate(age_s)
        values = kept.values[at][:, 0]
        return np.where(np.isnan(values), clean, values), kept.device_ns[at][:, 0]

    def _locate(self, age_s: float) -> tuple[Ints, Ints]:
        return self._history.locate(self.stream, self._position, np.array([max(0, to_ns(age_s))]))

    def windows(self) -> tuple[Floats, Floats, list[int]]:
        """The detector's clean window, the one it would see if this sample passed unchanged, and its columns."""
        assert self.detector is not None
        card, history = self.detector.card, self._history
        at = history.locate(self.stream, self._position, card.window_rule(self.group).ages_ns)
        seen = history.seen[at]
        columns = card.columns_in(self.group)
        seen[:, -1] = self.values
        return history.clean[at][:, :, columns], seen[:, :, columns], columns


class HeldChannels(NamedTuple):
    """Every channel of the sources that an attack reaches, named with its stream."""

    units: dict[str, str]
    held: Flags


class WindowBatch(NamedTuple):
    """Recorded windows, each of which an attack may change as a whole, knowing its true class."""

    detector: Detector
    windows: Floats
    labels: Ints
    unit: Floats
    rng: np.random.Generator


class Attack(Step):
    """An attack only proposes. The injector holds it to its targets, its budget and the wire's rounding."""

    forges_frames: ClassVar[bool] = False  # it changes the wire even where it changes no value
    sets_quality: ClassVar[bool] = False  # what it leaves missing is marked as invalid, and all else as good
    drops: ClassVar[bool] = False  # it may silence values, and its budget counts sensors and zones
    needs: ClassVar[Literal["nothing", "verdicts", "gradients"]] = "nothing"  # of the detector that it is against
    knows_grids: ClassVar[bool] = False  # on a grid with phasors, it uses the case
    replaces_readings: ClassVar[bool] = False  # with no budget, it also decides which values a sensor says it lacks
    slider: ClassVar[Slider | None] = None

    attack: str
    """The kind of attack, or `module:Class` for one of your own."""
    target: Patterns = ()
    """Channels, streams, sources or zones, as names or patterns. With `against`, that detector's source by default."""
    against: Reference | None = None
    """The detector that it is aimed at, or whose normalised unit it uses."""
    unit: Literal["channel", "model"] = "channel"
    """The unit of its sizes and its budget: each channel's own, or the detector's normalised one."""
    budget: float | None = Field(None, ge=0)
    """The most that it may change one sample."""
    norm: Literal["linf", "l2"] = "linf"
    """Whether the budget holds for each channel, or for the length of the change over all channels."""

    @property
    def kind(self) -> str:
        """The attack's name in a drill or, for a user's own attack, that of its class."""
        return self.attack.rpartition(":")[2]

    @property
    def lookback_s(self) -> float:
        """How much of the past it needs."""
        return 0.0

    @property
    def is_memoryless(self) -> bool:
        """Whether the attack treats each sample alone, and so may be given several of one stream at once."""
        return False

    def in_words(self, wording: Wording) -> str:
        """Say what this step does, as every screen shows it."""
        common = {field.alias or name for name, field in Attack.model_fields.items()}
        own = {key: value for key, value in self.written().items() if key not in common}
        return f"{self.kind} on {wording.on}{settings_in_words(own)}"

    @classmethod
    def offers(cls, stream: OfferedStream) -> Iterator[Offer]:
        """Yield the buttons that the console shows for this attack on a stream, if it suits that."""
        yield from ()

    def check(self, detector: Detector | None, reach: list[tuple[Group, str]]) -> None:
        """Raise ValueError if it cannot work against this detector or on these channels."""

    def on_grid(self, case: Case, reached: HeldChannels) -> "Attack":
        """Return the attack as prepared for the grid that it reaches, if it `knows_grids`. It may raise ValueError."""
        raise NotImplementedError

    def propose(self, view: View) -> Floats | Proposal:
        """The values to send in place of `view.values`."""
        raise NotImplementedError

    def change_of(self, batch: WindowBatch) -> Floats:
        """What it adds to whole windows, in the batch's unit. Only the attacks that `evaluate` uses have this."""
        raise NotImplementedError


def checked_proposal(attack: Attack, view: View) -> Proposal:
    """Ask an attack for its proposal. Raises AttackFailed, whatever goes wrong."""
    try:
        with users_code(AttackFailed):
            return _as_proposal(attack.propose(view), view.targeted.shape)
    except AttackFailed as failure:
        if isinstance(failure.__cause__, AttackFailed):  # as a child process has found it
            raise failure.__cause__ from None
        if isinstance(failure.__cause__, DetectorFailed):
            raise QueryFailed(str(failure)) from None
        raise


def _as_proposal(answer: Floats | Proposal, shape: tuple[int, ...]) -> Proposal:
    proposal = answer if isinstance(answer, Proposal) else Proposal(answer)
    if np.shape(proposal.values) != shape:
        raise ValueError(f"it must return an array of shape {shape}")
    acted, device_ns = proposal.acted, proposal.device_ns
    if acted is not None:
        acted = np.broadcast_to(acted, shape).astype(bool)
    if device_ns is not None:
        device_ns = np.broadcast_to(device_ns, shape[:1]).astype(np.int64)
    return Proposal(np.asarray(proposal.values, dtype=np.float64), acted, device_ns)
