"""What `harden` measured, as `--json` prints it."""

from typing import Literal

from pydantic import BaseModel

MARGIN = 0.01  # by which a share may move, by chance or by the guard's own cost, before that counts as a change


class Figures(BaseModel):
    """Shares of the held-out windows."""

    misclassification: float
    """With no attack."""
    proved_right: float
    """Against one liar, with a guard."""
    misclassification_under_attack: float
    """Under the worst lies that were found for one sensor or zone."""
    attacked: str

    def worse_than(self, earlier: "Figures") -> list[str]:
        rises = {
            "misclassification": self.misclassification - earlier.misclassification,
            "proved_right": earlier.proved_right - self.proved_right,
            "misclassification_under_attack": self.misclassification_under_attack
            - earlier.misclassification_under_attack,
        }
        return [name for name, rise in rises.items() if rise > MARGIN]


class UnprovedLabel(BaseModel):
    label: str
    windows: int
    unproved: float


class UnprovedPair(BaseModel):
    hidden: list[str]
    unproved: float
    """The share of all windows that are not clearly right with these two hidden."""
    mostly: str
    """The commonest label among those."""


class Addition(BaseModel):
    sensor: str
    kind: Literal["second", "unread"]
    """A second one beside this sensor or zone, or this sensor, which the model does not read."""
    proved_right: float


class Hardening(BaseModel):
    model: str
    """The folder that was written."""
    original: str
    seed: int
    source: str | list[str] | None
    learnt_from: str
    trained_through: Literal["gradients", "imitation"]
    measured_on: str
    windows: int
    misclassification_always_normal: float
    before: Figures
    """The model as it is. Only its `proved_right` is with a guard."""
    after: Figures
    """The hardened detector with its guard."""
    worse: list[str]
    """The figures that got worse."""
    unproved_labels: list[UnprovedLabel]
    unproved_pairs: list[UnprovedPair]
    untested_classes: list[str]
    labels_without_a_class: list[str]
    best_addition: Addition | None
