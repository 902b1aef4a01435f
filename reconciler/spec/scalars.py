"""What an unquoted scalar means to kubectl, which is neither YAML 1.1 nor 1.2."""

import math
import re
from typing import Any

_WORDS: dict[str, bool | None] = {
    spelling: meaning
    for words, meaning in (("y yes on true", True), ("n no off false", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)")
_LONGEST_NUMBER = 400


class _Written:
    """A number that turns back into the text it came from, so `1.10` in an image tag stays `1.10`."""

    written: str

    def __str__(self) -> str:
        return self.written


class WrittenInt(_Written, int):
    pass


class WrittenFloat(_Written, float):
    pass


def resolve_plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or len(text) > _LONGEST_NUMBER:
        return text
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("infinity and NaN cannot be sent to Kubernetes")
    number = _number(text.replace("_", ""))
    if number is None:
        return text
    if str(number) == text:
        return number
    kept = WrittenInt(number) if isinstance(number, int) else WrittenFloat(number)
    kept.written = text
    return kept


def _number(digits: str) -> int | float | None:
    if integer := _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if integer["octal"] else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return None


def as_text(value: Any) -> str:
    """A scalar as it reads inside other text."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return str(value)
