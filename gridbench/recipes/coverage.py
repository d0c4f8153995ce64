"""What a card says of the conditions that its detector was trained in."""

from collections.abc import Sequence

from gridbench.models.card import Card


def with_loadings(card: Card, loadings: Sequence[float]) -> Card:
    """The card with the range of these loadings, which are multiples of the case's. A plant may have none."""
    if not loadings:
        return card
    least, most = round(min(loadings), 4), round(max(loadings), 4)
    covered = f"loadings from {least:g} to {most:g}" if least < most else f"a loading of {least:g}"
    limits = (*card.limits, f"It was trained at {covered}, and may be wrong at any other.")
    return card.model_copy(update={"limits": limits, "training": card.training | {"loadings": [least, most]}})
