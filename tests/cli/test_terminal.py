"""The terminal leads with what a person wants to know, and keeps long lists behind an option."""

import re
from pathlib import Path

import typer.main
from large_grids import write_grid
from support import cli, write_yaml

from gridbench.cli.app import QUESTIONS
from gridbench.cli.main import app


def test_the_help_has_each_command_once_under_a_question():
    assert sorted(name for names in QUESTIONS.values() for name in names) == sorted(
        typer.main.get_command(app).commands
    )
    text = cli("--help").stdout
    trust = text[text.index("Can my detector be trusted?") : text.index("How do I get a better one?")]
    assert re.search(r"\baudit\s+Search", trust)


def test_the_demo_ends_in_its_story_and_one_table():
    text = cli("drill", "demo", "--out", "run").stdout
    lie = text[text.index("Attack, one sensor lies") : text.index("Attack, a noisy outlet")]
    assert text.split("\n")[1] == "The bench stored 1,800 samples from 3 streams, and lost none."
    assert "fault and plain: wrong in 100.0% of the verdicts (SOP 0.000)." in lie
    assert "guarded: stayed right (SOP 1.000); the guard suspected grid.q2." in lie
    assert re.search(r"monitor: caught [\d.]+% of the falsified samples", lie)
    (rule,) = re.findall("─+", text)
    assert len(rule) <= 80
    everything = cli("inspect", "run", "--all").stdout
    assert all(heading in everything for heading in ("Received", "Available", "identified"))


def test_of_many_attacks_the_worst_are_shown_and_a_silent_detector_is_not_called_right():
    nudges = [{"at": at, "for": 1, "attack": "bias", "target": "grid.q2", "offset": 1e-4} for at in range(2, 10)]
    blackout = {"at": 12, "for": 4, "attack": "drop", "target": "grid", "name": "blackout"}
    write_yaml(Path("drill.yaml"), {"bench": "ninebus", "duration": 16, "timeline": [*nudges, blackout]})
    text = cli("drill", "drill.yaml", "--out", "run").stdout
    assert "there were 3 more. --all lists them." in text
    effects = text[text.index("Attack, blackout") :].partition("Those attacks")[0]
    assert not re.search(r"stayed right \([^)]*\)\.", effects)
    assert "no verdict" in effects
    assert cli("inspect", "run", "--all").stdout.count("\nAttack, ") == 9


def test_a_large_case_is_answered_first_and_lists_its_registers_when_asked():
    raw, dyr = write_grid("large", 300, 40)
    for options in ([], ["--json"]):
        result = cli("inspect", raw, "--dynamics", dyr, *options)
        lines = (result.stderr if options else result.stdout).splitlines()
        assert lines[2].startswith("The power flow solves")
        assert len(lines) < 50
    assert "bus300_voltage (pu)" in cli("inspect", raw, "--dynamics", dyr, "--registers").stdout


def test_a_wide_file_says_how_it_was_read_before_its_channels():
    names = [f"v{number}" for number in range(30)]
    Path("wide.csv").write_text(f"t,{','.join(names)}\n0,{'1,' * 29}1\n1,{'2,' * 29}\n")
    text = cli("inspect", "wide.csv").stdout
    assert text.index("Read as") < text.index("Channel ")
    assert "Of 10 more channels, 1 lack some values." in text
    assert "v29" in cli("inspect", "wide.csv", "--all").stdout
