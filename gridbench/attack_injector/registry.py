"""The attacks that a drill can name."""

from gridbench.attack_injector import aimed, drops, signals
from gridbench.attack_injector.attack import Attack

ATTACKS: dict[str, type[Attack]] = {
    "noise": signals.Noise,
    "bias": signals.Bias,
    "drop": drops.Drop,
    "gradient": aimed.Gradient,
}
