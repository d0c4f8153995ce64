"""The four dashboards. docs/storage.md gives the schema that they read."""

from typing import Any, get_args

from gridbench.core.labels import NORMAL
from gridbench.dashboards.grafana.parts import (
    AND_BEFORE,
    ATTACKED,
    LOOK_BACK_DAYS,
    Json,
    annotation,
    choice,
    dashboard,
    lines,
    mapping,
    override,
    range_mapping,
    stat,
    states,
    table,
    target,
    thresholds,
    variable,
    where,
)
from gridbench.reports.words import WHAT_CAUGHT_IS, WHAT_SOP_IS
from gridbench.store.manifest import Mode

LIVE_UID = "gridbench-live"
HIGH_IS_GOOD = thresholds("red", (0.8, "yellow"), (0.95, "green"))
LOW_IS_GOOD = thresholds("green", (0.02, "yellow"), (0.1, "red"))
NONE_IS_GOOD = thresholds("green", (1, "red"))
SHARE: Json = {"unit": "percentunit", "min": 0, "max": 1, "decimals": 1}
WORST_SOP = '1 - max("share")'
OF_EVENTS, OF_ATTACKS = "\"detects\" = 'events'", "\"detects\" = 'attacks'"
UNDER_ATTACK = f'"touched" = 1 AND {OF_EVENTS}'
IS_FRESH = '"fresh_until_ms" >= ${__to}'  # so that what a dead bench last said does not pass for the present
BENCH = ("bench", "mode")
RUNS = (*BENCH, "run")
EACH_STEP = "GROUP BY time($__interval)"
LONGEST_SILENCE_MS = 10**12  # since 1970 is longer, and that is how a stopped bench is marked


def _tag(name: str, measurement: str) -> Json:
    """Without a time of its own, InfluxDB 3 would look only at the last day."""
    return variable(name, f'SHOW TAG VALUES FROM {measurement} WITH KEY = "{name}" {where(*RUNS)}')


def _bench_and_runs() -> list[Json]:
    """Benches that are always on are listed first. One that has died stays listed, or Grafana would turn to another."""
    benches = f'SHOW TAG VALUES FROM "alive", "bench" WITH KEY = "bench" {where("mode", during=AND_BEFORE)}'
    return [
        choice("mode", get_args(Mode)),
        variable("bench", benches, many=False) | {"sort": 0},
        variable("run", f'SHOW TAG VALUES FROM "bench" WITH KEY = "run" {where(*BENCH)}'),
    ]


def _annotations() -> list[Json]:
    def of(*kinds: str) -> str:
        """Also those that began before the time range, and reach into it."""
        is_of_a_kind = " OR ".join(f"\"kind\" = '{kind}'" for kind in kinds)
        reaches_in = '("end_ms" >= ${__from} OR "is_open" = 1)'
        chosen = where(*RUNS, also=f"({is_of_a_kind}) AND {reaches_in}", during=AND_BEFORE)
        return f'SELECT "title", "end_ms" FROM "events" {chosen}'

    return [
        annotation("Attacks", "red", of("attack")),
        annotation("Events", "yellow", of("command", "scenario", "action", "drill")),
    ]


def _verdicts(select: str, alias: str = "$tag_detector", over_time: bool = False, also: str = "") -> Json:
    grouping = f'{EACH_STEP}, "detector" fill(null)' if over_time else 'GROUP BY "detector"'
    return target(f'SELECT {select} FROM "verdicts" {where(*RUNS, "stream", "detector", also=also)} {grouping}', alias)


def _worst_stream(select: str, field: str, also: str = "", over_time: bool = False) -> Json:
    """`select` picks the worst of the streams' means of `field`, which it knows as "share"."""
    each = f'SELECT mean("{field}") AS "share" FROM "verdicts" {where(*RUNS, "stream", "detector", also=also)}'
    query = f'SELECT {select} FROM ({each} GROUP BY "detector", "stream") GROUP BY "detector"'
    if over_time:
        steps = f'{EACH_STEP}, "detector"'
        query = f'SELECT {select} FROM ({each} {steps}, "stream" fill(none)) WHERE $timeFilter {steps} fill(null)'
    return target(query, "$tag_detector")


def _silent_streams(width: int, *variables: str) -> Json:
    query = f'SELECT last("silent") FROM "health" {where(*RUNS, *variables, also=IS_FRESH)} GROUP BY "source"'
    return stat("Silent streams", target(query, "$tag_source"), width, "unknown", unit="none", thresholds=NONE_IS_GOOD)


def _silent_now(width: int, *variables: str) -> Json:
    chosen = where(*RUNS, *variables, also=IS_FRESH)
    latest = f'SELECT last("silent") AS "silent" FROM "silence" {chosen} GROUP BY "stream"'
    return table("Silent now", f'SELECT "silent" FROM ({latest}) WHERE "silent" = 1 GROUP BY "stream"', width)


