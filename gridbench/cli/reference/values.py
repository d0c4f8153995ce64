"""What a setting takes and its default, in words, from its JSON Schema."""

from collections.abc import Callable
from typing import Any

from pydantic import ByteSize

from gridbench.bench.files.schemas import DURATION_TYPES, Schema

TYPES = {"string": "text", "integer": "whole number", "number": "number", "boolean": "`true` or `false`"}
LIMITS = {
    "minimum": "from",
    "ge": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "le": "up to",
    "exclusiveMaximum": "below",
}
NO_REAL_LIMIT = 1e12  # a limit beyond this only keeps a number within its type
LONGEST_DEFAULT_ITEMS = 4


def value_in_words(schema: Schema, link_to: Callable[[str], str]) -> str:
    """`link_to` gives the link to the table of a nested definition."""
    if "$ref" in schema:
        return link_to(schema["$ref"].rpartition("/")[2])
    if _is_size(schema):
        return "size"
    if "anyOf" in schema:
        limits = {key: value for key, value in schema.items() if key in LIMITS}
        options = [value_in_words(one | limits, link_to) for one in schema["anyOf"] if one.get("type") != "null"]
        return " or ".join(dict.fromkeys(options))
    if "enum" in schema or "const" in schema:
        return " or ".join(map(_literal, schema.get("enum") or [schema["const"]]))
    if schema.get("type") == "array":
        return _list_in_words(schema, link_to)
    if schema.get("type") == "object":
        values = schema.get("additionalProperties")
        return f"names, each with {value_in_words(values, link_to)}" if isinstance(values, dict) else "settings"
    return _scalar_in_words(schema)


def default_in_words(schema: Schema) -> str:
    """Empty where the setting is simply absent by default, or its description gives the default."""
    default = schema.get("default")
    if default in (None, "", []) or isinstance(default, dict):
        return ""
    if isinstance(default, list):
        return ", ".join(map(_literal, default)) if len(default) <= LONGEST_DEFAULT_ITEMS else "built in"
    if _is_size(schema):
        return ByteSize(default).human_readable(decimal=True, separator=" ")
    if any(one.get("type") == DURATION_TYPES for one in schema.get("anyOf", [schema])):
        return f"{default:g} s"
    return _literal(default)


def _is_size(schema: Schema) -> bool:
    """Pydantic describes a number of bytes as a text with a pattern, or a whole number."""
    options = schema.get("anyOf", [])
    return len(options) >= 2 and "pattern" in options[0] and options[1].get("type") == "integer"


def _list_in_words(schema: Schema, link_to: Callable[[str], str]) -> str:
    if "prefixItems" in schema:
        return f"list ({len(schema['prefixItems'])} numbers)"
    return f"list ({value_in_words(schema['items'], link_to)})" if schema.get("items") else "list"


def _scalar_in_words(schema: Schema) -> str:
    kind = schema.get("type", "")
    if schema.get("format") == "path":
        return "path"
    name, unit = ("duration", " s") if kind == DURATION_TYPES else (TYPES.get(str(kind), "any value"), "")
    limits = [
        f"{word} {schema[key]:,.10g}{unit}"
        for key, word in LIMITS.items()
        if key in schema and 1 / NO_REAL_LIMIT < abs(schema[key] or 1) < NO_REAL_LIMIT
    ]
    return " ".join([name, *limits])


def _literal(value: Any) -> str:
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value}`" if isinstance(value, str) else f"{value:g}"
