"""The four dashboards. docs/storage.md gives the schema that they read."""

from typing import Any

from gridbench.core.labels import NORMAL
from gridbench.dashboards.grafana.parts import (
    ATTACKED,
    Json,
    annotation,
    dashboard,
    lines,
    mapping,
    override,
    stat,
    states,
    table,
    target,
    thresholds,
    variable,
    where,
)
from gridbench.reports.words import WHAT_CAUGHT_IS, WHAT_SOP_IS

LIVE_UID = "gridbench-live"
HIGH_IS_GOOD = thresholds("red", (0.8, "yellow"), (0.95, "green"))
LOW_IS_GOOD = thresholds("green", (0.02, "yellow"), (0.1, "red"))
NONE_IS_GOOD = thresholds("green", (1, "red"))
SHARE: Json = {"unit": "percentunit", "min": 0, "max": 1, "decimals": 1}
SOP = '1 - mean("changed")'
OF_EVENTS, OF_ATTACKS = "\"detects\" != 'attacks'", "\"detects\" = 'attacks'"
OF_THE_RUN = '"run" =~ /^${run:regex}$/'
PICKED = '"run" =~ /^${pick:regex}$/'
EACH_STEP = "GROUP BY time($__interval)"


def _tag(name: str, measurement: str) -> Json:
    """Without a time of its own, InfluxDB 3 would look only at the last day."""
    return variable(name, f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "{name}" {where("run")}')


def _pick() -> Json:
    pick = variable("pick", 'SHOW TAG VALUES FROM "bench" WITH KEY = "run" WHERE $timeFilter')
    return pick | {"multi": False, "description": "With All, this shows the newest run in the time range."}


def _run() -> list[Json]:
    """The hidden variable has one value to choose from, so Grafana turns to the next run when the bench restarts."""
    newest = f'SELECT "run" FROM (SELECT last("waiting"), "run" FROM "bench" WHERE {PICKED} AND $timeFilter)'
    return [_pick(), variable("run", newest, many=False) | {"hide": 2}]


def _annotations() -> list[Json]:
    def of(*kinds: str) -> str:
        """Also those that began before the time range, and reach into it."""
        is_of_a_kind = " OR ".join(f"\"kind\" = '{kind}'" for kind in kinds)
        reaches_in = '("end_ms" >= ${__from} OR "is_open" = 1) AND time <= ${__to}ms'
        return f'SELECT "title", "end_ms" FROM "events" WHERE {OF_THE_RUN} AND ({is_of_a_kind}) AND {reaches_in}'

    return [
        annotation("Attacks", "red", of("attack")),
        annotation("Events", "yellow", of("command", "scenario", "action")),
    ]


def _verdicts(select: str, alias: str = "$tag_detector", over_time: bool = False, also: str = "") -> Json:
    grouping = f'{EACH_STEP}, "detector" fill(null)' if over_time else 'GROUP BY "detector"'
    return target(f'SELECT {select} FROM "verdicts" {where("run", "stream", "detector", also=also)} {grouping}', alias)


def live_robustness() -> Json:
    def label(field: str, name: str) -> Json:
        query = f'SELECT last("{field}") FROM "verdicts" {where("run", "stream", "detector")}'
        return target(f'{query} {EACH_STEP}, "detector", "stream" fill(null)', f"$tag_detector on $tag_stream: {name}")

    def monitor(select: str) -> Json:
        return target(
            f'SELECT {select} FROM "monitor" {where("run", "stream")} {EACH_STEP}, "stream" fill(null)', "$tag_stream"
        )

    colours = {NORMAL: "dark-green", "none": "text"}
    each_second = {"interval": "1s"}
    panels = [
        stat(
            "SOP under attack",
            _verdicts(SOP, also=f'"touched" = 1 AND {OF_EVENTS}'),
            6,
            about=WHAT_SOP_IS,
            thresholds=HIGH_IS_GOOD,
            **SHARE,
        ),
        stat(
            "Attacks caught",
            _verdicts('mean("caught")', also=OF_ATTACKS),
            6,
            about=WHAT_CAUGHT_IS,
            thresholds=HIGH_IS_GOOD,
            **SHARE,
        ),
        stat("Misclassification, attacked", _verdicts('mean("wrong")'), 6, thresholds=LOW_IS_GOOD, **SHARE),
        stat("Misclassification, clean", _verdicts('mean("wrong_clean")'), 6, thresholds=LOW_IS_GOOD, **SHARE),
        lines(
            "SOP, or attacks caught",
            _verdicts(SOP, over_time=True, also=OF_EVENTS),
            _verdicts('mean("caught")', "$tag_detector caught", True, OF_ATTACKS),
            thresholds=HIGH_IS_GOOD,
            **SHARE,
        )
        | each_second,
        lines(
            "Misclassification",
            _verdicts('mean("wrong")', "$tag_detector attacked", over_time=True),
            _verdicts('mean("wrong_clean")', "$tag_detector clean", over_time=True),
            overrides=[override(" clean$", custom__lineStyle={"fill": "dash", "dash": [6, 6]})],
            thresholds=LOW_IS_GOOD,
            **SHARE,
        )
        | each_second,
        states(
            "Truth against prediction",
            label("truth", "1 truth"),
            label("clean", "2 clean"),
            label("seen", "3 attacked"),
            color={"mode": "fixed", "fixedColor": "orange"},
            mappings=mapping({name: (name, colour) for name, colour in colours.items()}),
        ),
        states(
            "Monitor: is the stream under attack?",
            monitor('last("state")'),
            mappings=mapping(
                {
                    "normal": ("clean", "dark-green"),
                    "noise": ("noise", "yellow"),
                    "gradient": ("gradient", "red"),
                    "lost": ("lost sensors", "orange"),
                    "other": ("other", "purple"),
                    "none": ("no verdict", "text"),
                }
            ),
        )
        | {"gridPos": {"w": 12, "h": 8}},
        lines("Monitor: size of the attack, in normalised units", monitor('mean("strength")'), unit="none", min=0),
        lines(
            "Certified verdicts",
            _verdicts('mean("certified_losses")', "$tag_detector, against lost sensors", over_time=True),
            _verdicts('mean("certified_change")', "$tag_detector, against any small change", over_time=True),
            _verdicts('mean("certified_liars")', "$tag_detector, against lying sensors", over_time=True),
            _verdicts('mean("proved_right")', "$tag_detector, proved right", over_time=True),
            about="The share of verdicts that are proved to hold, where the bench has `certify` or a `guard`.",
            **SHARE,
        )
        | each_second,
        states(
            "The guard's suspect",
            label("suspect", "suspect"),
            color={"mode": "fixed", "fixedColor": "purple"},
            mappings=mapping({"none": ("nobody", "dark-green")}),
        ),
        lines("Scores, before their thresholds", _verdicts('mean("score")', over_time=True), unit="none"),
        lines("Availability", _verdicts('mean("available")', over_time=True), **SHARE) | each_second,
        table(
            "Event log",
            f'SELECT "kind", "subject", "detector", "title", "outcome", "identified" FROM "events" {where("run")}',
        ),
    ]
    variables = [*_run(), _tag("stream", "verdicts"), _tag("detector", "verdicts")]
    return dashboard(LIVE_UID, "Live robustness", panels, variables, _annotations())


def sensors() -> Json:
    def twins(title: str, select: str, **settings: Any) -> Json:
        queries = (
            target(
                f'SELECT {select} FROM "{measurement}" {where("run", "stream")} {EACH_STEP}, "stream" fill(null)',
                f"$tag_stream $col {twin}",
            )
            for measurement, twin in (("samples", "clean"), ("attacked", "attacked"))
        )
        dots = override(
            " attacked$",
            color={"mode": "shades", "fixedColor": ATTACKED},
            custom__drawStyle="points",
            custom__pointSize=3,
        )
        return lines(title, *queries, overrides=[dots], **settings)

    lost = f'SELECT max("lost") FROM "attacked" {where("run", "stream")} {EACH_STEP}, "stream" fill(0)'
    each_channel = {"repeat": "channel", "repeatDirection": "h", "maxPerRow": 3}
    panels = [
        lines("Values dropped from each sample", target(lost, "$tag_stream"), width=24, unit="none", min=0),
        twins("$channel", "mean(/^${channel:regex}$/)", width=8, unit="none", decimals=4) | each_channel,
    ]
    # A run's channels are written once, at its start, which may lie before the time range.
    channels = f'SHOW TAG VALUES FROM "channels" WITH KEY = "channel" WHERE {OF_THE_RUN} AND time > 0'
    variables = [*_run(), _tag("stream", "samples"), variable("channel", channels) | {"allValue": None}]
    return dashboard("gridbench-sensors", "Sensors", panels, variables, _annotations())


def bench_health() -> Json:
    def by_source(select: str, over_time: bool = True) -> Json:
        grouping = f'{EACH_STEP}, "source" fill(null)' if over_time else 'GROUP BY "source"'
        return target(f'SELECT {select} FROM "health" {where("run", "source")} {grouping}', "$tag_source")

    def bench(**fields: str) -> list[Json]:
        query = f'FROM "bench" {where("run")} {EACH_STEP} fill(null)'
        return [target(f'SELECT max("{field}") {query}', alias) for field, alias in fields.items()]

    rejects = f'SELECT last("count") FROM "rejects" {where("run", "source")} {EACH_STEP}, "source", "reason" fill(null)'
    links = where("run", also="\"kind\" = 'link'")
    panels = [
        stat("Silent streams", by_source('last("silent")', False), 8, unit="none", thresholds=NONE_IS_GOOD),
        stat("Missed frames", by_source('last("missed")', False), 8, unit="none", thresholds=NONE_IS_GOOD),
        stat("Rejected frames", by_source('last("rejected")', False), 8, unit="none", thresholds=NONE_IS_GOOD),
        lines("Rates", by_source('mean("rate_hz")'), unit="suffix: frames/s", min=0),
        lines("Gaps: frames missed so far", by_source('last("missed")'), unit="none", min=0),
        lines("Rejects so far, by reason", target(rejects, "$tag_source $tag_reason"), unit="none", min=0),
        lines(
            "Latency, from arrival to verdict",
            *bench(latency_p50_ms="median", latency_p99_ms="p99"),
            unit="ms",
            min=0,
            thresholds=thresholds("green", (100, "red")),
        ),
        lines(
            "Backlog",
            *bench(
                backlog="rows not yet in InfluxDB",
                waiting="frames not yet judged",
                discarded_unsent="rows deleted unsent",
            ),
            unit="short",
            min=0,
        ),
        table("Links", f'SELECT "subject", "text" FROM "events" {links}', 12),
    ]
    return dashboard("gridbench-health", "Bench health", panels, [*_run(), _tag("source", "health")], since="now-15m")


def drills() -> Json:
    def by_run(field: str) -> Json:
        query = f'SELECT last("{field}") FROM "runs" {where("run", "detector")} GROUP BY "run", "detector"'
        return target(query, "$tag_run $tag_detector")

    scores = "sop", "caught", "misclassification", "misclassification_clean"
    columns = (
        "run",
        "detector",
        "name",
        "mode",
        "passed",
        *scores,
        "events",
        "detected",
        "identified",
        "false_alarms",
        "normal_time_in_alarm",
        "from_ms",
        "to_ms",
    )
    selected = ", ".join(f'"{name}"' for name in columns)
    own_range = "var-pick=${__data.fields.run}&from=${__data.fields.from_ms}&to=${__data.fields.to_ms}"
    coloured = {"custom__cellOptions": {"type": "color-text"}}
    overrides = [
        override("^run$", links=[{"title": "Open this run", "url": f"/d/{LIVE_UID}?{own_range}"}], custom__width=320),
        override("^passed$", mappings=mapping({"1": ("pass", "green"), "0": ("fail", "red")}), **coloured),
        override("^(sop|caught)$", thresholds=HIGH_IS_GOOD, **SHARE, **coloured),
        override("^misclassification|^normal_time", thresholds=LOW_IS_GOOD, **SHARE, **coloured),
        override("_ms$", unit="none", decimals=0),
    ]
    panels = [
        table("Runs", f'SELECT {selected} FROM "runs" {where("run", "detector")}', overrides=overrides),
        stat("SOP by run", by_run("sop"), 24, thresholds=HIGH_IS_GOOD, **SHARE),
        stat("Misclassification by run", by_run("misclassification"), 24, thresholds=LOW_IS_GOOD, **SHARE),
    ]
    return dashboard(
        "gridbench-drills",
        "Drills",
        panels,
        [
            variable("run", 'SHOW TAG VALUES FROM "runs" WITH KEY = "run" WHERE $timeFilter') | {"sort": 2},
            _tag("detector", "runs"),
        ],
        since="now-7d",
    )


def all_boards() -> dict[str, Json]:
    builders = live_robustness, sensors, bench_health, drills
    return {builder.__name__.replace("_", "-"): builder() for builder in builders}
