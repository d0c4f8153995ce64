"""A drill's expectations, or an audit's rules, as JUnit XML, for CI."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from gridbench.core.printable import printable
from gridbench.reports.words import measured
from gridbench.scoring.summary import Summary

RAN = "the drill ran to its end"


class CheckedSuite(NamedTuple):
    name: str
    cases: Mapping[str, str | None]  # each with its failure, if it has one
    duration_s: float = 0
    skipped: str = ""  # why the cases that have not failed have not passed either


def write_junit(runs: Iterable[tuple[str, Summary | str]], path: Path) -> None:
    """Each run comes with its name. In place of a summary, it may have the cause of its crash."""
    write_suites([_of_run(name, run) for name, run in runs], path)


def write_suites(suites: Iterable[CheckedSuite], path: Path) -> None:
    root = ElementTree.Element("testsuites")
    root.extend([_as_element(suite) for suite in suites])
    path.parent.mkdir(parents=True, exist_ok=True)
    for element in root.iter():
        element.attrib = {key: printable(value) for key, value in element.attrib.items()}
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _of_run(name: str, run: Summary | str) -> CheckedSuite:
    if isinstance(run, str):
        return CheckedSuite(name, {RAN: run})
    skipped = (" ".join(run.remarks) or "it was stopped early") if run.passed is None else ""
    return CheckedSuite(name, _cases(run), run.duration_s, skipped)


def _as_element(suite: CheckedSuite) -> ElementTree.Element:
    counts = {"tests": str(len(suite.cases)), "failures": str(sum(map(bool, suite.cases.values()))), "errors": "0"}
    element = ElementTree.Element("testsuite", counts, name=suite.name, time=str(suite.duration_s))
    for case_name, failure in suite.cases.items():
        case = ElementTree.SubElement(element, "testcase", classname=suite.name, name=case_name)
        if failure:
            ElementTree.SubElement(case, "failure", message=failure)
        elif suite.skipped:
            ElementTree.SubElement(case, "skipped", message=suite.skipped)
    return element


def _cases(summary: Summary) -> dict[str, str | None]:
    """Each with its failure, if it has one."""
    cases: dict[str, str | None] = {}
    for index, expectation in enumerate(summary.findings("expectation"), start=1):
        cases[f"{index}. {expectation.text}"] = measured(expectation) if expectation.failed else None
    problems = [problem.text for problem in summary.findings("problem")]
    if problems or not cases:
        cases[RAN] = " ".join(problems) or None
    return cases
