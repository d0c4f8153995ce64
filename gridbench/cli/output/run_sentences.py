"""What came of a run, in the sentences that its summary opens with."""

from collections.abc import Iterator, Mapping

from gridbench.core.words import counted, listed, listed_briefly
from gridbench.reports.words import percent
from gridbench.scoring.summary import Scores, StepScores, Summary


def of_frames(summary: Summary) -> str:
    streams = summary.streams.values()
    stored, missed = sum(one.stored for one in streams), sum(one.missed for one in streams)
    rejected = sum(sum(one.rejected.values()) for one in streams)
    text = f"The bench stored {counted(stored, 'sample')} from {counted(len(streams), 'stream')}"
    if missed or rejected:
        return f"{text}. It missed {missed:,} and rejected {rejected:,}."
    is_whole = stored and not (summary.dead_sources or summary.links or summary.unfinished)
    return f"{text}, and lost none." if is_whole else f"{text}."


def of_the_clean_twin(detectors: Mapping[str, Scores]) -> str:
    """Empty where no true labels were known."""
    wrong = {name: one.misclassification_clean for name, one in detectors.items()}
    known = {name: share for name, share in wrong.items() if share is not None}
    right = [name for name, share in known.items() if share == 0]
    clauses = [f"{name} was {percent(share)} wrong" for name, share in known.items() if share]
    if right:
        clauses.append(f"{listed_briefly(right)} gave no wrong verdict")
    return f"On the true readings, {listed(clauses)}." if clauses else ""


def of_gaps(detectors: Mapping[str, Scores]) -> Iterator[str]:
    """A detector that seldom answers must not look good for being seldom wrong."""
    for name, scores in detectors.items():
        if not scores.windows or scores.availability == 0:
            yield f"{name} gave no verdict at all."
        elif scores.availability is not None and scores.availability < 1:
            yield f"{name} gave a verdict on {percent(scores.availability)} of its windows."


def of_attack(step: StepScores) -> str:
    """What an attack did to each detector whose readings it changed."""
    reached = {name: scores for name, scores in step.detectors.items() if scores.touched}
    if not reached:
        return "It changed nothing that a detector reads." if step.occurred else "It never began."
    by_effect: dict[str, list[str]] = {}
    for name, scores in reached.items():
        by_effect.setdefault(_effect(scores), []).append(name)
    sentences = [f"{listed(names)}: {effect}." for effect, names in by_effect.items()]
    if others := list(dict.fromkeys(other for names in step.overlaps.values() for other in names)):
        sentences.append(f"Some of its windows also hold {listed(others)}, so they share the blame.")
    return "\n".join(sentences)


def lowest_sop(step: StepScores) -> float:
    """Among the detectors of events. An SOP that could not be computed counts as the lowest."""
    reached = (one for one in step.detectors.values() if one.touched and one.detects == "events")
    return min((one.sop or 0 for one in reached), default=1)


def _effect(scores: Scores) -> str:
    if scores.availability == 0:
        return "no verdict at all"
    clauses = [_caught(scores) if scores.detects == "attacks" else _misled(scores)]
    if scores.availability is not None and scores.availability < 1:
        clauses.append(f"no verdict on {percent(1 - scores.availability)} of the windows")
    if scores.suspects:
        clauses.append(f"the guard suspected {listed_briefly(list(scores.suspects), 3)}")
    return "; ".join(clauses)


def _caught(scores: Scores) -> str:
    if scores.caught is None:
        return "none of the samples that it judged was falsified"
    return f"caught {percent(scores.caught)} of the falsified samples"


def _misled(scores: Scores) -> str:
    stability = "no SOP" if scores.sop is None else f"SOP {scores.sop:.3f}"
    if scores.sop is not None and scores.touched < scores.windows / 2:  # as on one stream of many
        stability += f" over the {scores.touched:,} of {scores.windows:,} that it reached"
    if scores.misclassification is None:
        return f"{stability}, with no true labels to score by"
    if scores.misclassification == 0:
        return f"stayed right ({stability})"
    clean = scores.misclassification_clean
    baseline = f", against {percent(clean)} on the true readings" if clean else ""
    return f"wrong in {percent(scores.misclassification)} of the verdicts{baseline} ({stability})"
