"""Defaults and checks a spec of a user's own kind by its JSON Schema. No message quotes a value."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from reconciler.core.objects import Path, dig
from reconciler.core.problems import Location, Problem, did_you_mean, failure
from reconciler.spec.defaulting import Defaults
from reconciler.spec.documents import Document
from reconciler.spec.model import QUOTE_IT, describe
from reconciler.spec.yaml_reader import decode, read_documents


class UserSchema:
    """It describes `spec`, or the whole document if it has a `spec` property itself, as editors need."""

    def __init__(self, file: str, content: bytes) -> None:
        self._file = file
        text = decode(file, content)
        documents = read_documents(text)
        schema = documents[0].value if documents else {}
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise failure("a schema must be a JSON object", Location(file))
        dialect = validators.validator_for(schema, default=Draft202012Validator)
        try:
            dialect.check_schema(schema)
        except SchemaError as error:
            place = text.locate(documents[0].number, tuple(error.absolute_path))
            raise failure(f"not a valid JSON Schema: {error.message}", place) from None
        self._root: Path = () if dig(schema, "properties", "spec") is not None else ("spec",)
        # An empty registry: a $ref never fetches anything.
        self._validator = dialect(schema, registry=Registry())
        self._defaults = Defaults(schema)

    def check(self, document: Document) -> tuple[Any, list[Problem]]:
        """The document's `spec` with its defaults, and what is wrong once they are in."""
        try:
            value = self._defaults.applied_to(dig(document.body, *self._root, default={}))
            errors = list(self._validator.iter_errors(value))
            # A template always has a `spec`, so one that is left out still gets its fields' defaults.
            spec = (
                value if self._root else value.get("spec") or self._defaults.applied_to({"spec": {}})["spec"]
            )
        except (Unresolvable, RecursionError):
            return {}, [
                Problem("a $ref leads outside this file, nowhere, or in a circle", Location(self._file))
            ]
        return spec, [problem for error in errors for problem in self._problems(document, error)]

    def _problems(self, document: Document, error: ValidationError) -> Iterator[Problem]:
        at = (*self._root, *error.absolute_path)
        is_default = len(at) > 1 and error.instance is not None and dig(document.body, *at) is None
        for path, message, hint in _explain(error, self._file):
            yield document.problem(
                (*at, *path), message, f"the value is a default in {self._file}" if is_default else hint
            )


def _explain(error: ValidationError, file: str) -> Iterator[tuple[Path, str, str]]:
    rule, demand, value = error.validator, error.validator_value, error.instance
    if rule == "required" and isinstance(demand, list) and isinstance(value, dict):
        yield from (((field,), "is required", "") for field in demand if field not in value)
    elif rule == "additionalProperties" and isinstance(value, dict):
        known = dig(error.schema, "properties", default={})
        for field in value:
            if field not in known and repr(field) in error.message:
                yield (field,), "unknown field", did_you_mean(field, known, f"known here: {', '.join(known)}")
    elif rule == "type":
        yield (), f"must be of type {demand}, not {describe(value)}", QUOTE_IT if demand == "string" else ""
    else:
        yield (), f"breaks the rule {rule}: {str(demand)[:120]}", f"see {file}"
