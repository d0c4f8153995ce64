"""The values of MATLAB's arithmetic on real matrices. Nothing is run: what is not listed here is refused."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gridbench.sim.plants.grid.cases.matlab_tokens import Token
from gridbench.sim.plants.grid.cases.record import as_number

MAX_VALUES = 2_000_000  # in one matrix

Matrix = NDArray[Any]  # with two axes, of numbers or of truth values
Subscripts = list[NDArray[np.intp]]  # counted from 0

CONSTANTS = {"pi": math.pi, "Inf": math.inf, "inf": math.inf, "NaN": math.nan, "nan": math.nan}
FUNCTIONS: dict[str, Callable[[Matrix], Matrix]] = {
    **{name: getattr(np, name) for name in ("sqrt", "abs", "exp", "log", "sin", "cos", "tan")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
}
# From the loosest to the tightest. A range lies between the comparisons and the sums.
LEVELS: list[dict[str, Any]] = [
    {"|": np.logical_or},
    {"&": np.logical_and},
    {"==": np.equal, "~=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    {"+": np.add, "-": np.subtract},
    {"*": np.multiply, ".*": np.multiply, "/": np.divide, "./": np.divide},
]
SUMS = 3


class NotEvaluated(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line, self.cause = line, cause


def scalar(value: float) -> Matrix:
    return np.array([[value]], float)


class Expression:
    """A reader of one statement's tokens."""

    def __init__(self, tokens: Iterable[Token], look_up: Callable[[str], Matrix | None]) -> None:
        self._tokens, self._look_up = deque(tokens), look_up
        self._line = self._tokens[0].line
        self._in_brackets = False  # where a space parts two values
        self._ends: list[int] = []  # what `end` stands for, in each subscript that is open

    def refusal(self, cause: str) -> NotEvaluated:
        return NotEvaluated(self._line, cause)

    def check_size(self, *lengths: float) -> None:
        if not (math.prod(lengths) <= MAX_VALUES and all(length <= MAX_VALUES for length in lengths)):
            raise self.refusal(f"a matrix may have at most {MAX_VALUES:,} values")

    def take(self, *expected: str) -> Token:
        if not self._tokens:
            raise self.refusal("the statement is cut short")
        token = self._tokens.popleft()
        self._line = token.line
        if expected and token.text not in expected:
            raise self._unexpected(token)
        return token

    def peek(self) -> str:
        return self._tokens[0].text if self._tokens else ""

    def last_value(self) -> Matrix:
        value = self._operation(0)
        if self._tokens:
            raise self._unexpected(self.take())
        return value

    def subscripts(self, matrix: Matrix) -> Subscripts:
        """The rows and the columns in the parentheses that come next, or the places in a vector."""
        self.take("(")
        was_in_brackets, self._in_brackets = self._in_brackets, False
        subscripts: Subscripts = []
        for length in matrix.shape if self._has_two_subscripts() else (matrix.size,):
            if subscripts:
                self.take(",")
            subscripts.append(self._subscript(length))
        self.take(")")
        self._in_brackets = was_in_brackets
        if len(subscripts) == 1 and min(matrix.shape) > 1:
            raise self.refusal("a matrix needs a row and a column")
        if len(subscripts) == 1:
            only = np.zeros(1, np.intp)
            return [subscripts[0], only] if len(matrix) > 1 else [only, subscripts[0]]
        self.check_size(*map(len, subscripts))
        return subscripts

    def _has_two_subscripts(self) -> bool:
        depth = 0
        for token in self._tokens:
            if token.text in ("(", "["):
                depth += 1
            elif token.text in (")", "]"):
                depth -= 1
            if depth < 0 or (depth == 0 and token.text == ","):
                break
        return depth == 0

    def _subscript(self, length: int) -> NDArray[np.intp]:
        if self.peek() == ":":
            self.take()
            return np.arange(length)
        self._ends.append(length)
        chosen = self._operation(0).ravel(order="F")
        self._ends.pop()
        if chosen.dtype == bool:
            return np.flatnonzero(chosen)
        if not ((chosen >= 1) & (chosen <= MAX_VALUES) & (chosen == np.round(chosen))).all():
            raise self.refusal("a subscript must be a whole number from 1 up")
        return chosen.astype(np.intp) - 1

    def _unexpected(self, token: Token) -> NotEvaluated:
        return self.refusal(f"{token.text[:40]!r} is not understood here")

    def _starts_next_value(self) -> bool:
        """As the sign does in [1 -2], and not in [1 - 2]."""
        if not (self._in_brackets and self._tokens[0].follows_space):
            return False
        is_tight = len(self._tokens) > 1 and not self._tokens[1].follows_space
        return self.peek() == "(" or (self.peek() in ("+", "-") and is_tight)

    def _operation(self, level: int) -> Matrix:
        if level == len(LEVELS):
            return self._signed(self._power)
        operand = self._range if level + 1 == SUMS else lambda: self._operation(level + 1)
        value = operand()
        while self.peek() in LEVELS[level] and not self._starts_next_value():
            sign = self.take().text
            value = self._combined(sign, LEVELS[level][sign], value, operand())
        return value

    def _combined(self, sign: str, operation: Any, left: Matrix, right: Matrix) -> Matrix:
        is_by_element = {
            "*": left.size == 1 or right.size == 1,
            "/": right.size == 1,
            "^": left.size == right.size == 1,
        }
        if not is_by_element.get(sign, True):
            raise self.refusal(f"`{sign}` between matrices is not evaluated")
        if not all(one == other or 1 in (one, other) for one, other in zip(left.shape, right.shape, strict=True)):
            raise self.refusal(f"the two sides of `{sign}` differ in size")
        self.check_size(*map(max, left.shape, right.shape))
        return self._real(operation(left.astype(float), right.astype(float)), left, right)

    def _real(self, result: Matrix, *operands: Matrix) -> Matrix:
        if np.isnan(result).any() and not any(np.isnan(operand).any() for operand in operands):
            raise self.refusal("the result is not a real number")
        return result

    def _range(self) -> Matrix:
        parts = [self._operation(SUMS)]
        while self.peek() == ":" and len(parts) < 3:
            self.take()
            parts.append(self._operation(SUMS))
        if len(parts) == 1:
            return parts[0]
        first, *steps, last = map(self._whole, parts)
        step = steps[0] if steps else 1
        count = max((last - first) // step + 1, 0) if step else 0
        self.check_size(count)
        return first + step * np.arange(count, dtype=float)[None]

    def _whole(self, value: Matrix) -> int:
        if value.size != 1 or not float(value.item()).is_integer():
            raise self.refusal("one whole number is needed here")
        return int(value.item())

    def _signed(self, operand: Callable[[], Matrix]) -> Matrix:
        if self.peek() not in ("+", "-", "~"):
            return operand()
        sign, value = self.take().text, self._signed(operand).astype(float)
        return {"+": value, "-": -value, "~": value == 0}[sign]

    def _power(self) -> Matrix:
        value = self._primary()
        while self.peek() in ("^", ".^", "'", ".'"):
            sign = self.take().text
            value = value.T if "'" in sign else self._combined(sign, np.power, value, self._signed(self._primary))
        return value

    def _primary(self) -> Matrix:
        token = self.take()
        if token.kind == "number":
            return scalar(as_number(token.text))
        if token.kind == "name":
            return self._named(token.text)
        if token.text == "[":
            return self._matrix()
        if token.text == "(":
            return self._arguments(1)[0]
        raise self._unexpected(token)

    def _arguments(self, most: int) -> list[Matrix]:
        was_in_brackets, self._in_brackets = self._in_brackets, False
        values = [self._operation(0)]
        while self.peek() == "," and len(values) < most:
            self.take()
            values.append(self._operation(0))
        self.take(")")
        self._in_brackets = was_in_brackets
        return values

    def _named(self, name: str) -> Matrix:
        if name == "end" and self._ends:
            return scalar(self._ends[-1])
        has_parentheses = self.peek() == "(" and not self._starts_next_value()
        variable = self._look_up(name)
        if variable is not None and has_parentheses:
            rows, columns = self.subscripts(variable)
            if (rows >= variable.shape[0]).any() or (columns >= variable.shape[1]).any():
                raise self.refusal(f"a subscript lies outside `{name}`")
            return variable[np.ix_(rows, columns)]
        if variable is not None:
            return variable
        if name in CONSTANTS:
            return scalar(CONSTANTS[name])
        if has_parentheses:
            self.take()
            return self._called(name)
        raise self.refusal(f"`{name}` is not known")

    def _called(self, name: str) -> Matrix:
        if name in FUNCTIONS:
            argument = self._arguments(1)[0].astype(float)
            return self._real(FUNCTIONS[name](argument), argument)
        if name == "find":
            flags = self._arguments(1)[0]
            found = np.flatnonzero(flags.ravel(order="F"))[:, None] + 1.0
            return found.T if len(flags) == 1 else found
        if name in ("zeros", "ones"):
            lengths = [max(self._whole(one), 0) for one in self._arguments(2)]
            self.check_size(lengths[0], lengths[-1])
            return np.full((lengths[0], lengths[-1]), 1.0 if name == "ones" else 0.0)
        if name == "size":
            matrix, *axes = self._arguments(2)
            if axes and self._whole(axes[0]) in (1, 2):
                return scalar(matrix.shape[self._whole(axes[0]) - 1])
        raise self.refusal(f"this call of `{name}` is not evaluated")

    def _matrix(self) -> Matrix:
        was_in_brackets, self._in_brackets = self._in_brackets, True
        rows: list[Matrix] = []
        while self.peek() != "]":
            if self.peek() in (";", "\n"):
                self.take()
                continue
            row = self._row()
            if rows and row.size and row.shape[1] != rows[0].shape[1]:
                raise self.refusal(f"this row has {row.shape[1]} values, and the first has {rows[0].shape[1]}")
            if row.size:
                rows.append(row)
        self.take()
        self._in_brackets = was_in_brackets
        self.check_size(sum(row.size for row in rows))
        return np.vstack(rows) if rows else np.zeros((0, 0))

    def _row(self) -> Matrix:
        parts = []
        while self.peek() not in (";", "\n", "]"):
            part = scalar(as_number(self.take().text)) if self._is_at_plain_number() else self._operation(0)
            if part.size:
                parts.append(part)
            if self.peek() == ",":
                self.take()
            elif self.peek() not in (";", "\n", "]", "") and not self._tokens[0].follows_space:
                raise self._unexpected(self.take())
        if len({len(part) for part in parts}) > 1:
            raise self.refusal("the parts of this row differ in height")
        self.check_size(sum(part.size for part in parts))
        return np.hstack(parts) if parts else np.zeros((0, 0))

    def _is_at_plain_number(self) -> bool:
        """Nearly all of a file is such, and they need not go through the levels of operators."""
        return len(self._tokens) > 1 and self._tokens[0].kind == self._tokens[1].kind == "number"
