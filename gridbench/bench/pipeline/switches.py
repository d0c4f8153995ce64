"""Keeps track of the coils and points that actions have switched, and says when each is to be switched back."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gridbench.core.clock import SECOND_NS
from gridbench.links.output import Firing, Switch
from gridbench.scoring.summary import LeftSwitched

FIRST_RETRY_NS, LAST_RETRY_NS = SECOND_NS, 60 * SECOND_NS


@dataclass
class Retries:
    """The pause before a failed command is tried again, which doubles each time."""

    next_ns: int = 0
    _pause_ns: int = FIRST_RETRY_NS

    def failed(self, now_ns: int) -> None:
        self.next_ns = now_ns + self._pause_ns
        self._pause_ns = min(2 * self._pause_ns, LAST_RETRY_NS)


@dataclass
class Switched:
    """One coil that is, or may be, in the state that its actions put it in."""

    switch: Switch
    alarm: Firing  # the last that switched it
    is_confirmed: bool
    holders: dict[str, Switch] = field(default_factory=dict)  # by action; it is reset only once all of them let go
    retries: Retries = field(default_factory=Retries)


class Switches:
    def __init__(self) -> None:
        self._switched: dict[str, Switched] = {}
        self.lasting: Collection[str] | None = None  # once a reload is under way, the actions that outlast it

    def take_over(self, earlier: "Switches", heirs: Mapping[str, str], own: Mapping[str, Switch]) -> None:
        """Hold the coils that were switched before a reload. `heirs` has the new name of each earlier action."""
        for name, switched in earlier._switched.items():
            if holders := {heirs[action]: own[heirs[action]] for action in switched.holders if action in heirs}:
                action = next(iter(holders))
                alarm = switched.alarm._replace(action=action)
                self._switched[name] = replace(switched, switch=holders[action], alarm=alarm, holders=holders)

    def _outlasts_the_run(self, switched: Switched) -> bool:
        return any(action in (self.lasting or ()) for action in switched.holders)

    def add(self, switch: Switch, alarm: Firing) -> None:
        """Take note of a command that was confirmed, or is in doubt."""
        earlier = self._switched.get(switch.name)
        switched = self._switched[switch.name] = Switched(switch, alarm, alarm.command.is_confirmed)
        if earlier and earlier.switch.state == switch.state:
            switched.holders = earlier.holders
            switched.is_confirmed |= earlier.is_confirmed
        switched.holders[alarm.action] = switch

    def take_due(self, now_ns: int, is_clear: Callable[[str], bool], is_ending: bool) -> Iterator[Switched]:
        """Yield the coils to reset now. `is_clear` says whether an action's alarm is over."""

        def lets_go(action: str, switch: Switch, is_last_chance: bool) -> bool:
            if switch.reset == "when_clear":
                return is_clear(action)
            return switch.reset == "at_end" and is_last_chance

        for name, switched in list(self._switched.items()):
            may_try = is_ending or now_ns >= switched.retries.next_ns
            is_last_chance = is_ending or (self.lasting is not None and not self._outlasts_the_run(switched))
            if may_try and all(lets_go(*holder, is_last_chance) for holder in switched.holders.items()):
                yield self._switched.pop(name)

    def put_back(self, switched: Switched, is_in_doubt: bool, now_ns: int) -> None:
        """Take note that a reset has failed."""
        switched.is_confirmed = switched.is_confirmed and not is_in_doubt
        switched.retries.failed(now_ns)
        self._switched.setdefault(switched.switch.name, switched)

    def left(self) -> list[LeftSwitched]:
        return [
            LeftSwitched(coil=name, state=one.switch.state, by=one.alarm.action, confirmed=one.is_confirmed)
            for name, one in self._switched.items()
            if not self._outlasts_the_run(one)
        ]
