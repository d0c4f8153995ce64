"""The part of the Basic Encoding Rules that GOOSE uses: tags of one byte, and definite lengths."""

from collections.abc import Iterator
from typing import NamedTuple

LONG_FORM, LONG_TAG = 0x80, 0x1F


class BadEncoding(ValueError):
    pass


class Element(NamedTuple):
    tag: int
    content: bytes


def elements(data: bytes) -> Iterator[Element]:
    """Yield the elements that fill these bytes. Raises BadEncoding."""
    at = 0
    while at < len(data):
        if at + 2 > len(data):
            raise BadEncoding("an element is cut short")
        tag, length, start = data[at], data[at + 1], at + 2
        if tag & LONG_TAG == LONG_TAG or length == LONG_FORM:
            raise BadEncoding("an element has a long tag or no length")
        if length > LONG_FORM:
            start += length - LONG_FORM
            length = int.from_bytes(data[at + 2 : start], "big")
        at = start + length
        if at > len(data):
            raise BadEncoding("an element is cut short")
        yield Element(tag, data[start:at])


def encoded(tag: int, content: bytes) -> bytes:
    length = len(content)
    if length < LONG_FORM:
        return bytes((tag, length)) + content
    size = (length.bit_length() + 7) // 8
    return bytes((tag, LONG_FORM + size)) + length.to_bytes(size, "big") + content


def integer(number: int) -> bytes:
    """Encode a number in the fewest bytes that leave room for its sign."""
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, "big", signed=True)
