"""A drill's expectations as JUnit XML, for CI."""

from pathlib import Path
from xml.etree import ElementTree

from gridbench.printable import printable
from gridbench.reports.words import measured
from gridbench.scoring.summary import Summary


def write_junit(summary: Summary, path: Path) -> None:
    cases: dict[str, str | None] = {}
    for index, expectation in enumerate(summary.findings("expectation"), start=1):
        cases[f"{index}. {expectation.text}"] = measured(expectation) if expectation.failed else None
    problems = [problem.text for problem in summary.findings("problem")]
    if problems or not cases:
        cases["the drill ran to its end"] = " ".join(problems) or None
    counts = {"tests": str(len(cases)), "failures": str(sum(map(bool, cases.values()))), "errors": "0"}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", counts, name=summary.name, time=str(summary.duration_s))
    for name, failure in cases.items():
        case = ElementTree.SubElement(suite, "testcase", classname=summary.name, name=name)
        if failure:
            ElementTree.SubElement(case, "failure", message=failure)
        elif summary.passed is None:
            ElementTree.SubElement(case, "skipped", message=" ".join(summary.remarks) or "it was stopped early")
    path.parent.mkdir(parents=True, exist_ok=True)
    for element in root.iter():
        element.attrib = {key: printable(value) for key, value in element.attrib.items()}
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