def _the_present() -> list[Json]:
    """The first two rows, which need neither labels nor an attack."""
    fresh = f'FROM "verdicts", "monitor" {where(*RUNS, "stream", "detector", also=IS_FRESH)}'
    latest = f'SELECT last("alarm") AS "alarm", "acted_on" {fresh} GROUP BY "detector", "stream"'
    heard = f'SELECT last("fresh_until_ms") - ${{__to}} FROM "alive" {where(*BENCH, during=AND_BEFORE)}'
    alarms = where(*RUNS, "detector", also="\"kind\" = 'alarm'")
    low = {"gridPos": {"w": 8, "h": 6}}
    return [
        stat(
            "In alarm now",
            target(f'SELECT sum("alarm") FROM ({latest}) GROUP BY "detector"', "$tag_detector"),
            6,
            "no verdict",
            about="How many of each detector's streams are in alarm. A shadow's or an unarmed drill's do not count.",
            unit="none",
            thresholds=NONE_IS_GOOD,
        ),
        stat(
            "Bench",
            target(f'{heard} GROUP BY "bench"', "$tag_bench"),
            6,
            about="The state of the bench's live run that has no set end.",
            mappings=range_mapping(
                (0, LONGEST_SILENCE_MS, "running", "green"),
                (-LONGEST_SILENCE_MS, 0, "dead", "red"),
                (-10 * LONGEST_SILENCE_MS, -LONGEST_SILENCE_MS, "stopped", "text"),
            ),
        ),
        _silent_streams(6),
        stat(
            "Verdicts given",
            _worst_stream('min("share")', "acted_available"),
            6,
            about="The share of the due verdicts that came, on each detector's worst stream.",
            thresholds=HIGH_IS_GOOD,
            **SHARE,
        ),
        table("Streams in alarm", f'SELECT "acted_on" FROM ({latest}) WHERE "alarm" = 1 GROUP BY "detector", "stream"')
        | low,
        table("Alarms", f'SELECT "detector", "subject", "text", "outcome" FROM "events" {alarms}') | low,
        _silent_now(8) | low,
    ]


def live_robustness() -> Json:
    def label(field: str, name: str) -> Json:
        query = f'SELECT last("{field}") FROM "verdicts" {where(*RUNS, "stream", "detector")}'
        return target(f'{query} {EACH_STEP}, "detector", "stream" fill(null)', f"$tag_detector on $tag_stream: {name}")

    def monitor(select: str) -> Json:
        return target(
            f'SELECT {select} FROM "monitor" {where(*RUNS, "stream")} {EACH_STEP}, "stream" fill(null)', "$tag_stream"
        )

    colours = {NORMAL: "dark-green", "none": "text"}
    each_second = {"interval": "1s"}
    panels = [
        *_the_present(),
        stat(
            "SOP under attack",
            _worst_stream(WORST_SOP, "changed", UNDER_ATTACK),
            6,
            "no attack",
            about=f"{WHAT_SOP_IS} This is each detector's worst stream.",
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
            _worst_stream(WORST_SOP, "changed", OF_EVENTS, over_time=True),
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
            f'SELECT "kind", "subject", "detector", "title", "outcome", "identified" FROM "events" {where(*RUNS)}',
        ),
    ]
    variables = [*_bench_and_runs(), *(_tag(name, '"verdicts", "monitor"') for name in ("stream", "detector"))]
    return dashboard(LIVE_UID, "Live robustness", panels, variables, _annotations())


def _tables(measurement: str) -> str:
    """Match a measurement, and the further tables in which InfluxDB 3 gets the channels that it has no room for."""
    return f"/^{measurement}(_[0-9a-f]{{8}})?$/"


