"""The variables that a MATPOWER file's assignments leave. Any other statement is refused at its line."""

from pathlib import Path

import numpy as np

from gridbench.core.errors import BadInput
from gridbench.sim.plants.grid.cases.matlab_expressions import Expression, Matrix, NotEvaluated, Subscripts, scalar
from gridbench.sim.plants.grid.cases.matlab_tokens import Token, statements
from gridbench.sim.plants.grid.cases.matpower_columns import CONSTANTS, INDEX_FUNCTIONS
from gridbench.sim.plants.grid.cases.record import read_text

CONTROL_WORDS = ("if", "for", "parfor", "while", "switch", "try")
HARMLESS = ("clc", "disp", "fprintf", "format", "warning")  # they change no variable


class Workspace:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._prefix = "mpc."  # of the case's fields; none in version 1, which returns each by itself
        # What could not be evaluated, such as a list of names, matters only once it is needed.
        self._variables: dict[str, Matrix | NotEvaluated] = {}
        for count, tokens in enumerate(statements(read_text(path))):
            if tokens[0].text == "function" and count == 0:
                self._read_heading(tokens)
            elif tokens[0].text in ("function", "return", "end", "endfunction"):
                break
            else:
                self._evaluate(tokens)

    @property
    def fields(self) -> list[str]:
        if not self._prefix:
            return []
        names = [name.removeprefix(self._prefix) for name in self._variables if name.startswith(self._prefix)]
        return list(dict.fromkeys(name.partition(".")[0] for name in names))

    def matrix(self, field: str) -> Matrix:
        value = self._variables.get(self._prefix + field)
        if value is None:
            raise BadInput(f"{self._path}: it sets no `{self._prefix}{field}`, so it is cut short or no MATPOWER case")
        if isinstance(value, NotEvaluated):
            raise self._refusal(value)
        return value.astype(float)

    def _refusal(self, error: NotEvaluated) -> BadInput:
        return BadInput(
            f"{self._path}, line {error.line}: {error.cause}. gridbench evaluates only assignments of plain "
            "arithmetic, and never runs a file's code; MATPOWER's `savecase` writes a case with none"
        )

    def _read_heading(self, tokens: list[Token]) -> None:
        words = [token.text for token in tokens]
        if "=" in words:
            outputs = [token.text for token in tokens[1 : words.index("=")] if token.kind == "name"]
            self._prefix = f"{outputs[0]}." if outputs and "baseMVA" not in outputs else ""

    def _evaluate(self, tokens: list[Token]) -> None:
        first, words = tokens[0], [token.text for token in tokens]
        if sum(map(words.count, "([{")) != sum(map(words.count, ")]}")):
            raise BadInput(
                f"{self._path}, line {first.line}: this statement's brackets do not match, or it is cut short"
            )
        if words == ["define_constants"]:
            self._variables |= {name: scalar(value) for name, value in CONSTANTS.items()}
        elif first.text == "[" and words[-3:-1] == ["]", "="] and words[-1] in INDEX_FUNCTIONS:
            names = [word for word in words[1:-3] if word != ","]
            self._variables |= dict(zip(names, map(scalar, INDEX_FUNCTIONS[words[-1]]), strict=False))
        elif first.kind == "name" and "=" in words and first.text not in CONTROL_WORDS:
            self._assign(tokens)
        elif not self._changes_nothing(words):
            raise self._refusal(NotEvaluated(first.line, f"the statement `{first.text[:40]} ...` is not evaluated"))

    def _changes_nothing(self, words: list[str]) -> bool:
        return words[0] in HARMLESS or (words[0] in ("clear", "close") and not self._variables)

    def _assign(self, tokens: list[Token]) -> None:
        name, line = tokens[0].text, tokens[0].line
        if f"{name}." == self._prefix:
            is_empty = "".join(token.text for token in tokens[1:]) in ("=[]", "=struct", "=struct()")
            if self.fields or not is_empty:
                raise self._refusal(NotEvaluated(line, f"an assignment to the whole of `{name}` is not evaluated"))
            return
        value: Matrix | NotEvaluated
        try:
            with np.errstate(all="ignore"):
                value = self._assigned(tokens)
        except NotEvaluated as error:
            value = error
        except RecursionError:
            value = NotEvaluated(line, "its brackets are nested too deeply")
        for member in [one for one in self._variables if one.startswith(f"{name}.")]:
            del self._variables[member]
        self._variables[name] = value

    def _look_up(self, name: str) -> Matrix | None:
        value = self._variables.get(name)
        if isinstance(value, NotEvaluated):
            raise value
        return value

    def _assigned(self, tokens: list[Token]) -> Matrix:
        expression = Expression(tokens, self._look_up)
        name = expression.take().text
        if expression.take("=", "(").text == "=":
            return expression.last_value()
        expression = Expression(tokens[1:], self._look_up)
        old = self._look_up(name)
        if old is None:
            raise expression.refusal(f"`{name}` is not known")
        subscripts = expression.subscripts(old)
        expression.take("=")
        if [token.text for token in tokens[-3:]] == ["=", "[", "]"]:
            return _without(expression, old, subscripts)
        return _changed(expression, old, subscripts, expression.last_value())


def _without(expression: Expression, old: Matrix, subscripts: Subscripts) -> Matrix:
    for axis, other in ((0, 1), (1, 0)):
        is_whole = np.array_equal(subscripts[other], np.arange(old.shape[other]))
        if is_whole and (subscripts[axis] < old.shape[axis]).all():
            return np.delete(old, subscripts[axis], axis)
    raise expression.refusal("only whole rows or columns that are there can be deleted")


def _changed(expression: Expression, old: Matrix, subscripts: Subscripts, value: Matrix) -> Matrix:
    """A matrix grows to hold its subscripts."""
    rows, columns = subscripts
    if value.size != 1 and value.squeeze().shape != tuple(len(one) for one in subscripts if len(one) != 1):
        raise expression.refusal("the two sides of `=` differ in size")
    height = max(old.shape[0], int(rows.max(initial=-1)) + 1)
    width = max(old.shape[1], int(columns.max(initial=-1)) + 1)
    expression.check_size(height, width)
    new = np.zeros((height, width), np.result_type(old, value))
    new[: old.shape[0], : old.shape[1]] = old
    new[np.ix_(rows, columns)] = value if value.size == 1 else value.reshape(len(rows), len(columns))
    return new
