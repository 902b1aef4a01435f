"""Label selectors. Every key and value is checked, so none can add a term of its own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reconciler.core.names import is_label_key, is_label_value
from reconciler.core.objects import Manifest

Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]

_WORD = r"[^\s,()=!]"
_TERM = re.compile(
    rf"""\s*(?: !\s*(?P<absent>{_WORD}++)
           | (?P<key>{_WORD}++) (?: \s*(?P<sign>==|!=|=)\s*(?P<value>{_WORD}*+)
                                  | \s+(?P<verb>in|notin)\s*\((?P<values>[^()]*+)\) )?
         )\s*(?:,(?!\s*\Z)|\Z)""",
    re.VERBOSE,
)
_MAX_LENGTH = 4096


class Requirement(NamedTuple):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def expression(self) -> Manifest:
        return {"key": self.key, "operator": self.operator} | (
            {"values": list(self.values)} if self.values else {}
        )

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.operator == 'In' else '!='}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


def requirement(key: str, operator: Operator, *values: str) -> Requirement:
    if not is_label_key(key):
        raise ValueError(f"{key[:80]!r} is not a label key")
    for value in values:
        if not isinstance(value, str):
            raise ValueError(f"the value of {key} must be text; put it in quotes")
        if not is_label_value(value):
            raise ValueError(f"{value[:80]!r} is not a label value")
    return Requirement(key, operator, values)


@dataclass(frozen=True)
class Selector:
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(term.matches(labels) for term in self.requirements)

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))

    @classmethod
    def parse(cls, written: Any) -> "Selector":
        """From a map of labels or kubectl's string form."""
        if isinstance(written, str):
            return cls(_parse_terms(written.strip()))
        if not isinstance(written, dict):
            raise ValueError('a selector is a map such as {app: web} or text such as "app=web,tier!=db"')
        if "matchExpressions" in written:
            raise ValueError('write matchExpressions as text, such as "tier in (a,b),!canary"')
        if written.keys() == {"matchLabels"} and isinstance(written["matchLabels"], dict):
            written = written["matchLabels"]
        return cls(tuple(requirement(key, "In", value) for key, value in sorted(written.items())))


EVERYTHING = Selector()


def _parse_terms(text: str) -> tuple[Requirement, ...]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"a selector can be at most {_MAX_LENGTH} characters")
    terms = []
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if not term:
            raise ValueError(
                f"cannot read the selector from character {position + 1}; "
                "its terms are key=value, key!=value, key in (a,b), key notin (a,b), key and !key"
            )
        position = term.end()
        if term["absent"]:
            terms.append(requirement(term["absent"], "DoesNotExist"))
        elif term["sign"]:
            terms.append(requirement(term["key"], "NotIn" if term["sign"] == "!=" else "In", term["value"]))
        elif term["verb"]:
            values = (value.strip() for value in term["values"].split(","))
            terms.append(requirement(term["key"], "In" if term["verb"] == "in" else "NotIn", *values))
        else:
            terms.append(requirement(term["key"], "Exists"))
    return tuple(terms)
