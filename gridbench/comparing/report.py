"""What got better or worse between two runs, two suites or two audits."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gridbench.audit.result import AuditResult
from gridbench.comparing import audits, differences, runs
from gridbench.comparing.changes import LEVEL, Change, certain, judged
from gridbench.comparing.differences import Differences
from gridbench.comparing.evidence import POWER
from gridbench.comparing.runs import ComparedRun
from gridbench.core.errors import BadInput
from gridbench.reports.findings import RESULT, Cell, Findings, Tone
from gridbench.reports.words import counted
from gridbench.store.reader import is_run
from gridbench.suites.suite import SuiteResult

TONES: dict[str, Tone] = {
    "worse": "bad",
    "better": "good",
    "too little evidence": "warn",
    "within chance": "dim",
    "same": "dim",
}
NOTE = (
    f"Where nothing has really changed, the chance that any figure is called worse is about {LEVEL:.0%} at most. "
    "A change within chance is known to be small. With too little evidence, it may be real and large. "
    f"What is needed would show a change of the size that was seen, with a chance of {POWER:.0%}."
)

Stored = ComparedRun | SuiteResult | AuditResult
KINDS: dict[type, str] = {ComparedRun: "a run", SuiteResult: "a suite", AuditResult: "an audit"}


def compared(before: Path, after: Path) -> Findings:
    before, after = (path.parent if path.is_file() else path for path in (before, after))
    remarks: list[str] = []
    changes, differing = _changes(before, after, remarks)
    return findings_of(changes, differing, str(before), str(after), remarks)


def findings_of(
    changes: list[Change], differing: Differences, before: str, after: str, remarks: list[str], played: str = "a drill"
) -> Findings:
    """`played` is what would have to be longer, where there is too little evidence."""
    changes = judged(changes)
    if not changes:
        raise BadInput(f"{before} and {after} have no figure in common")
    worse, better, undecided, small, same = ([one for one in changes if one.verdict == verdict] for verdict in TONES)
    undecided.sort(key=lambda one: one.chance or 0)
    findings = Findings("Comparison", f"A is {before}, and B is {after}.")
    findings.passed = not worse
    findings.headlines = [("The verdict", [*_headline(worse, better, undecided, played), *remarks])]
    if sentences := list(differing.sentences()):
        findings.headlines.append(("What differs between A and B", sentences))
    findings.data = {"kind": "comparison", "passed": not worse, "regression": bool(worse)}
    findings.data |= {"too_little_evidence": bool(undecided), "changes": list(map(_as_json, changes))}
    findings.data["differences"] = [one._asdict() for one in differing.found]
    if differing.found:
        _table_of_differences(findings, differing)
    headings = ["Of", "Figure", "A", "B", "Verdict"]
    if moved := [*worse, *better, *undecided, *small]:
        rows = ([*_row(one), _needed(one, played)] for one in moved)
        findings.table("What has moved", [*headings, "Needs"], rows, NOTE, text_columns=6)
    if same:
        findings.table("What is the same, or nearly", headings, map(_row, same), text_columns=5, is_detail=True)
    return findings


def _table_of_differences(findings: Findings, differing: Differences) -> None:
    headings = ["Kind", "Setting", "A", "B"]
    rows = [[one.kind, one.setting, one.before, one.after] for one in differing.found]
    if any(one.drills for one in differing.found):
        headings.append("Drills")
        rows = [[*row, ", ".join(one.drills) or "all"] for row, one in zip(rows, differing.found, strict=True)]
    is_spelled_out = max(Counter(one.kind for one in differing.found).values()) <= differences.SPELLED_OUT
    findings.table("Settings that differ", headings, rows, text_columns=len(headings), is_detail=is_spelled_out)


def _headline(worse: list[Change], better: list[Change], undecided: list[Change], played: str) -> Iterator[str]:
    if worse or better or not undecided:
        yield f"Beyond chance, B is worse in {counted(len(worse), 'figure')} and better in {len(better)}."
    if not undecided:
        return
    yield f"There is too little evidence to judge {counted(len(undecided), 'figure')}, in which B may really differ."
    first = next((one for one in undecided if one.is_worse), undecided[0])
    example = f"For {first.subject}, \u201c{first.figure}\u201d went from {first.before} to {first.after}."
    needed = _needed(first, played)
    yield f"{example} To show such a change takes about {needed}." if needed else example


def _needed(change: Change, played: str) -> str:
    if change.seeds_needed:
        return f"{change.seeds_needed:,} seeds"
    return f"{change.times_as_long_needed:,} times as long {played}" if change.times_as_long_needed else ""


def _as_json(change: Change) -> dict[str, object]:
    return {key: value for key, value in vars(change).items() if key != "evidence"}


def _row(change: Change) -> list[object]:
    return [
        change.subject,
        change.figure,
        change.before,
        change.after,
        Cell(change.verdict, tone=TONES[change.verdict]),
    ]


def _read(folder: Path) -> Stored:
    if is_run(folder):
        return ComparedRun(folder)
    try:
        data: Any = json.loads((folder / RESULT).read_bytes())
    except OSError:
        data = {}
    except ValueError as error:
        raise BadInput(f"{folder / RESULT}: not valid JSON: {error}") from None
    kind = data.get("kind") if isinstance(data, dict) else None
    if kind not in ("suite", "audit"):
        raise BadInput(f"{folder}: this is not the folder of a run, or of a finished suite or audit")
    return (SuiteResult if kind == "suite" else AuditResult).from_json(data, folder / RESULT)


def _changes(before: Path, after: Path, remarks: list[str]) -> tuple[list[Change], Differences]:
    old, new = _read(before), _read(after)
    if isinstance(old, AuditResult) and isinstance(new, AuditResult):
        for folder, audit in ((before, old), (after, new)):
            if not audit.finished:
                raise BadInput(f"{folder}: this audit was stopped; give its command again, with --out {folder}")
        if old.format != new.format:
            remarks.append("The newer audit searched more closely, so it may find smaller attacks on the same model.")
        return list(audits.changes(old, new)), differences.between(*map(differences.of_audit, (old, new)))
    if isinstance(old, ComparedRun) and isinstance(new, ComparedRun):
        return list(_of_drill("", [old], [new])), _differences([old], [new])
    if isinstance(old, SuiteResult) and isinstance(new, SuiteResult):
        old_runs, new_runs = _runs_of(before, old), _runs_of(after, new)
        shared = [name for name in old_runs if old_runs[name] and new_runs.get(name)]
        differing = differences.across_drills({name: _differences(old_runs[name], new_runs[name]) for name in shared})
        return list(_of_suites(old_runs, new_runs, remarks)), differing
    raise BadInput(f"{before} is {KINDS[type(old)]} and {after} is {KINDS[type(new)]}; compare two of one kind")


def _differences(before: list[ComparedRun], after: list[ComparedRun]) -> Differences:
    return differences.between(
        *(differences.of_runs([run.stored.manifest for run in side]) for side in (before, after))
    )


def _runs_of(folder: Path, suite: SuiteResult) -> dict[str, list[ComparedRun]]:
    """A drill that was stopped or crashed on any seed has none."""
    folders = {drill.name: [folder / run.run for run in drill.runs] for drill in suite.drills}
    played = {name: [ComparedRun(one) for one in some] for name, some in folders.items() if all(map(is_run, some))}
    return {name: [] for name in folders} | {
        name: some for name, some in played.items() if all(not run.summary.unfinished for run in some)
    }


def _of_suites(
    before: dict[str, list[ComparedRun]], after: dict[str, list[ComparedRun]], remarks: list[str]
) -> Iterator[Change]:
    for name, old in before.items():
        if old and after.get(name):
            yield from _of_drill(f"{name}: ", old, after[name])
        elif old:
            yield certain(
                name, "its runs", "played", "stopped or crashed" if name in after else "missing", is_worse=True
            )
    if new := [name for name in after if not before.get(name)]:
        remarks.append(f"A has no runs of {', '.join(new)}, so those were not compared.")


def _of_drill(prefix: str, before: list[ComparedRun], after: list[ComparedRun]) -> Iterator[Change]:
    for run in (*before, *after):
        if run.summary.unfinished:
            raise BadInput(f"{run.stored.folder}: this run is still going, or was cut off")
    yield from runs.changes(prefix, before, after)
