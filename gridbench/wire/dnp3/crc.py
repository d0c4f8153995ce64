"""The CRC of DNP3, which follows a frame's header and each block of up to 16 bytes of its data."""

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


def with_crcs(data: bytes) -> bytes:
    if len(data) <= BLOCK_BYTES:
        return data and data + crc(data)
    blocks, last, padding = _blocks(data, BLOCK_BYTES)
    checked = np.concatenate([blocks, _crcs(blocks)], axis=1).tobytes()
    return checked[: last * CHECKED_BYTES] + checked[last * CHECKED_BYTES + padding :]


def without_crcs(checked: bytes) -> bytes | None:
    """The data, or None if a CRC is wrong."""
    if len(checked) <= CHECKED_BYTES:
        data = checked[:-CRC_BYTES]
        return data if with_crcs(data) == checked else None
    blocks, last, padding = _blocks(checked, CHECKED_BYTES)
    if _crcs(blocks[:, :BLOCK_BYTES]).tobytes() != blocks[:, BLOCK_BYTES:].tobytes():
        return None
    data = blocks[:, :BLOCK_BYTES].tobytes()
    return data[: last * BLOCK_BYTES] + data[last * BLOCK_BYTES + padding :]


def _blocks(data: bytes, width: int) -> tuple[np.ndarray, int, int]:
    """Rows of bytes, the number of the last, and the zeros put before that one, which leave its CRC as it is."""
    last, padding = (len(data) - 1) // width, -len(data) % width
    padded = data[: last * width] + bytes(padding) + data[last * width :]
    return np.frombuffer(padded, np.uint8).reshape(-1, width), last, padding


def _crcs(blocks: np.ndarray) -> np.ndarray:
    """The bytes (n, 2) that follow blocks (n, 16). A CRC is linear, so all are found at once."""
    remainders = np.bitwise_xor.reduce(_BY_PLACE.take(blocks + _PLACES), axis=1, keepdims=True)
    return np.invert(remainders).astype("<u2", copy=False).view(np.uint8)
