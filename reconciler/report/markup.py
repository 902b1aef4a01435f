"""Other people's text in Markdown, where it can neither format, link nor mention anything."""

import html
import re
from collections.abc import Iterable

from reconciler.report.wording import printable

_PLAIN_WORD = re.compile(r"(?!GH-)(?:[A-Z0-9]+(?:[-'/,][A-Z0-9]+)*)?", re.IGNORECASE | re.ASCII)
_PUNCTUATED = re.compile(r"(\(?)(.*?)([).,;:]{0,3})")
_SPAN = re.compile(r"(?<!`)(`+)(?![`\s])(.+?)(?<![`\s])\1(?!`)")
_WORD = re.compile(rf"""(?:{_SPAN.pattern}|(?<!\w)(?:"[^"`]*"|'[^'`]*')(?!\w)|\S)+""")
_BESIDE_SPAN = re.compile(r"""(?:'s)?[().,;:?'"]*|/""")
_LONGEST_LINE = 1000


def prose(text: str) -> str:
    """Forges find mentions and references after undoing escapes, so any unusual word is set as code."""
    return " ".join(_word(found[0]) for found in _WORD.finditer(_line(text)))


def table_row(cells: Iterable[str]) -> str:
    """A bar ends a cell even inside code, and forges differ on how to escape one.

    So a broken bar stands in.
    """
    return f"| {' | '.join(cell.replace('|', '¦') for cell in cells)} |"


def code(text: str) -> str:
    text = _line(text)
    ticks = _more_ticks_than(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(language: str, lines: Iterable[str]) -> str:
    text = "\n".join(map(_line, lines))
    ticks = _more_ticks_than(text, least=3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def folded(label: str, name: str, body: str) -> str:
    summary = f"{label} <code>{html.escape(_line(name))}</code>"
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>\n"


def _word(word: str) -> str:
    pieces = _SPAN.split(word)
    if len(pieces) > 1 and all(map(_BESIDE_SPAN.fullmatch, pieces[::3])):
        return _SPAN.sub(lambda span: code(span[2]), word)
    parts = _PUNCTUATED.fullmatch(word)
    assert parts
    if _PLAIN_WORD.fullmatch(parts[2]):
        return word
    return parts[1] + code(_SPAN.sub(r"\2", parts[2])) + parts[3]


def _line(text: str) -> str:
    # A file's name may hold bytes that are no UTF-8.
    text = printable(text).encode(errors="backslashreplace").decode()
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"


def _more_ticks_than(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
