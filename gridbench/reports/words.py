"""Numbers as people read them. What cannot be known is a dash."""

from collections.abc import Mapping


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def number(value: float | None, unit: str = "") -> str:
    return "-" if value is None else f"{value:,}{unit}" if isinstance(value, int) else f"{value:.4g}{unit}"


def counts(by_reason: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items()) or "0"
