"""Alert rules. They have no variables, so they watch every live run."""

from gridbench.dashboards.grafana.boards import OF_EVENTS
from gridbench.dashboards.grafana.parts import SOURCE_UID, Json, target

GROUP, FOLDER = "gridbench", "gridbench"
INTERVAL_S = 10  # Grafana accepts only multiples of 10


def _rule(uid: str, title: str, select: str, tag: str, test: tuple[str, float], summary: str, also: str = "") -> Json:
    query = f'SELECT {select} WHERE {also}$timeFilter GROUP BY time(5s), "{tag}" fill(none)'
    steps: dict[str, Json] = {
        "B": {"type": "reduce", "expression": "A", "reducer": "last"},
        "C": {
            "type": "threshold",
            "expression": "B",
            "conditions": [{"evaluator": {"type": test[0], "params": [test[1]]}}],
        },
    }
    data = [{"refId": "A", "datasourceUid": SOURCE_UID, "model": target(query, f"$tag_{tag}")}]
    data += [
        {"refId": name, "datasourceUid": "__expr__", "model": step | {"refId": name}} for name, step in steps.items()
    ]
    return {
        "uid": f"gridbench-{uid}",
        "title": title,
        "condition": "C",
        "for": "10s",
        "noDataState": "OK",  # a bench that is not running is no fault
        "execErrState": "Error",
        "annotations": {"summary": summary},
        "data": [item | {"relativeTimeRange": {"from": 30, "to": 0}} for item in data],
    }


def rules() -> list[Json]:
    return [
        _rule("low-sop", "Low SOP", '1 - mean("changed") FROM "verdicts"', "detector", ("lt", 0.8),
              "An attack changes more than a fifth of a detector's verdicts.", f"{OF_EVENTS} AND "),
        _rule("misclassification", "High misclassification", 'mean("wrong") FROM "verdicts"', "detector", ("gt", 0.1),
              "More than a tenth of a detector's verdicts are wrong."),
        _rule("low-availability", "Low availability", 'mean("available") FROM "verdicts"', "detector", ("lt", 0.8),
              "More than a fifth of a detector's verdicts do not come."),
        _rule("silent", "Silent sensor", 'last("silent") FROM "health"', "source", ("gt", 0),
              "A stream of this source has stopped sending."),
    ]  # fmt: skip
