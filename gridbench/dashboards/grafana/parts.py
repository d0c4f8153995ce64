"""Grafana's JSON, one small builder for each kind of thing."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

Json = dict[str, Any]

SOURCE_UID = "gridbench-influx"
SOURCE = {"type": "influxdb", "uid": SOURCE_UID}
GRID_WIDTH = 24
ATTACKED = "red"
# The queries fill empty steps with nulls, so a dead stream's line or state ends. Only a short run of them is bridged.
GAPS: Json = {"spanNulls": 2500}
LOOK_BACK_DAYS = 2  # InfluxDB 3 Core refuses a query that spans more than about three
AND_BEFORE = f"time >= ${{__from}}ms - {LOOK_BACK_DAYS}d AND time <= ${{__to}}ms"  # in place of $timeFilter


def matches(name: str) -> str:
    """Variables are compared as escaped regular expressions, so a name stays text whatever it holds."""
    return f'"{name}"::tag =~ /^${{{name}:regex}}$/'


def where(*variables: str, also: str = "", during: str = "$timeFilter") -> str:
    return "WHERE " + " AND ".join([*map(matches, variables), *filter(None, [also]), during])


def target(query: str, alias: str = "", table: bool = False) -> Json:
    shape = {"resultFormat": "table"} if table else {"resultFormat": "time_series", "alias": alias}
    return {"refId": "A", "datasource": SOURCE, "rawQuery": True, "query": query} | shape


def thresholds(first: str, *steps: tuple[float, str]) -> Json:
    rest = [{"value": value, "color": colour} for value, colour in steps]
    return {"mode": "absolute", "steps": [{"value": None, "color": first}, *rest]}


def override(pattern: str, **properties: Any) -> Json:
    return {
        "matcher": {"id": "byRegexp", "options": f"/{pattern}/"},
        "properties": [{"id": name.replace("__", "."), "value": value} for name, value in properties.items()],
    }


def panel(
    kind: str,
    title: str,
    targets: Sequence[Json],
    size: tuple[int, int],
    options: Json,
    about: str = "",
    overrides: Sequence[Json] = (),
    **defaults: Any,
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "gridPos": {"w": size[0], "h": size[1]},
        "targets": [query | {"refId": letter} for query, letter in zip(targets, ascii_uppercase, strict=False)],
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": list(overrides)},
    }


def stat(title: str, query: Json, width: int, if_empty: str = "-", **settings: Any) -> Json:
    options = {
        "reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False},
        "colorMode": "value",
        "graphMode": "none",
        "textMode": "value_and_name",
        "justifyMode": "auto",
        "orientation": "auto",
    }
    return panel("stat", title, [query], (width, 5), options, noValue=if_empty, **settings)


def lines(title: str, *queries: Json, width: int = 12, **settings: Any) -> Json:
    options = {
        "legend": {"displayMode": "list", "placement": "bottom", "showLegend": True, "calcs": []},
        "tooltip": {"mode": "multi", "sort": "none"},
    }
    style: Json = {"lineWidth": 2, "showPoints": "auto", "pointSize": 3} | GAPS
    if "thresholds" in settings:
        style["thresholdsStyle"] = {"mode": "dashed"}
    return panel("timeseries", title, queries, (width, 8), options, custom=style, **settings)


def states(title: str, *queries: Json, **settings: Any) -> Json:
    options = {
        "mergeValues": True,
        "showValue": "auto",
        "rowHeight": 0.85,
        "alignValue": "left",
        "legend": {"displayMode": "list", "placement": "bottom", "showLegend": False, "calcs": []},
        "tooltip": {"mode": "single", "sort": "none"},
    }
    return panel("state-timeline", title, queries, (GRID_WIDTH, 9), options, custom=GAPS, **settings)


def table(title: str, query: str, width: int = GRID_WIDTH, **settings: Any) -> Json:
    options = {"showHeader": True, "sortBy": [{"displayName": "Time", "desc": True}]}
    return panel("table", title, [target(query, table=True)], (width, 9), options, **settings)


def mapping(values: dict[str, tuple[str, str]]) -> list[Json]:
    """Shows each value as a text in a colour."""
    options = {value: {"text": text, "color": colour} for value, (text, colour) in values.items()}
    return [{"type": "value", "options": options}]


def range_mapping(*ranges: tuple[float, float, str, str]) -> list[Json]:
    """Shows the values from one number to another as a text in a colour. The first range that fits counts."""
    return [
        {"type": "range", "options": {"from": low, "to": high, "result": {"text": text, "color": colour}}}
        for low, high, text, colour in ranges
    ]


def choice(name: str, values: Sequence[str]) -> Json:
    """A variable with fixed values, of which the first is chosen."""
    options = [{"text": value, "value": value, "selected": value == values[0]} for value in values]
    settings = {"query": ",".join(values), "current": options[0], "options": options}
    return {"type": "custom", "name": name, "label": name.capitalize(), "multi": False, "includeAll": False} | settings


def variable(name: str, query: str, many: bool = True) -> Json:
    every = {"allValue": ".*", "current": {"selected": True, "text": "All", "value": "$__all"}} if many else {}
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": query,
        "refresh": 2,  # whenever the time range changes
        "sort": 2 if name == "run" else 1,  # a run's ID begins with its time, so the newest comes first
        "multi": many,
        "includeAll": many,
    } | every


def annotation(name: str, colour: str, query: str, enable: bool = True) -> Json:
    # Grafana looks for the text's column by a part of its name, and for the end's by all of it.
    columns = {"fromAnnotations": True, "textColumn": "title", "timeEndColumn": "events.end_ms"}
    query_settings = {"refId": "Anno", "rawQuery": True, "query": query} | columns
    return {"name": name, "enable": enable, "iconColor": colour, "datasource": SOURCE, "target": query_settings}


def dashboard(
    uid: str,
    title: str,
    panels: Sequence[Json],
    variables: Sequence[Json],
    annotations: Sequence[Json] = (),
    since: str = "now-5m",
) -> Json:
    """Lays the panels out from left to right, in rows."""
    placed, x, y, row_height = [], 0, 0, 0
    for number, item in enumerate(panels, start=1):
        size = item["gridPos"]
        if x + size["w"] > GRID_WIDTH:
            x, y, row_height = 0, y + row_height, 0
        placed.append(item | {"id": number, "gridPos": size | {"x": x, "y": y}})
        x = x + size["w"]
        row_height = max(row_height, size["h"])
    siblings = {
        "type": "dashboards",
        "title": "gridbench",
        "tags": ["gridbench"],
        "keepTime": True,
        "includeVars": True,
    }
    siblings |= {"asDropdown": False, "targetBlank": False, "icon": "", "tooltip": ""}
    return {
        "uid": uid,
        "title": title,
        "tags": ["gridbench"],
        "schemaVersion": 42,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "1s",
        "time": {"from": since, "to": "now"},
        "timepicker": {"refresh_intervals": ["1s", "5s", "30s", "5m"]},
        "links": [siblings],
        "templating": {"list": list(variables)},
        "annotations": {"list": list(annotations)},
        "panels": placed,
    }
