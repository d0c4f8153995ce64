"""A drill's expectations as JUnit XML, for CI."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from gridbench.core.printable import printable
from gridbench.reports.words import measured
from gridbench.scoring.summary import Summary

RAN = "the drill ran to its end"


def write_junit(runs: Iterable[tuple[str, Summary | str]], path: Path) -> None:
    """Each run comes with its name. In place of a summary, it may have the cause of its crash."""
    root = ElementTree.Element("testsuites")
    root.extend([_test_suite(name, run) for name, run in runs])
    path.parent.mkdir(parents=True, exist_ok=True)
    for element in root.iter():
        element.attrib = {key: printable(value) for key, value in element.attrib.items()}
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _test_suite(name: str, run: Summary | str) -> ElementTree.Element:
    cases: dict[str, str | None] = {RAN: run} if isinstance(run, str) else _cases(run)
    counts = {"tests": str(len(cases)), "failures": str(sum(map(bool, cases.values()))), "errors": "0"}
    suite = ElementTree.Element("testsuite", counts, name=name, time=str(0 if isinstance(run, str) else run.duration_s))
    for case_name, failure in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=case_name)
        if failure:
            ElementTree.SubElement(case, "failure", message=failure)
        elif isinstance(run, Summary) and run.passed is None:
            ElementTree.SubElement(case, "skipped", message=" ".join(run.remarks) or "it was stopped early")
    return suite


def _cases(summary: Summary) -> dict[str, str | None]:
    """Each with its failure, if it has one."""
    cases: dict[str, str | None] = {}
    for index, expectation in enumerate(summary.findings("expectation"), start=1):
        cases[f"{index}. {expectation.text}"] = measured(expectation) if expectation.failed else None
    problems = [problem.text for problem in summary.findings("problem")]
    if problems or not cases:
        cases[RAN] = " ".join(problems) or None
    return cases
