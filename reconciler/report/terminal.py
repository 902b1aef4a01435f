"""Results for a person. Colour appears only on a terminal, and no line is wrapped or cut."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from typer import style

from reconciler.report import wording
from reconciler.report.document import Json, identity_of
from reconciler.report.wording import printable

_COLOURS = {
    **dict.fromkeys(("+", "Ready", "Completed", "yes"), "green"),
    **dict.fromkeys(("~", "Progressing", "Pending", "Partial", "Attaching", "no"), "yellow"),
    **dict.fromkeys(("-", "!", "Failed", "Missing"), "red"),
    **dict.fromkeys(("±", "?", "Unknown"), "magenta"),
}
_DIFF_LINES = 40


class Verb(NamedTuple):
    base: str
    past: str


SYNC, DESTROY, ORPHAN = Verb("sync", "Synced"), Verb("destroy", "Destroyed"), Verb("orphan", "Orphaned")


def result_lines(document: Json, *, verbose: bool = False, verb: Verb = SYNC) -> Iterator[str]:
    is_plan = document["level"] != "applied"
    for change in document["changes"]:
        sign = wording.SIGNS[change["action"]]
        head = style(
            f"{sign} {change['action']} {printable(identity_of(change))}", fg=_COLOURS[sign], bold=True
        )
        reason = "" if change["action"] == "failed" else f"  {printable(change['reason'])}"
        yield f"{head}{reason}  {style(printable(change['source']), dim=True)}"
        if verbose or change["action"] != "create":
            yield from _diff(change, None if verbose else _DIFF_LINES)
    notes = wording.notes_for(document)
    if document["changes"] and notes:
        yield ""
    for spec, texts in notes.items():
        yield from (printable(f"{spec}: {text}") for text in texts)
    yield "\n" * bool(document["changes"]) + style(
        f"{_verdict(document, verb)} {wording.title(document)}: {wording.counts(document)}.", bold=True
    )
    facts = [wording.LEVELS[document["level"]]] if is_plan else []
    facts += [wording.traffic(document)] if document["level"] != "offline" else []
    yield style("; ".join(facts), dim=True)


def _verdict(document: Json, verb: Verb) -> str:
    if document["level"] != "applied":
        return "Plan for"
    if document["refused"]:
        return f"Refused to {verb.base}"
    return f"Did not fully {verb.base}" if document["errors"] else verb.past


def gc_lines(document: Json) -> Iterator[str]:
    yield from (printable(f"{tally['policy']}: {wording.collection(tally)}") for tally in document["gc"])
    yield style(
        wording.traffic(document, " in all") if document["gc"] else "The project has no GCPolicy.", dim=True
    )


def _diff(change: Json, most: int | None) -> Iterator[str]:
    lines = (line for field in change["diff"] for line in wording.diff_lines(field))
    for line in islice(lines, most):
        yield "    " + style(printable(line), fg=_COLOURS.get(line[0]))
    if hidden := sum(1 for _ in lines):
        yield style(f"    … {hidden:,} more lines; --verbose shows them", dim=True)


def status_lines(document: Json, *, opened: bool) -> Iterator[str]:
    yield from table(
        [
            {
                "spec": identity_of(row),
                "synced": row["synced"],
                "health": row["health"] if row["phase"] in (None, "Ready") else row["phase"],
                "summary": row["summary"],
            }
            for row in document["specs"]
        ]
    )
    for row in document["specs"] if opened else ():
        for name, detail in {**row["details"], "objects": row["objects"]}.items():
            if isinstance(detail, list) and detail:
                yield ""
                yield from table(detail)
            elif detail not in ([], {}, "", None):
                yield printable(f"{_words(name)}: {_cell(detail)}")


def table(rows: Sequence[Json]) -> Iterator[str]:
    columns = list(rows[0]) if rows else []
    cells = [
        [_words(column).upper() for column in columns],
        *([printable(_cell(row[c])) for c in columns] for row in rows),
    ]
    widths = [max(len(line[index]) for line in cells) for index in range(len(columns))]
    for number, line in enumerate(cells if rows else ()):
        padded = (
            style(cell, fg=_COLOURS.get(cell), bold=not number or None) + " " * (width - len(cell))
            for cell, width in zip(line, widths, strict=True)
        )
        yield "  ".join(padded).rstrip()


def _words(field: str) -> str:
    return re.sub("[A-Z]", r" \g<0>", field).lower()


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items())
    return ", ".join(map(_cell, value)) if isinstance(value, list) else "" if value is None else str(value)


def remark_lines(document: Json) -> Iterator[str]:
    """An error starts with its `file:line`, where editors and CI look for it."""
    for warning in document["warnings"]:
        yield style("warning: ", fg="yellow") + printable(warning)
    for problem in _folded(document):
        place = f"{problem['file']}:{problem['line']}" if problem["file"] else "error"
        yield style(f"{printable(place)}: ", fg="red", bold=True) + printable(problem["message"])
        if problem["hint"]:
            yield style(f"  hint: {printable(problem['hint'])}", dim=True)


def _folded(document: Json) -> Iterator[Json]:
    """One problem for all the objects of a document that fail alike. Their own lines name each of them."""
    failed = {identity_of(each) for each in document.get("changes", ()) if each["action"] == "failed"}
    alike: dict[object, list[Json]] = {}
    for number, problem in enumerate(document["problems"]):
        subject, _, cause = problem["message"].partition(": ")
        key = (problem["file"], problem["line"], cause, problem["hint"]) if subject in failed else number
        alike.setdefault(key, []).append(problem)
    for first, *others in alike.values():
        message = first["message"].replace(": ", f" and {len(others):,} more: ", 1)
        yield first | {"message": message} if others else first
