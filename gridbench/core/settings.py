"""Settings files: YAML in, validated models out, and errors that name the line."""

import copy
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import SplitResult, urlsplit

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from gridbench.core.errors import BadInput, unknown

# Only the files in here get PyYAML's fast parser. Its messages are poorer, and deep nesting crashes it.
_PACKAGE = Path(__file__).parents[1]

MAX_FILE_BYTES = 1_000_000
MAX_VALUES, MAX_TEXT_CHARS, MAX_LEVELS = 200_000, 2_000_000, 20  # once aliases are expanded
MAX_NAME_CHARS = 100
MAX_DURATION_S = 10 * 365 * 86400

Place = tuple[str | int, ...]

_SECONDS_IN = {"": 1.0, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPECIAL_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_DURATION = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([a-z]*)")


def parse_seconds(value: object) -> float:
    """A duration such as 250ms, 8s, 2min or 1h. A bare number is seconds."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    if not match or match[2] not in _SECONDS_IN:
        raise ValueError(f"{value!r} is not a duration; write it like 250ms, 8s, 2min or 1h")
    seconds = float(match[1]) * _SECONDS_IN[match[2]]
    if not math.isfinite(seconds) or abs(seconds) > MAX_DURATION_S:
        raise ValueError(f"{value!r} is longer than the limit of ten years")
    return round(seconds, 9)


def _not_negative(seconds: float) -> float:
    if seconds < 0:
        raise ValueError(f"a time cannot be negative, and this is {seconds:g} s")
    return seconds


def _positive(seconds: float) -> float:
    if _not_negative(seconds) == 0:
        raise ValueError("a duration must be longer than 0 s")
    return seconds


def plain_spaces(text: str) -> str:
    """Text that is pasted from a document may hold no-break and other special spaces, which look like any other."""
    return text if text.isascii() else _SPECIAL_SPACE.sub(" ", text).strip(" ")


def check_name(name: str) -> str:
    """Names become InfluxDB tags, which cannot hold backslashes or line ends."""
    name = plain_spaces(name)
    if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable() or "\\" in name or name != name.strip():
        raise ValueError(
            f"{name[:40]!r} cannot be a name: use 1 to {MAX_NAME_CHARS} printable characters, "
            "with no backslash and no space at either end"
        )
    return name


def _check_reference(text: str) -> str:
    text = plain_spaces(text)
    if not text.isprintable():
        raise ValueError(f"{text[:40]!r} can name nothing, since it has characters that cannot be printed")
    return text


def split_url(url: str, schemes: Mapping[str, int | None]) -> SplitResult:
    """Check a URL against `schemes`, which maps each allowed one to its default port."""
    parts = urlsplit(url)
    if "@" in url:
        raise ValueError("a URL must not hold a user or password; secrets come from the environment")
    if "?" in url or "#" in url:
        raise ValueError("a URL must not hold a query or a fragment; secrets come from the environment")
    if parts.scheme not in schemes or not parts.hostname:
        raise ValueError(f"{url!r} should look like {' or '.join(f'{scheme}://HOST:PORT' for scheme in schemes)}")
    if parts.port is None:
        if schemes[parts.scheme] is None:
            raise ValueError(f"{url!r} needs a port")
        return parts._replace(netloc=f"{parts.netloc.rstrip(':')}:{schemes[parts.scheme]}")
    return parts


def address_of(url: str, schemes: Mapping[str, int | None]) -> tuple[str, int]:
    parts = split_url(url, schemes)
    return str(parts.hostname), int(parts.port or 0)


def _beside_file(path: Path, info: ValidationInfo) -> Path:
    return (Path((info.context or {}).get("folder", ".")) / path.expanduser()).resolve()


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


Offset = Annotated[float, BeforeValidator(parse_seconds), WithJsonSchema({"type": ["string", "number"]})]
Moment = Annotated[Offset, AfterValidator(_not_negative)]
Duration = Annotated[Offset, AfterValidator(_positive)]
Reference = Annotated[str, AfterValidator(_check_reference)]  # to a name
Name = Annotated[str, AfterValidator(check_name)]
File = Annotated[Path, AfterValidator(_beside_file)]
Rate = Annotated[float, Field(ge=1e-5, le=1000)]  # from about one a day
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Patterns = Annotated[tuple[Reference, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Settings(BaseModel):
    """Base of everything that users write in a file."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        populate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        valid = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data if isinstance(data, dict) else ():
            if key not in valid and key not in cls.model_fields:
                raise wrong(str(key), unknown("setting", key, valid))
        return data

    def written(self) -> dict[str, Any]:
        """What a user would write to get these settings."""
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def wrong(key: str, cause: str) -> PydanticCustomError:
    """An error that a model's validator raises about one of its keys, so that the message gets that key's line."""
    return PydanticCustomError("setting", "{cause}", {"cause": cause, "key": key})


S = TypeVar("S", bound=BaseModel)


class Document:
    """Settings data, with the line of each value where it came from a file."""

    def __init__(self, data: Any, name: str, folder: Path = Path(), lines: Mapping[Place, int] | None = None) -> None:
        self.data, self.name, self.folder = data, name, folder
        self.lines = lines or {}
        self.file: Path | None = None  # if it is the whole of one

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                text = file.read(MAX_FILE_BYTES + 1)
            if len(text) > MAX_FILE_BYTES:
                raise BadInput(f"{path}: a settings file may have at most {MAX_FILE_BYTES:,} bytes")
            root = yaml.compose(text, yaml.CSafeLoader if path.is_relative_to(_PACKAGE) else yaml.SafeLoader)
            lines = _lines_of(root, str(path))
            data = None if root is None else yaml.constructor.SafeConstructor().construct_document(root)
            document = cls(data, str(path), path.parent, lines)
            document.file = path
            return document
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            raise BadInput(f"{path}, line {mark.line + 1 if mark else 1}: not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise BadInput(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None

    def part(self, key: str, data: Any) -> "Document":
        """What stands under a key, as a document of its own with other data in the same places."""
        lines = {place[1:]: line for place, line in self.lines.items() if place[:1] == (key,)}
        return Document(data, self.name, self.folder.resolve(), lines)

    def with_value(self, place: Place, value: Any) -> "Document":
        """The same file, as if it had another value at this place."""
        other = Document(copy.deepcopy(self.data), self.name, self.folder, self.lines)
        other.at(place[:-1])[place[-1]] = value
        return other

    def error(self, place: Place, cause: str) -> BadInput:
        known = next((place[:n] for n in range(len(place), -1, -1) if place[:n] in self.lines), None)
        line = f", line {self.lines[known]}" if known is not None else ""
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")
        return BadInput(f"{self.name}{line}: {keys + ': ' if keys else ''}{cause}")

    @contextmanager
    def blame(self, *place: str | int) -> Iterator[None]:
        """Tie whatever is found wrong inside the block to a place in this file."""
        try:
            yield
        except (BadInput, ValueError) as error:
            raise self.error(place, str(error)) from None

    def at(self, place: Place) -> Any:
        value = self.data
        for key in place:
            value = value[key]
        return value

    def parse(self, model: type[S], *place: str | int, **context: Any) -> S:
        """`context` goes to the model's validators."""
        try:
            return model.model_validate(self.at(place), context={"folder": self.folder, **context})
        except ValidationError as failure:
            error = failure.errors()[0]
            key = (error["ctx"]["key"],) if error["type"] == "setting" else ()
            inner = tuple(part for part in error["loc"] if part != "[key]")
            raise self.error((*place, *inner, *key), _in_words(error)) from None

    def choose(self, key: str, kinds: Mapping[str, type[S]], *place: str | int, **context: Any) -> S:
        """Parse a mapping whose `key` says which of `kinds` it is."""
        value = self.at(place)
        if value.get(key) is None:
            raise self.error(place, f"needs `{key}`, one of {', '.join(kinds)}")
        if str(value[key]) not in kinds:
            raise self.error((*place, key), unknown(key, value[key], kinds))
        return self.parse(kinds[value[key]], *place, **context)


def _in_words(error: ErrorDetails) -> str:
    match error["type"]:
        case "literal_error":
            expected = error["ctx"]["expected"]
            words = re.findall(r"'([^']*)'", expected)
            return unknown("value", error["input"], words) if words else f"it must be the number {expected}"
        case "missing":
            return "this setting is required"
        case "model_type" | "dict_type":
            return "expected settings in the form `name: value`"
        case "value_error" | "setting":
            return error["msg"].removeprefix("Value error, ")
    return f"{error['msg'].replace('Input should', 'should')}, not {str(error['input'])[:60]!r}"


def _lines_of(root: yaml.Node | None, name: str) -> dict[Place, int]:
    lines: dict[Place, int] = {(): 1}
    pending: list[tuple[Place, yaml.Node | None]] = [((), root)]
    chars = 0
    while pending:
        place, node = pending.pop()
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise BadInput(f"{name}, line {node.start_mark.line + 1}: a key must be plain text")
            children = [(key.value, key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(index, item, item) for index, item in enumerate(node.value)]
        elif isinstance(node, yaml.ScalarNode):
            chars += len(node.value) + len(str(place[-1:]))
        for key, start, value in children:
            line = start.start_mark.line + 1
            if (*place, key) in lines:  # YAML itself would keep the last one in silence
                raise BadInput(f"{name}, line {line}: {key!r} is already given on line {lines[*place, key]}")
            lines[*place, key] = line
            pending.append(((*place, key), value))
        if len(lines) > MAX_VALUES or len(place) > MAX_LEVELS or chars > MAX_TEXT_CHARS:
            limits = f"{MAX_VALUES:,} values, {MAX_TEXT_CHARS:,} characters or {MAX_LEVELS} levels"
            raise BadInput(f"{name}: it or its aliases expand to more than {limits}")
    return lines


def as_yaml(data: Any) -> str:
    return yaml.dump(
        data, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=120, allow_unicode=True
    )


def write_yaml(path: Path, data: Any) -> Path:
    path.write_text(as_yaml(data), encoding="utf-8")
    return path
