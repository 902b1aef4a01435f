"""Durations, counts and lists as people write and read them."""

import re
from collections.abc import Iterable

_SECONDS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_TERM = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(ms|[dhms]) ?")
_LONGEST = 3650 * _SECONDS["d"]


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `7d`. Upper case is refused, since `1M` may mean a month."""
    text = text.strip()
    if text == "0":
        return 0.0
    if not text or len(text) > 64 or _TERM.sub("", text):
        raise ValueError("not a duration; write a number and a lower-case unit, such as 90s, 5m, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _TERM.findall(text))
    if seconds > _LONGEST:
        raise ValueError("a duration can be at most 3650d")
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, to the second."""
    left = round(seconds)
    terms = []
    for unit in "dhms":
        amount, left = divmod(left, int(_SECONDS[unit]))
        if amount:
            terms.append(f"{amount}{unit}")
    return "".join(terms[:2]) or "0s"


def checked_schedule(text: str) -> str:
    """The shape of a CronJob's schedule; the server checks its ranges."""
    if not re.fullmatch(r"@[a-z]+(?: \w+)?|(?:[\w*?/,-]+ +){4}[\w*?/,-]+", text):
        raise ValueError('not a cron schedule; write five fields, such as "*/5 * * * *"')
    return text


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(items: Iterable[object], most: int = 3) -> str:
    """`a, b, c and 4 more`."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest
