"""The ROC curves of both twins, as a figure."""

from markupsafe import Markup
from matplotlib.figure import Figure

from gridbench.core.labels import NORMAL
from gridbench.reports.figures import ATTACKED, CLEAN, as_svg, styled
from gridbench.reports.roc import Roc
from gridbench.store.manifest import ModelUsed


def as_figure(twins: tuple[Roc, Roc], model: ModelUsed) -> Markup | None:
    with styled():
        figure = _roc(twins, model)
        return as_svg(figure) if figure else None


def _roc(twins: tuple[Roc, Roc], model: ModelUsed) -> Figure | None:
    figure = Figure((3.8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance, area 0.5")
    for roc, twin, colour in zip(twins[::-1], ("attacked", "clean"), (ATTACKED, CLEAN), strict=True):
        if curve := roc.curve(model.threshold or 0.0, model.classes[0] == NORMAL):
            axes.plot(curve.false_share, curve.found_share, color=colour, label=f"{twin}, area {curve.area:.3f}")
            axes.plot(*curve.at_threshold, "o", color=colour)
    axes.set(title="ROC curve", xlabel="share of normal windows in alarm", ylabel="share of event windows in alarm")
    axes.legend(loc="lower right")
    return figure if len(axes.lines) > 1 else None
