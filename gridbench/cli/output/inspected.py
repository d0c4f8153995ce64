"""What a file, a run or a model holds, in words."""

from typing import Any

from rich.console import Console

from gridbench.cli.output.tables import MORE_WITH_ALL, table
from gridbench.core.words import counted

EMPTY = "no text"
CHANNELS_SHOWN, NAMES_SHOWN, TEXTS_SHOWN = 20, 16, 5


def print_file(console: Console, result: dict[str, Any], everything: bool = False) -> None:
    console.print(_size_in_words(result))
    if result["first_time"] is not None:
        console.print(f"Its times run from {result['first_time']} to {result['last_time']}.")
    console.print(f"Read as: {'; '.join(result['read_as'])}.")
    console.print(f"As a recording: {result['recording']}", soft_wrap=True)
    for remark in result["remarks"]:
        console.print(remark, soft_wrap=True)
    _print_channels(console, result["channels"], everything)
    for name, values in result["text_columns"].items():
        texts = [f"{text or EMPTY} ({count})" for text, count in values.items()]
        console.print(f"Text column {name}: {_some(texts, TEXTS_SHOWN, everything)}")


def print_run(console: Console, result: dict[str, Any], everything: bool = False) -> None:
    from gridbench.cli.output.summary import print_summary
    from gridbench.scoring.summary import Summary

    console.print(f"Run {result['id']}: {result['mode']}, from {result['started']}, seed {result['seed']}")
    print_summary(console, Summary.from_json(result, result["run"]), everything)
    console.print(f"\n{_size_in_words(result)}")
    _print_channels(console, result["channels"], everything)


def print_model(console: Console, card: dict[str, Any], everything: bool = False) -> None:
    console.print(": ".join(filter(None, [card["name"], card["about"]])), style="bold")
    channels = [f"{name} ({unit})" if unit else name for name, unit in card["channels"].items()]
    window = f"{counted(card['window'], 'sample')} at {card['rate_hz']:g} Hz"
    reads = "each sample" if card.get("any_rate") else window
    console.print(f"Reads {reads} of {_some(channels, NAMES_SHOWN, everything)}.")
    console.print(f"Says {_some(card['classes'], NAMES_SHOWN, everything)}.")
    for limit in card["limits"]:
        console.print(f"Limit: {limit}")
    for name, value in (card["training"] | card["settings"]).items():
        console.print(f"  {name}: {_detail(value, everything)}")
    if card["model"] != card["kind"]:  # one that is made from a case has no files
        console.print(f"Stored in {card['model']}", soft_wrap=True)


def _size_in_words(result: dict[str, Any]) -> str:
    rate = f" at {result['rate_hz']:g} a second" if result["rate_hz"] else ""
    return f"{counted(result['rows'], 'row')}{rate}, with {counted(len(result['channels']), 'channel')}."


def _print_channels(console: Console, channels: dict[str, Any], everything: bool) -> None:
    def shown(value: float | None) -> str:
        return "-" if value is None else f"{value:.7g}"

    rows = [
        (name, one["unit"] or "", shown(one["min"]), shown(one["mean"]), shown(one["max"]), one["missing"])
        for name, one in channels.items()
    ]
    listed = rows if everything else rows[:CHANNELS_SHOWN]
    console.print("", table(["Channel", "Unit", "Min", "Mean", "Max", "Missing"], listed, 2))
    if left_out := rows[len(listed) :]:
        with_gaps = sum(bool(row[-1]) for row in left_out)
        console.print(f"Of {counted(len(left_out), 'more channel')}, {with_gaps:,} lack some values. {MORE_WITH_ALL}")


def _some(names: list[str], most: int, everything: bool) -> str:
    if everything or len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most} more, which --all lists"


def _detail(value: Any, everything: bool) -> str:
    """One entry of a model's settings, or of the record of its training."""
    is_long = isinstance(value, dict | list) and len(value) > 8
    if is_long and not everything:
        return f"{len(value):,} entries, which --all lists"
    if isinstance(value, dict):
        return ", ".join(f"{key} {part}" for key, part in value.items()) or "none"
    return str(value)
