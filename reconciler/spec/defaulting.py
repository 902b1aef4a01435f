"""Fills in the defaults of a JSON Schema, as the API server does for a custom resource."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

_Scoped = tuple[Any, Any]
"""A schema, and the resolver of the references in it."""


class Defaults:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._dialect = specification_with(schema.get("$schema", ""), default=DRAFT202012)
        self._root = schema, Registry().resolver_with_root(self._dialect.create_resource(schema))

    def applied_to(self, value: Any) -> Any:
        """A copy. A map that is left out, and has no default itself, is not made for its fields' sake."""
        return self._filled(value, [self._root])

    def _filled(self, value: Any, given: Iterable[_Scoped]) -> Any:
        schemas = list(self._expanded(given, set()))
        if value is None and any(_refuses_null(schema) for schema, _ in schemas):
            value = next(_defaults(schemas), None)
        if isinstance(value, list) and schemas:
            return [self._filled(item, _of_item(schemas, index)) for index, item in enumerate(value)]
        if not isinstance(value, dict) or not schemas:
            return value
        fields = dict(value)
        for name in (name for schema, _ in schemas for name in schema.get("properties", ())):
            if name not in fields:
                for default in _defaults(self._expanded(_of_field(schemas, name), set())):
                    fields.setdefault(name, default)
        return {name: self._filled(item, _of_field(schemas, name)) for name, item in fields.items()}

    def _expanded(self, schemas: Iterable[_Scoped], seen: set[int]) -> Iterator[_Scoped]:
        """With all that hold unconditionally beside them, nearest first."""
        for schema, outer in schemas:
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            resolver = outer.in_subresource(self._dialect.create_resource(schema))
            yield schema, resolver
            if "$ref" in schema:
                # Validation reports a broken reference where it matters.
                with suppress(Unresolvable):
                    target = resolver.lookup(schema["$ref"])
                    yield from self._expanded([(target.contents, target.resolver)], seen)
            yield from self._expanded(((each, resolver) for each in schema.get("allOf", ())), seen)


def _defaults(schemas: Iterable[_Scoped]) -> Iterator[Any]:
    return (schema["default"] for schema, _ in schemas if "default" in schema)


def _refuses_null(schema: dict[str, Any]) -> bool:
    return "null" not in schema.get("type", "null") or None not in schema.get("enum", [None])


def _of_field(schemas: Iterable[_Scoped], name: str) -> Iterator[_Scoped]:
    for schema, resolver in schemas:
        named = [schema["properties"][name]] if name in schema.get("properties", ()) else []
        named += (each for key, each in schema.get("patternProperties", {}).items() if re.search(key, name))
        yield from ((each, resolver) for each in named or [schema.get("additionalProperties")])


def _of_item(schemas: Iterable[_Scoped], index: int) -> Iterator[_Scoped]:
    for schema, resolver in schemas:
        first, rest = schema.get("prefixItems", []), schema.get("items")
        if isinstance(rest, list):
            first, rest = rest, schema.get("additionalItems")
        yield first[index] if index < len(first) else rest, resolver
