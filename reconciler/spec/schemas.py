"""JSON Schemas for editors, from the models that `validate` uses."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from reconciler.core import wellknown
from reconciler.spec.model import Model
from reconciler.spec.settings import Settings

SETTINGS = "settings.schema"
ANY_SPEC = "specs.schema"
_DIALECT = {"$schema": GenerateJsonSchema.schema_dialect}
_TEXT_MAP = {"type": "object", "additionalProperties": {"type": "string"}}


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """Pydantic's `use_attribute_docstrings` would read the source of every model at every start."""
        described, model = super().model_schema(schema), schema["cls"]
        texts = dict(
            pair for each in reversed(model.__mro__) if issubclass(each, Model) for pair in _docstrings(each)
        )
        for name, field in model.model_fields.items():
            if name in texts:
                described["properties"][field.alias].setdefault("description", texts[name])
        return described


def _docstrings(model: type[Model]) -> Iterator[tuple[str, str]]:
    """Of the fields that this very class declares."""
    [definition] = ast.parse(inspect.getsource(model)).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


def all_schemas(models: Mapping[str, type[Model]]) -> dict[str, Any]:
    """By file name, without `.json`. A dot in a name keeps it apart from any kind of a user's."""
    kinds = {kind.lower(): _DIALECT | _of_kind(kind, model) for kind, model in sorted(models.items())}
    return {**kinds, SETTINGS: _DIALECT | schema_of(Settings), ANY_SPEC: _DIALECT | _any_document(models)}


def schema_of(model: type[Model]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_ForEditors)


def _of_kind(kind: str, model: type[Model]) -> dict[str, Any]:
    spec = schema_of(model)
    metadata = {"name": {"type": "string"}, "namespace": {"type": "string"}}
    return {
        "title": kind,
        "description": spec.get("description", ""),
        "$defs": spec.pop("$defs", {}),
        **_closed(
            {
                "apiVersion": {"const": wellknown.API_VERSION},
                "kind": {"const": kind},
                "metadata": _closed(metadata | {"labels": _TEXT_MAP, "annotations": _TEXT_MAP}, ["name"]),
                "spec": spec,
            },
            ["apiVersion", "kind", "metadata", "spec"],
        ),
    }


def _closed(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _any_document(models: Mapping[str, type[Model]]) -> dict[str, Any]:
    def is_a(kind: str) -> dict[str, Any]:
        identity = {"apiVersion": {"const": wellknown.API_VERSION}, "kind": {"const": kind}}
        return {"properties": identity, "required": list(identity)}

    return {
        "title": "A document under specs/",
        "properties": {
            "apiVersion": {"examples": [wellknown.API_VERSION]},
            "kind": {"examples": sorted(models)},
        },
        "allOf": [{"if": is_a(kind), "then": {"$ref": f"{kind.lower()}.json"}} for kind in sorted(models)],
    }
