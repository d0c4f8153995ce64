"""The attacks that a drill can name, in the order in which the console offers them."""

from gridbench.attack_injector.attack import Attack
from gridbench.attack_injector.attacks import (
    actuator,
    aimed,
    counterfeit,
    drops,
    false_data,
    goose,
    quality,
    signals,
    timing,
)
from gridbench.attack_injector.attacks.radio import jamming as radio

ATTACKS: dict[str, type[Attack]] = {
    "drop": drops.Drop,
    "noise": signals.Noise,
    "bias": signals.Bias,
    "scale": signals.Scale,
    "ramp": signals.Ramp,
    "spike": signals.Spike,
    "freeze": timing.Freeze,
    "replay": timing.Replay,
    "delay": timing.Delay,
    "time_shift": timing.TimeShift,
    goose.OLD_STATE: goose.OldState,
    goose.STATE_AHEAD: goose.StateAhead,
    "quality": quality.Quality,
    "radio": radio.Radio,
    "gradient": aimed.Gradient,
    "iterated": aimed.Iterated,
    "query": aimed.Query,
    "silence": drops.Silence,
    "counterfeit": counterfeit.Counterfeit,
    "hidden": false_data.Hidden,
    "unconstrained": false_data.Unconstrained,
    "load_shaped": false_data.LoadShaped,
    "actuator": actuator.Actuator,
}


def is_plain_arithmetic(attack: Attack) -> bool:
    """Whether it is built in and asks no detector, and so can neither hang nor take long."""
    return attack.attack in ATTACKS and attack.needs == "nothing"
