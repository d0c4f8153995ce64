"""The manual's links lead somewhere, and its reference has every command."""

import re

import typer.main
from support import ROOT

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.cli.main import app

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    targets = [(page.parent / path if path else page, anchor) for page, path, anchor in links]
    assert len(targets) > 100
    assert not [
        (path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_every_attack_has_its_technique():
    table = (ROOT / "docs/attacks.md").read_text().partition("## ATT&CK for ICS")[2]
    rows = re.findall(r"(?m)^\|([^|]*)\| T\d{4}", table)
    assert set(re.findall(r"`(\w+)`", "".join(rows))) >= set(ATTACKS)


def test_the_reference_has_every_command():
    listed = re.findall(r"(?m)^\| `gridbench (\w+)", (ROOT / "docs/commands.md").read_text())
    assert sorted(listed) == sorted(typer.main.get_command(app).commands)
