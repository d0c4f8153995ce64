"""What Grafana would make of the generated rules and dashboards, as its manual describes. Moments are Unix seconds."""

import json
import math
import operator
import re
import time

import yaml
from support import ROOT

BOARDS = {path.stem: json.loads(path.read_text()) for path in (ROOT / "dashboards").glob("*.json")}
RULES = yaml.safe_load((ROOT / "deploy/grafana/alerting/gridbench.yaml").read_text())["groups"][0]["rules"]
NO_DATA = "no data"
ALL = None  # as a variable's value
_COMPARE = {"gt": operator.gt, "lt": operator.lt, "==": operator.eq, "!=": operator.ne}
_UNIT_S = {"m": 60, "h": 3600, "d": 86_400}


def firing(influx, at_s=None):
    """By each rule's title, the labels of its firing instances: [] if all is well, or NO_DATA if it cannot know.

    An instance counts from the moment that its condition holds, without the rule's pending time.
    """
    at_ms = _moment_ms(at_s)
    return {rule["title"]: _evaluate(influx, rule, at_ms) for rule in RULES}


def shown(influx, dashboard, at_s=None, since_s=None, **chosen):
    """By title, what each panel and annotation of a dashboard shows, and under "variables" the values that are chosen.

    A tile gives {name: value, or the text that it is mapped to}, a graph {name: its values that are not null}, and a
    table or an annotation its rows. `chosen` sets variables, each to a value or a list of them.
    """
    board, to_ms = BOARDS[dashboard], _moment_ms(at_s)
    count, unit = re.fullmatch(r"now-(\d+)(\w)", board["time"]["from"]).groups()
    span_ms = to_ms - round(1000 * (since_s or int(count) * _UNIT_S[unit])), to_ms
    values = {}
    for variable in board["templating"]["list"]:
        values[variable["name"]] = _choose(influx, variable, chosen.pop(variable["name"], None), values, span_ms)
    assert not chosen, f"{dashboard} has no such variable"
    answers = {"variables": values}
    for panel in board["panels"]:
        answers[panel["title"]] = _panel(influx, panel, values, span_ms)
    for annotation in board["annotations"]["list"]:
        answers[annotation["name"]] = _rows(influx.query(expand(annotation["target"]["query"], values, *span_ms)))
    return answers


def expand(query, values, from_ms, to_ms):
    def regex(match):
        if (chosen := values[match[1]]) is ALL:
            return ".*"
        escaped = [re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", value) for value in chosen]
        return escaped[0] if len(escaped) == 1 else f"({'|'.join(escaped)})"

    interval_ms = max(200, (to_ms - from_ms) // 300)
    query = re.sub(r"\$\{(\w+):regex\}", regex, query).replace("$__interval", f"{interval_ms}ms")
    query = query.replace("${__from}", str(from_ms)).replace("${__to}", str(to_ms))
    return query.replace("$timeFilter", f"time >= {from_ms}ms and time <= {to_ms}ms")


def _moment_ms(at_s):
    return math.ceil(1000 * (time.time() if at_s is None else at_s))


def _evaluate(influx, rule, at_ms):
    results = {}
    for step in rule["data"]:
        model = step["model"]
        if step["datasourceUid"] == "__expr__":
            results[step["refId"]] = _expression(model, results)
            continue
        span_ms = (at_ms - 1000 * step["relativeTimeRange"][end] for end in ("from", "to"))
        answer = influx.query(expand(model["query"], {}, *span_ms))
        results[step["refId"]] = {tuple(sorted(one["tags"].items())): one["values"] for one in answer}
        assert len(results[step["refId"]]) == len(answer), "Grafana refuses two series with the same labels"
    if not (condition := results[rule["condition"]]):
        return {"NoData": NO_DATA, "OK": [], "Alerting": [{}]}[rule["noDataState"]]
    return [dict(labels) for labels, value in sorted(condition.items()) if value]


def _expression(model, results):
    if model["type"] == "reduce":
        assert model["reducer"] == "last"
        return {labels: points[-1][1] for labels, points in results[model["expression"]].items()}
    if model["type"] == "threshold":
        test = model["conditions"][0]["evaluator"]
        numbers = results[model["expression"]]
        return {labels: _COMPARE[test["type"]](value, test["params"][0]) for labels, value in numbers.items()}

    def number(word, labels):
        return results[word[1:]][labels] if word.startswith("$") else float(word)

    tests = [part.split() for part in model["expression"].split("&&")]
    shared = set.intersection(*(set(results[name]) for name in re.findall(r"\$(\w+)", model["expression"])))
    return {
        labels: all(_COMPARE[sign](number(left, labels), number(right, labels)) for left, sign, right in tests)
        for labels in shared
    }


def _choose(influx, variable, wanted, values, span_ms):
    """Like Grafana, this falls back to the default when the value that is wanted is not on offer."""
    if variable["type"] == "custom":
        options = variable["query"].split(",")
    else:
        rows = _rows(influx.query(expand(variable["query"], values, *span_ms)))
        options = list(dict.fromkeys(row["value"] for row in rows))
        if variable["sort"]:
            options.sort(reverse=variable["sort"] == 2)
    if offered := [value for value in ([wanted] if isinstance(wanted, str) else wanted or ()) if value in options]:
        return offered
    if not variable["includeAll"]:
        return options[:1]
    return ALL if variable["allValue"] else options


def _panel(influx, panel, values, span_ms):
    answers = [(target, influx.query(expand(target["query"], values, *span_ms))) for target in panel["targets"]]
    if panel["type"] == "table":
        return _rows(answers[0][1])
    lines = {}
    for target, answer in answers:
        for series in answer:
            for index, column in enumerate(series["columns"][1:], start=1):
                if known := [row[index] for row in series["values"] if row[index] is not None]:
                    lines.setdefault(_name(target["alias"], series, column), []).extend(known)
    if panel["type"] != "stat":
        return lines
    mappings = panel["fieldConfig"]["defaults"].get("mappings", ())
    return {name: _mapped(known[-1], mappings) for name, known in lines.items()}


def _name(alias, series, column):
    return re.sub(r"\$col|\$tag_([a-z]+)", lambda match: series["tags"][match[1]] if match[1] else column, alias)


def _mapped(value, mappings):
    ranges = (mapping["options"] for mapping in mappings)
    return next((one["result"]["text"] for one in ranges if one["from"] <= value <= one["to"]), value)


def _rows(answer):
    return [
        dict(zip(series["columns"], row, strict=True)) | series.get("tags", {})
        for series in answer
        for row in series["values"]
    ]
