"""Keeps a template's values out of its YAML text.

`{{ value }}` prints a numbered placeholder. The text is parsed with the placeholders in it, and each is
filled afterwards, so no quote, colon or newline in a value is ever read as YAML.
"""

import json
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import StrictUndefined, Undefined

from reconciler.core import limits
from reconciler.spec.scalars import as_text
from reconciler.spec.yaml_reader import PLACEHOLDER

# Unguessable, so that no value can pose as a placeholder.
_START = f"{PLACEHOLDER}{secrets.randbelow(10**12):012}"
_PLACEHOLDERS = re.compile(f"{_START}([0-9]+)\ue001")
TOO_MUCH_OUTPUT = f"the output is larger than {limits.TEMPLATE_OUTPUT // limits.MIB} MiB"


class Unusable(ValueError):
    """Its message is ours, and quotes no value."""


class TemplateText(str):
    """YAML that the template's author wrote, such as a macro's result. It is printed as it is."""


class Encoded(str):
    """JSON or YAML text inside other text, and the data itself where it stands alone."""

    data: Any


class Placeholders:
    def __init__(self) -> None:
        self._values: list[Any] = []
        self._size = 0

    def make(self, value: Any) -> str:
        if isinstance(value, TemplateText):
            return value
        if type(value) is Undefined:
            # What `{{ a if b }}` gives when b is false.
            return ""
        self._values.append(value if isinstance(value, Encoded) else self.plain(value))
        self.spend(len(value) if isinstance(value, Encoded) else 0)
        return f"{_START}{len(self._values) - 1}\ue001"

    def fill(self, scalar: str, unquoted: bool) -> Any:
        """A placeholder that is a whole unquoted scalar keeps its value's type; any other becomes text."""
        if unquoted and (only := _PLACEHOLDERS.fullmatch(scalar)):
            value = self._values[int(only[1])]
            return self.plain(value.data) if isinstance(value, Encoded) else value
        return self.text(scalar)

    def text(self, scalar: str) -> str:
        return _PLACEHOLDERS.sub(lambda found: _inline(self._values[int(found[1])]), scalar)

    def spend(self, characters: int) -> None:
        self._size += characters
        if self._size > limits.TEMPLATE_OUTPUT:
            raise Unusable(TOO_MUCH_OUTPUT)

    def plain(self, value: Any, depth: int = 0) -> Any:
        """A copy that holds nothing but JSON's types."""
        if isinstance(value, StrictUndefined):
            value._fail_with_undefined_error()
        if depth > limits.NESTING:
            raise Unusable(f"a value is nested more than {limits.NESTING} deep")
        self.spend(len(value) + 2 if isinstance(value, str) else 8)
        if isinstance(value, str):
            value.encode()
            return self.text(value) if PLACEHOLDER in value else str.__str__(value)
        if value is None or isinstance(value, int | float):
            if value is not None and not math.isfinite(value):
                raise Unusable("infinity and NaN cannot be sent to Kubernetes")
            return value
        if isinstance(value, Mapping):
            return {as_text(self.plain(key)): self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, Iterable) and not isinstance(value, bytes):
            return [self.plain(item, depth + 1) for item in value]
        hint = "; for a key named like a method, write x[key]" if callable(value) else ""
        raise Unusable(f"a {type(value).__name__} is not data{hint}")


def _inline(value: Any) -> str:
    if value is None:
        raise Unusable("an empty value stands inside text; give it one with default(..., true)")
    return json.dumps(value) if isinstance(value, dict | list) else as_text(value)
