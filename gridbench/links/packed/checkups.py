"""What `doctor` tries on a simulator: whether its structs have the map's length and byte order."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from gridbench.ingest.clients.packed_sockets import StructSocket, is_listening, is_udp
from gridbench.ingest.source import LinkFailed
from gridbench.wire.packed import ByteOrder, StructCutter, StructField, StructMap

LISTEN_S, LONGEST_S = 1.5, 5.0
ENOUGH_PIECES = 30
SMALLEST, LARGEST = 1e-12, 1e12  # a float with its bytes swapped has any exponent, and most lie outside these
ODD_SHARE = 0.25  # of a field's values, from which it is doubted
OTHER: dict[ByteOrder, ByteOrder] = {"big": "little", "little": "big"}


def check_struct_map(url: str, layout: StructMap) -> Iterator[str]:
    pieces = _listen(url, min(max(LISTEN_S, 3 / layout.rate_hz), LONGEST_S))
    if not pieces:
        return
    # A simulator writes one struct at a time, so TCP too delivers most of them whole.
    usual_size, _ = Counter(map(len, pieces)).most_common(1)[0]
    is_wrong = usual_size != layout.size if is_udp(url) else usual_size % layout.size != 0
    if is_wrong:
        yield (
            f"it sends {usual_size:,} bytes at a time, and the map's struct has {layout.size:,}; "
            "check the fields' types, `align` and `length`"
        )
    elif is_udp(url):
        yield from _check_values([piece for piece in pieces if len(piece) == layout.size], layout)
    else:
        yield from _check_values(StructCutter(layout.size).feed(b"".join(pieces)), layout)


def _listen(url: str, listen_s: float) -> list[bytes]:
    pieces: list[bytes] = []
    deadline_s = time.monotonic() + listen_s
    with contextlib.suppress(LinkFailed), StructSocket(url) as link:
        if is_udp(url) and not is_listening(url):
            link.send(b"")
        while time.monotonic() < deadline_s and len(pieces) < ENOUGH_PIECES:
            if data := link.receive(0.05):
                pieces.append(data)
    return pieces


def _check_values(structs: list[bytes], layout: StructMap) -> Iterator[str]:
    doubts = _doubts(structs, layout, layout.byte_order)
    other = OTHER[layout.byte_order]
    if 2 * len(_doubts(structs, layout, other)) < len(doubts):
        yield f"{doubts[0]}; its structs make sense with their bytes the other way round, so set `byte_order: {other}`"
    else:
        yield from (f"{doubt}; check that field's type and offset" for doubt in doubts[:5])


def _doubts(structs: list[bytes], layout: StructMap, order: ByteOrder) -> list[str]:
    """One for each field that makes no sense in this byte order."""
    rows = [layout.unpack(raw, order) for raw in structs]
    doubts = []
    for name, field in layout.fields.items():
        numbers = [row[name] for row in rows]
        if name == layout.counter:
            odd = [step for pair in pairwise(numbers) if (step := layout.counted(*pair)) != 1]
            if len(odd) > len(numbers) / 2:
                doubts.append(f"the counter {name} moves by {odd[-1]:.10g}, and not by 1")
        else:
            odd = [number for number in numbers if _is_odd(field, number)]
            if len(odd) > ODD_SHARE * len(numbers):
                doubts.append(f"{name} reads {odd[-1] * field.scale:.6g}")
    return doubts


def _is_odd(field: StructField, number: float) -> bool:
    if field.constant is not None:
        return number != field.constant
    if math.isnan(number):
        return False
    if field.usual:
        return not field.usual[0] <= field.value_of(number) <= field.usual[1]
    if field.is_float:
        return number != 0 and not SMALLEST < abs(number) < LARGEST
    return field.size >= 4 and number != 0 and number % 2 ** (4 * field.size) == 0  # a small number, swapped
