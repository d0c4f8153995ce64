"""MATLAB's text, as statements of tokens."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NUMBER = r"(?:\d+(?:\.(?![*/^']|\.\.)\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?"
_TOKEN = re.compile(
    rf"""(?P<space>[^\S\n]+|\.\.\..*\n?|[%\#].*)
    |(?P<number>{_NUMBER})
    |(?P<name>[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)
    |(?P<text>(?<![\w)\]}}.'])'(?:[^'\n]|'')*'|"[^"\n]*")
    |(?P<sign>\.[*/^']|[=~<>]=|.|\n)""",
    re.VERBOSE,
)
_BLOCK_COMMENT = re.compile(r"^[^\S\n]*%([{}])[^\S\n]*$")


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    follows_space: bool


def statements(text: str) -> Iterator[list[Token]]:
    """A bracket that is never closed takes the rest of the text into its statement."""
    tokens: list[Token] = []
    line, depth, follows_space = 1, 0, False
    for match in _TOKEN.finditer(_without_block_comments(text)):
        kind, word = str(match.lastgroup), match[0]
        if depth <= 0 and word in (";", ",", "\n"):
            if tokens:
                yield tokens
            tokens = []
        elif kind != "space":
            tokens.append(Token(kind, word, line, follows_space))
        if word in ("(", "[", "{"):
            depth += 1
        elif word in (")", "]", "}"):
            depth -= 1
        follows_space = kind == "space"
        line += word.count("\n")
    if tokens:
        yield tokens


def _without_block_comments(text: str) -> str:
    lines, depth = [], 0
    for line in text.split("\n"):
        mark = _BLOCK_COMMENT.match(line)
        if mark and mark[1] == "{":
            depth += 1
        lines.append("" if depth else line)
        if mark and mark[1] == "}":
            depth = max(depth - 1, 0)
    return "\n".join(lines)
