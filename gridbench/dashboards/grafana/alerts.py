"""Alert rules. They have no variables, so they watch the live runs of every bench, each bench by its name."""

from collections.abc import Sequence

from gridbench.dashboards.grafana.boards import UNDER_ATTACK
from gridbench.dashboards.grafana.parts import LOOK_BACK_DAYS, SOURCE_UID, Json, target
from gridbench.store.health_points import STOPPED_MS

GROUP, FOLDER = "gridbench", "gridbench"
INTERVAL_S = 10  # Grafana accepts only multiples of 10
RECENT_S = 30
ALARM_HELD_S = 300  # so that one verdict is enough to page, also if a short outage has delayed it
SOP_OVER_S = 300  # several rounds of a shadow, or the rule would come and go with each of its probes
DEAD_AFTER_S = 60  # longer than a restart takes
DEAD_FOR_S = LOOK_BACK_DAYS * 24 * 3600
EACH_STREAM = ("bench", "detector", "stream")


def _query(name: str, select: str, tags: Sequence[str], from_s: int, to_s: int = 0, also: str = "") -> Json:
    """One number for each set of tags, from the time between `from_s` and `to_s` ago."""
    tests = " AND ".join(filter(None, ["\"mode\" = 'live'", also, "$timeFilter"]))
    grouping = ", ".join(f'"{tag}"' for tag in tags)
    model = target(f"SELECT {select} WHERE {tests} GROUP BY {grouping}", " ".join(f"$tag_{tag}" for tag in tags))
    step = {"refId": name, "datasourceUid": SOURCE_UID, "model": model | {"refId": name}}
    return step | {"relativeTimeRange": {"from": from_s, "to": to_s}}


def _expression(name: str, kind: str, expression: str, **settings: object) -> Json:
    model = {"refId": name, "type": kind, "expression": expression} | settings
    return {"refId": name, "datasourceUid": "__expr__", "model": model, "relativeTimeRange": {"from": 0, "to": 0}}


def _compared(query: Json, test: str, limit: float) -> list[Json]:
    return [
        query,
        _expression("B", "reduce", query["refId"], reducer="last"),
        _expression("C", "threshold", "B", conditions=[{"evaluator": {"type": test, "params": [limit]}}]),
    ]


def _rule(uid: str, title: str, steps: list[Json], pending_s: int, summary: str) -> Json:
    return {
        "uid": f"gridbench-{uid}",
        "title": title,
        "condition": steps[-1]["refId"],
        "for": f"{pending_s}s",
        "noDataState": "NoData",
        "execErrState": "Error",
        "annotations": {"summary": summary},
        "data": steps,
    }


def _dead() -> list[Json]:
    """A bench is dead if its last heartbeat is the one that was its last a minute ago, and is no farewell.

    Both queries reach far back, since Grafana resolves an alert as soon as its series has left the answer.
    """
    heartbeat = 'last("fresh_until_ms") FROM "alive"'
    return [
        _query("A", heartbeat, ["bench"], DEAD_FOR_S),
        _query("B", heartbeat, ["bench"], DEAD_FOR_S, to_s=DEAD_AFTER_S),
        _expression("C", "reduce", "A", reducer="last"),
        _expression("D", "reduce", "B", reducer="last"),
        _expression("E", "math", f"$C == $D && $C != {STOPPED_MS}"),
    ]


def rules() -> list[Json]:
    alarm = _query("A", 'max("alarm") FROM "verdicts", "monitor"', EACH_STREAM, ALARM_HELD_S)
    silent = _query("A", 'last("silent") FROM "silence"', ["bench", "source", "stream"], RECENT_S)
    sop = _query("A", '1 - mean("changed") FROM "verdicts"', EACH_STREAM, SOP_OVER_S, also=UNDER_ATTACK)
    wrong = _query("A", 'mean("acted_wrong") FROM "verdicts"', ["bench", "detector"], RECENT_S)
    given = _query("A", 'mean("acted_available") FROM "verdicts"', ["bench", "detector"], RECENT_S)
    return [
        _rule("alarm", "Alarm", _compared(alarm, "gt", 0), 0,
              "A detector has raised an alarm on this stream."),
        _rule("dead", "Dead bench", _dead(), 0,
              "This bench was not stopped, and is not heard: it was killed, hangs, or cannot reach InfluxDB."),
        _rule("silent", "Silent sensor", _compared(silent, "gt", 0), 10,
              "This stream has stopped sending."),
        _rule("low-sop", "Low SOP", _compared(sop, "lt", 0.8), 60,
              "Attacks change more than a fifth of the verdicts that they touch on this stream."),
        _rule("misclassification", "High misclassification", _compared(wrong, "gt", 0.1), 10,
              "More than a tenth of a detector's verdicts are wrong."),
        _rule("low-availability", "Low availability", _compared(given, "lt", 0.8), 10,
              "More than a fifth of a detector's verdicts do not come."),
    ]  # fmt: skip
