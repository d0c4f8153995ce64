"""JSON Schemas of bench and drill files, so that editors can complete and check them."""

import ast
import inspect
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from gridbench.attack_injector.attacks.registry import ATTACKS
from gridbench.bench.files.actions import ActionSettings
from gridbench.bench.files.bench_file import BenchSettings
from gridbench.bench.files.drill_file import DrillSettings
from gridbench.core.sent_steps import SENT_STEPS
from gridbench.core.steps import Event
from gridbench.links.registry import LABELLERS, SOURCES
from gridbench.sim.plants.description import Emulation
from gridbench.sim.plants.registry import PLANTS

Schema = dict[str, Any]
DURATION_TYPES = ["string", "number"]


class DescribedSchema(GenerateJsonSchema):
    """A setting's docstring is its description. Pydantic can read them itself, but would at every start."""

    def model_schema(self, schema: Any) -> Schema:
        described, model = super().model_schema(schema), schema["cls"]
        docstrings = ChainMap(*(_docstrings(base) for base in model.__mro__ if base.__module__.startswith("gridbench")))
        for name, field in model.model_fields.items():
            setting = described["properties"][field.alias or name]
            if docstrings.get(name):
                setting["description"] = docstrings[name]
            if setting.get("type") == DURATION_TYPES:
                setting |= _limits(field)
        return described


def _limits(field: FieldInfo) -> Schema:
    """A duration has a schema of its own making, from which Pydantic leaves the limits out."""
    keys = {"ge": "minimum", "le": "maximum"}
    return {key: getattr(one, name) for one in field.metadata for name, key in keys.items() if hasattr(one, name)}


@cache
def _docstrings(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    docstrings = dict.fromkeys(inspect.get_annotations(model), "")  # a setting that is declared anew inherits none
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings


def _schemas(models: Sequence[type[BaseModel]]) -> tuple[dict[Any, Schema], Schema]:
    """A reference to each, and the definitions that they share."""
    references, shared = models_json_schema(
        [(model, "validation") for model in models], schema_generator=DescribedSchema
    )
    return {model: references[model, "validation"] for model in models}, shared


def _schema(
    root: type[BaseModel], tables: list[tuple[str, Mapping[str, type[BaseModel]]]]
) -> tuple[Schema, list[Schema]]:
    """The root's schema, and one choice for each registered kind, told apart by the key of its table."""
    kinds = [(key, name, model) for key, table in tables for name, model in table.items()]
    references, shared = _schemas([root, *(kind[2] for kind in kinds)])
    choices = [{"allOf": [references[model], {"properties": {key: {"const": name}}}]} for key, name, model in kinds]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | shared["$defs"].pop(root.__name__)
    return head | shared, choices


def bench_schema() -> Schema:
    schema, choices = _schema(BenchSettings, [("kind", SOURCES), ("kind", LABELLERS)])
    emulations = [plant.emulation for plant in PLANTS.values()]
    references, shared = _schemas([*emulations, Emulation])
    schema["$defs"] |= shared["$defs"]
    schema["$defs"]["Emulation"] = {"anyOf": [shared["$defs"]["Emulation"], *map(references.__getitem__, emulations)]}
    schema["properties"]["sources"]["additionalProperties"] = {"anyOf": choices[: len(SOURCES)]}
    schema["properties"]["labels"] = {"type": "array", "items": {"anyOf": choices[len(SOURCES) :]}}
    action = ActionSettings.model_json_schema(schema_generator=DescribedSchema)
    schema["$defs"] |= action.pop("$defs")
    with_event = {"type": "object", "required": ["alarm", "event"]}
    schema["properties"]["actions"] = {"type": "array", "items": {"anyOf": [action, with_event]}}
    return schema


def built_in_events() -> dict[str, type[Event]]:
    return {name: kind for plant in PLANTS.values() for name, kind in plant.event_kinds.items()}


def drill_schema() -> Schema:
    events = built_in_events()
    schema, choices = _schema(DrillSettings, [("attack", ATTACKS), ("event", events | SENT_STEPS)])
    own_event = {"type": "object", "required": ["event"], "properties": {"event": {"not": {"enum": list(events)}}}}
    own_attack = {
        "type": "object",
        "required": ["attack"],
        "properties": {"attack": {"type": "string", "pattern": ":"}},
    }
    schema["properties"]["timeline"] = {"type": "array", "items": {"anyOf": [*choices, own_attack, own_event]}}
    return schema
