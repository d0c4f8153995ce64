"""Self-contained HTML pages, from templates that escape all text."""

import base64
import hashlib
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from gridbench import __version__
from gridbench.reports import words

TEMPLATES = Path(__file__).parent / "templates"
SCRIPT = Markup((TEMPLATES / "plots.js").read_text(encoding="utf-8"))
# The one script that a report may run, as a content security policy names it.
SCRIPT_SOURCE = f"'sha256-{base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()}'"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gridbench.reports"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters |= {"percent": words.percent, "number": words.number, "counts": words.counts}
_TEMPLATES.filters |= {name: getattr(words, name) for name in ("of_the_guard", "lead_of", "beside_its_limits")}
_TEMPLATES.globals |= {"version": __version__, "script": SCRIPT, "script_source": SCRIPT_SOURCE}


def write_page(path: Path, template: str, **values: Any) -> Path:
    path.write_text(_TEMPLATES.get_template(template).render(values), encoding="utf-8")
    return path
