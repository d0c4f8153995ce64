"""The manual cannot go stale: its links, its command lines and its YAML examples are held to the product."""

import re
import shlex
from itertools import takewhile

import jsonschema
import pytest
import typer.main
import yaml
from support import ROOT

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files import schemas
from gridbench.cli.main import app

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]
CLI = typer.main.get_command(app)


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
    assert sorted(listed) == sorted(CLI.commands)


def test_the_index_has_every_page():
    indexed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text())
    assert {*indexed, "README.md"} == {page.name for page in MANUAL}


def code_blocks(language):
    """Each block of the manual in that language, with the name of its page."""
    fence = re.compile(rf"(?ms)^```{language}\n(.*?)^```")
    return [(page.name, block) for page in MANUAL for block in fence.findall(page.read_text())]


def command_and_arguments(line):
    """The subcommand that a shell line calls, and its arguments up to any redirection or `&`."""
    words = list(takewhile(lambda word: word not in (">", "&", "|"), shlex.split(line, comments=True)[1:]))
    command = CLI
    while words and words[0] in getattr(command, "commands", {}):
        command = command.commands[words.pop(0)]
    return command, [word for word in words if word != "--verbose"]  # the entry point takes that one itself


def parse(line):
    command, arguments = command_and_arguments(line)
    assert command is not CLI, "no such command"
    command.make_context("gridbench", arguments)


def test_every_command_line_parses():
    lines = [
        (page, line) for page, block in code_blocks(r"(?:sh|text)") for line in re.findall(r"(?m)^gridbench .*", block)
    ]
    assert len(lines) > 70
    refused = []
    for page, line in lines:
        try:
            parse(line)
        except Exception as error:
            refused.append((page, line, str(error)))
    assert not refused


def test_a_stale_command_line_would_be_caught():
    with pytest.raises(Exception, match="No such option"):
        parse("gridbench drill drill.yaml --fast")


def options_of(command):
    """Its options, and those of its subcommands."""
    own = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def test_every_option_that_a_sentence_names_exists():
    unknown = []
    for page in MANUAL:
        prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
        for span in re.findall(r"`([^`]+)`", prose):
            words = span.removeprefix("gridbench ").split()
            if words and words[0] in CLI.commands:
                known = options_of(CLI.commands[words[0]])
            elif span.startswith("--") and not span.startswith("--cap-add"):  # that one is Docker's
                known = options_of(CLI)
            else:
                continue
            named = set(re.findall(r"--[a-z][a-z-]*", span)) - {"--help", "--verbose"}
            unknown += [(page.name, option) for option in named - known]
    assert not unknown


def test_every_bench_and_drill_fits_its_schema():
    """An example may be part of a file, so it need not have the keys that a whole file must."""
    bench, drill = (schema | {"required": []} for schema in (schemas.bench_schema(), schemas.drill_schema()))
    checked, refused = 0, []
    for page, block in code_blocks("yaml"):
        example = yaml.safe_load(block.replace(" on: ", " 'on': "))  # YAML 1.1 would read that key as true
        if isinstance(example, list):
            example = {"timeline": example}
        if example.keys() & {"sources", "plants", "detectors", "zones", "labels", "actions", "shadow", "retention"}:
            schema = bench
        elif example.keys() & {"timeline", "expect"}:
            schema = drill
        else:
            continue
        checked += 1
        errors = jsonschema.Draft202012Validator(schema).iter_errors(example)
        refused += [(page, error.message) for error in errors]
    assert checked > 30
    assert not refused
