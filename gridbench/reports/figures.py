"""Matplotlib's figures in the style of our reports, as inline SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from cycler import cycler
from markupsafe import Markup
from matplotlib.figure import Figure

CLEAN, ATTACKED, EVENT, STABLE, GREY = "#1f6fb5", "#d1442f", "#e3b23c", "#1a8a5a", "#78828f"
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name may hold a dollar sign
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8c0ca",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=[CLEAN, ATTACKED, STABLE, "#c98a00", "#7b52ab", "#12a3b4", GREY, "#c2569b"]),
    "grid.color": "#e9edf2",
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "xtick.color": "#556070",
    "ytick.color": "#556070",
}


@contextmanager
def styled() -> Iterator[None]:
    # The browser draws the text, so a glyph that Matplotlib's own font lacks is no matter.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def as_svg(figure: Figure) -> Markup:
    figure.savefig(text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
