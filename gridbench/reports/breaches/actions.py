"""The firing that broke a limit on an action."""

import numpy as np

from gridbench.reports.breaches.failure import NOT_STORED, Breach, Failure, too_few
from gridbench.reports.moments import Moment

FIRED = ("done", "withheld")  # the outcomes of an action's notes that its figures count


def of_action(failure: Failure) -> Breach:
    name, digest = failure.expectation.action, failure.digest
    if failure.metric == "fired" and not failure.is_too_high:
        return too_few("firings")
    own = [note for note in failure.notes("action") if note.subject == name and note.outcome in FIRED]
    covered = failure.covers(np.array([note.time_ns for note in own], np.int64))
    firings = [note for note, is_covered in zip(own, covered, strict=True) if is_covered]
    nth = failure.first_too_many if failure.metric == "fired" else 1
    if nth > len(firings):
        return NOT_STORED
    firing = firings[nth - 1]
    at_s = digest.seconds(firing.time_ns)
    stream = next((stream for stream in digest.summary.streams if firing.text.endswith(f" on {stream}")), None)
    moment = Moment(at_s, at_s, firing.detector, stream, what=f"The action {name} fired")
    if failure.metric == "fired":
        return failure.one_too_many(moment, "firing", nth)
    return Breach(moment, f"This is its first firing, which came too {'late' if failure.is_too_high else 'early'}.")
