"""The CRC of DNP3, which follows a frame's header and each block of up to 16 bytes of its data."""

from collections.abc import Sequence

import numpy as np

POLYNOMIAL = 0xA6BC  # reflected
BLOCK_BYTES, CRC_BYTES = 16, 2
CHECKED_BYTES = BLOCK_BYTES + CRC_BYTES


def _remainder(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ (POLYNOMIAL if byte & 1 else 0)
    return byte


def _remainders_by_place() -> np.ndarray:
    """What each byte adds to a block's remainder at each of its places, as (16 * 256,)."""
    last = np.array(_REMAINDERS, "<u2")
    places = [last]
    while len(places) < BLOCK_BYTES:
        places.insert(0, places[0] >> 8 ^ last[places[0] & 0xFF])
    return np.concatenate(places)


_REMAINDERS = [_remainder(byte) for byte in range(256)]
_BY_PLACE = _remainders_by_place()
_PLACES = 256 * np.arange(BLOCK_BYTES)


def crc(data: bytes) -> bytes:
    remainder = 0
    for byte in data:
        remainder = remainder >> 8 ^ _REMAINDERS[(remainder ^ byte) & 0xFF]
    return (remainder ^ 0xFFFF).to_bytes(CRC_BYTES, "little")


def size_with_crcs(size: int) -> int:
    return size + CRC_BYTES * len(range(0, size, BLOCK_BYTES))


def with_crcs(datas: Sequence[bytes]) -> list[bytes]:
    """Put the CRCs into the data of several frames. NumPy takes as long for many blocks as for a few."""
    if len(datas) == 1 and len(datas[0]) <= BLOCK_BYTES:
        return [datas[0] and datas[0] + crc(datas[0])]
    blocks = _blocks(datas, BLOCK_BYTES)
    checked = np.concatenate([blocks, _crcs(blocks)], axis=1).tobytes()
    return _unpadded(checked, CHECKED_BYTES, datas, BLOCK_BYTES)


def without_crcs(checked: Sequence[bytes]) -> list[bytes] | None:
    """The data of several frames, or None if any CRC is wrong."""
    if len(checked) == 1 and len(checked[0]) <= CHECKED_BYTES:
        datas = [checked[0][:-CRC_BYTES]]
        return datas if with_crcs(datas) == list(checked) else None
    blocks = _blocks(checked, CHECKED_BYTES)
    if _crcs(blocks[:, :BLOCK_BYTES]).tobytes() != blocks[:, BLOCK_BYTES:].tobytes():
        return None
    return _unpadded(blocks[:, :BLOCK_BYTES].tobytes(), BLOCK_BYTES, checked, CHECKED_BYTES)


def _blocks(datas: Sequence[bytes], width: int) -> np.ndarray:
    """Rows of bytes. Zeros are put before each last block that is short, which leave its CRC as it is."""
    parts: list[bytes] = []
    for data in datas:
        whole = len(data) - len(data) % width
        parts += data[:whole], bytes(-len(data) % width), data[whole:]
    return np.frombuffer(b"".join(parts), np.uint8).reshape(-1, width)


def _unpadded(rows: bytes, width: int, datas: Sequence[bytes], their_width: int) -> list[bytes]:
    """Undo `_blocks(datas, their_width)`, whose rows have since changed their width."""
    parts, at = [], 0
    for data in datas:
        whole, rest = divmod(len(data), their_width)
        last = at + whole * width
        end = last + width if rest else last
        parts.append(rows[at:last] + rows[last + their_width - rest : end])
        at = end
    return parts


def _crcs(blocks: np.ndarray) -> np.ndarray:
    """The bytes (n, 2) that follow blocks (n, 16). A CRC is linear, so all are found at once."""
    remainders = np.bitwise_xor.reduce(_BY_PLACE.take(blocks + _PLACES), axis=1, keepdims=True)
    return np.invert(remainders).astype("<u2", copy=False).view(np.uint8)
