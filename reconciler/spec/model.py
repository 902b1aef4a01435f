"""The base of every model of user input, and pydantic's errors in our words. None quotes a value."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from reconciler.core.names import is_dns_label, is_dns_subdomain, is_label_key, is_label_value
from reconciler.core.objects import Path, dig
from reconciler.core.problems import Failure, did_you_mean
from reconciler.core.selectors import Selector
from reconciler.core.text import parse_duration
from reconciler.spec.documents import Document


class Model(BaseModel):
    # The text under a field describes it in the schemas; see schemas.py.
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _read(cls, written: Any) -> Any:
        written = cls.expand_shorthand(written)
        if isinstance(written, dict):
            # A key whose entries are all commented out reads as null.
            return {key: value for key, value in written.items() if value is not None}
        return written

    @classmethod
    def expand_shorthand(cls, written: Any) -> Any:
        return written


AnyModel = TypeVar("AnyModel", bound=BaseModel)


class FieldError(ValueError):
    """Raised by a check across fields, to name the one at fault."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.path: Path = tuple(field.split("."))


def _rule(holds: Any, demand: str) -> AfterValidator:
    def check(text: str) -> str:
        if not holds(text):
            raise ValueError(demand)
        return text

    return AfterValidator(check)


def _duration(written: Any) -> float:
    return parse_duration(written if isinstance(written, str) else repr(written))


def _count_or_percent(written: Any) -> int | str:
    if (type(written) is int and written >= 0) or re.fullmatch(r"(100|[1-9]?[0-9])%", str(written)):
        return written if isinstance(written, int) else str(written)
    raise ValueError("must be a whole number or a percentage; write 2 or 25%")


DnsLabel = Annotated[
    str, _rule(is_dns_label, "must be at most 63 lower-case letters, digits and inner dashes")
]
DnsName = Annotated[str, _rule(is_dns_subdomain, "must be lower-case letters, digits, inner dashes and dots")]
LabelKey = Annotated[str, _rule(is_label_key, "must be a label key, such as example.com/worker")]
LabelValue = Annotated[str, _rule(is_label_value, "must be at most 63 letters, digits and inner - _ .")]
Word = Annotated[str, _rule(lambda text: text.split() == [text], "must not be empty or hold spaces")]
Duration = Annotated[
    float,
    PlainValidator(_duration),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["90s", "5m", "1h30m", "7d"]}),
]
CountOrPercent = Annotated[
    int | str, PlainValidator(_count_or_percent), WithJsonSchema({"type": ["integer", "string"]})
]
LabelSelector = Annotated[
    Selector,
    PlainValidator(Selector.parse),
    PlainSerializer(str),
    WithJsonSchema({"type": ["object", "string"], "examples": [{"app": "web"}, "app=web,tier!=db"]}),
]

QUOTE_IT = "put it in quotes"
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a map",
    "model_type": "a map",
}


def describe(value: Any) -> str:
    for kind, words in ((bool, "a boolean"), (int | float, "a number"), (str, "text"), (list, "a list")):
        if isinstance(value, kind):
            return words
    return "empty" if value is None else "a map"


def parse(model: type[AnyModel], document: Document, path: Path = ()) -> AnyModel:
    """The part of `document` at `path`, or a Failure with all that is wrong in it."""
    try:
        return model.model_validate(dig(document.body, *path, default={}))
    except ValidationError as invalid:
        explained = (_explain(model, error) for error in invalid.errors())
        raise Failure(*(document.problem(path + at, what, hint) for at, what, hint in explained)) from None


def _explain(model: type[BaseModel], error: ErrorDetails) -> tuple[Path, str, str]:
    path, kind, value = tuple(step for step in error["loc"] if step != "[key]"), error["type"], error["input"]
    if kind == "extra_forbidden":
        return path, "unknown field", _field_hint(model, path)
    if kind == "missing":
        return path, "is required", ""
    if kind == "value_error":
        cause = error["ctx"]["error"]
        message, _, hint = str(cause).partition("; ")
        return path + getattr(cause, "path", ()), message, hint
    if kind == "literal_error":
        choices = error["ctx"]["expected"].replace("'", "")
        return path, f"must be {choices}", did_you_mean(str(value), choices.replace(" or ", ", ").split(", "))
    if kind in _EXPECTED:
        return path, f"must be {_EXPECTED[kind]}, not {describe(value)}", _type_hint(kind, value)
    return path, error["msg"].replace("Input should", "must"), ""


def _type_hint(kind: str, value: Any) -> str:
    match kind, value:
        case "string_type", int() | float():
            return QUOTE_IT
        case "int_type", str() if value.removeprefix("-").isdecimal():
            return "write it without quotes"
        case "bool_type", str() if value.casefold() in ("true", "false"):
            return "write it without quotes"
        case "list_type", str() | int():
            return "write it as [first, second], even for one item"
        case "dict_type", [{"name": _}, *_]:
            return "write {NAME: value}, with no `name` key"
    return ""


def _field_hint(model: type[BaseModel], path: Path) -> str:
    written, known = str(path[-1]), _fields_at(model, path[:-1])
    if homes := [name for name, inner in known.items() if inner and written in _fields_at(inner, ())]:
        return f"it may belong under {' or '.join(homes)}"
    if nearest := did_you_mean(written, known):
        return nearest
    if (first_word := re.split("[A-Z_-]", written)[0]) in known:
        return f"did you mean {first_word}?"
    return f"known here: {', '.join(known)}"


def _fields_at(model: type[BaseModel], path: Path) -> dict[str, type[BaseModel] | None]:
    """Each with the model that it holds, if any."""
    fields = {
        field.alias or name: next(_models_in(field.annotation), None)
        for name, field in model.model_fields.items()
    }
    for index, step in enumerate(path):
        if inner := fields.get(str(step)):
            return _fields_at(inner, path[index + 1 :])
    return fields


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