def sensors() -> Json:
    each_stream = f'{where(*RUNS, "stream")} {EACH_STEP}, "stream" fill(null)'

    def twins(title: str, select: str, **settings: Any) -> Json:
        queries = (
            target(
                f"SELECT {select} FROM {_tables(measurement)} {each_stream}",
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

    lost = f'SELECT max("lost") FROM {_tables("attacked")} {where(*RUNS, "stream")} {EACH_STEP}, "stream" fill(0)'
    each_channel = {"repeat": "channel", "repeatDirection": "h", "maxPerRow": 3}
    panels = [
        lines("Values dropped from each sample", target(lost, "$tag_stream"), width=24, unit="none", min=0),
        twins("$channel", "mean(/^${channel:regex}$/)", width=8, unit="none", decimals=4) | each_channel,
    ]
    # Channels are written every ten minutes, so the last time may lie before the time range.
    channels = f'SHOW TAG VALUES FROM "channels" WITH KEY = "channel" {where(*BENCH, during=AND_BEFORE)}'
    streams = _tag("stream", _tables("samples"))
    variables = [*_bench_and_runs(), streams, variable("channel", channels) | {"allValue": None}]
    return dashboard("gridbench-sensors", "Sensors", panels, variables, _annotations())


def bench_health() -> Json:
    def total(measurement: str, field: str, alias: str, *tags: str) -> Json:
        """A total begins again with each run, so each run has a line of its own."""
        query = f'SELECT last("{field}") FROM "{measurement}" {where(*RUNS, "source")}'
        grouping = ", ".join(f'"{tag}"' for tag in ("source", *tags, "run"))
        return target(f"{query} {EACH_STEP}, {grouping} fill(null)", f"{alias} in $tag_run")

    def all_runs(title: str, field: str) -> Json:
        each = f'SELECT last("{field}") AS "total" FROM "health" {where(*RUNS, "source")} GROUP BY "source", "run"'
        query = target(f'SELECT sum("total") FROM ({each}) GROUP BY "source"', "$tag_source")
        about = "The total of the runs that reach into the time range."
        return stat(title, query, 8, about=about, unit="none", thresholds=NONE_IS_GOOD)

    def bench(**fields: str) -> list[Json]:
        query = f'FROM "bench" {where(*RUNS)} {EACH_STEP} fill(null)'
        return [target(f'SELECT max("{field}") {query}', alias) for field, alias in fields.items()]

    rates = f'SELECT mean("rate_hz") FROM "health" {where(*RUNS, "source")} {EACH_STEP}, "source" fill(null)'
    rejects = total("rejects", "count", "$tag_source $tag_reason", "reason")
    links = where(*RUNS, also="\"kind\" = 'link'")
    panels = [
        _silent_streams(8, "source"),
        all_runs("Missed frames", "missed"),
        all_runs("Rejected frames", "rejected"),
        _silent_now(12, "source") | {"gridPos": {"w": 12, "h": 8}},
        lines("Rates", target(rates, "$tag_source"), unit="suffix: frames/s", min=0),
        lines("Gaps: frames missed so far", total("health", "missed", "$tag_source"), unit="none", min=0),
        lines("Rejects so far, by reason", rejects, unit="none", min=0),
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
        table("Links", f'SELECT "subject", "text" FROM "events" {links}'),
    ]
    variables = [*_bench_and_runs(), _tag("source", '"health"')]
    return dashboard("gridbench-health", "Bench health", panels, variables, since="now-15m")


def drills() -> Json:
    def by_run(field: str) -> Json:
        query = f'SELECT last("{field}") FROM "runs" {where("bench", "run")} GROUP BY "run", "detector"'
        return target(query, "$tag_run $tag_detector")

    scores = "sop", "caught", "misclassification", "misclassification_clean"
    columns = (
        "run",
        "bench",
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
    own_run = "&".join(f"var-{name}=${{__data.fields.{name}:percentencode}}" for name in RUNS)
    own_range = own_run + "&from=${__data.fields.from_ms}&to=${__data.fields.to_ms}"
    coloured = {"custom__cellOptions": {"type": "color-text"}}
    overrides = [
        override("^run$", links=[{"title": "Open this run", "url": f"/d/{LIVE_UID}?{own_range}"}], custom__width=320),
        override("^passed$", mappings=mapping({"1": ("pass", "green"), "0": ("fail", "red")}), **coloured),
        override("^(sop|caught)$", thresholds=HIGH_IS_GOOD, **SHARE, **coloured),
        override("^misclassification|^normal_time", thresholds=LOW_IS_GOOD, **SHARE, **coloured),
        override("_ms$", unit="none", decimals=0),
    ]
    panels = [
        table("Runs", f'SELECT {selected} FROM "runs" {where("bench", "run")}', overrides=overrides),
        stat("SOP by run", by_run("sop"), 24, thresholds=HIGH_IS_GOOD, **SHARE),
        stat("Misclassification by run", by_run("misclassification"), 24, thresholds=LOW_IS_GOOD, **SHARE),
    ]
    variables = [
        variable("bench", f'SHOW TAG VALUES FROM "runs" WITH KEY = "bench" {where()}'),
        variable("run", f'SHOW TAG VALUES FROM "runs" WITH KEY = "run" {where("bench")}'),
    ]
    return dashboard("gridbench-drills", "Drills", panels, variables, since=f"now-{LOOK_BACK_DAYS}d")


def all_boards() -> dict[str, Json]:
    builders = live_robustness, sensors, bench_health, drills
    return {builder.__name__.replace("_", "-"): builder() for builder in builders}
