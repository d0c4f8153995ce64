"""The table that `make bench` prints must not fall behind the product."""

import json
import subprocess
import sys

from support import ROOT
from typer.main import get_command

import gridbench
from gridbench.cli.main import app


def command_names(command, words=()):
    if not hasattr(command, "commands"):
        return [" ".join(words)]
    return [name for word, own in command.commands.items() for name in command_names(own, (*words, word))]


def test_every_command_and_public_call_has_a_row_or_a_reason_for_none():
    listed = json.loads(subprocess.check_output([sys.executable, "-m", "benchmarks.speed", "--list"], cwd=ROOT))
    commands = set(command_names(get_command(app))) | {"--help", "emulate PLANT"}
    calls = {name if isinstance(getattr(gridbench, name), type) else f"{name}()" for name in gridbench._API}
    assert sorted([*listed["timed"], *listed["untimed"]]) == sorted(commands | calls)
    assert all(listed["untimed"].values())
