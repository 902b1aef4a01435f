"""Finds things in text however they were quoted, by undoing the quoting: it has too many variants."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

Span = tuple[int, int]

_DEPTH = 4
_LETTERS = dict(zip("0abtnvfreN_LP", "\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029", strict=True))


def _unescape(escape: str) -> str:
    """Those of Go, JSON, Python and YAML."""
    letter, digits = escape[1], escape.replace(escape[:2], "")
    if letter == "\n":
        return ""
    if not digits:
        return _LETTERS.get(letter, letter)
    # Go's \x is a byte of UTF-8, and Python's is a character.
    for encoding in {"x": ("utf-8", "latin-1"), "u": ("utf-16-be",), "U": ("utf-32-be",)}[letter]:
        try:
            return bytes.fromhex(digits).decode(encoding)
        except UnicodeDecodeError:
            continue
    return escape


class _Quoting(NamedTuple):
    pattern: re.Pattern[str]
    undo: Callable[[str], str]

    def undone(self, text: str) -> str:
        return self.pattern.sub(lambda found: self.undo(found[0]), text)

    def origins(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Where spans of the undone text stand in `text`. One that ends inside an escape gets all of it."""
        starts, escapes, shift = [-1], [(0, 0, 0)], 0
        for found in self.pattern.finditer(text):
            starts.append(found.start() - shift)
            shift += len(found[0]) - len(self.undo(found[0]))
            escapes.append((found.start(), found.end(), shift))

        def origin(at: int) -> Span:
            start, end, shift = escapes[bisect_right(starts, at) - 1]
            return (start, end) if at + shift < end else (at + shift, at + shift + 1)

        return ((origin(start)[0], origin(end - 1)[1]) for start, end in spans)


_HEX = "[0-9a-fA-F]"
_QUOTINGS = (
    _Quoting(
        re.compile(
            rf"\\(?:x{_HEX}{{2}}(?:\\x{_HEX}{{2}})*|u{_HEX}{{4}}(?:\\u{_HEX}{{4}})*|U{_HEX}{{8}}|\n *|.)"
        ),
        _unescape,
    ),
    _Quoting(re.compile(f"%{_HEX}{{2}}(?:%{_HEX}{{2}})*"), unquote),
    _Quoting(re.compile(r"\+"), lambda _: " "),
    _Quoting(re.compile(r"&#?\w{2,8};"), html.unescape),
    _Quoting(re.compile("''|\"\""), lambda doubled: doubled[0]),
    # YAML folds a long line at a space.
    _Quoting(re.compile(r"\n\s*"), lambda _: " "),
)
_ANY_QUOTING = re.compile("|".join(each.pattern.pattern for each in _QUOTINGS))


def find_quoted(text: str, find: Callable[[str], Iterable[Span]]) -> list[Span]:
    """The spans of `text` where `find` finds something, as it stands or under layers of quoting."""
    if not _ANY_QUOTING.search(text):
        return list(find(text))
    spans: list[Span] = []
    ways: dict[str, list[tuple[_Quoting, str]]] = {text: []}
    views = [text]
    for view in views:
        found = list(find(view))
        for quoting, outer in ways[view] if found else ():
            found = list(quoting.origins(outer, found))
        spans += found
        for quoting in _QUOTINGS if len(ways[view]) < _DEPTH else ():
            if (inner := quoting.undone(view)) not in ways:
                ways[inner] = [(quoting, view), *ways[view]]
                views.append(inner)
    return spans
