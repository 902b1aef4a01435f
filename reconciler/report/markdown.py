"""A plan for a pull request: counts and losses first, then what it means, with the diffs folded below."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from reconciler.core.text import count
from reconciler.report import targets, wording
from reconciler.report.document import Json, has_apps, identity_of
from reconciler.report.markup import code, fenced, folded, prose, table_row

GITHUB_COMMENT = 65_536
_DESTRUCTIVE = ("delete", "replace")
_KINDS_NAMED = 8
_APPS_NAMED = 30
_APP_NOTE = 200
_NOTES_A_SPEC = 50
_DIFF_LINES = 200
_DIFF_CHARACTERS = 12_000


class _Item(NamedTuple):
    text: str
    head: str = ""
    """Stands once above the neighbours that share it, whichever of them are left out."""

    def after(self, earlier: "_Item | None") -> str:
        if not self.head or (earlier and earlier.head == self.head):
            return self.text
        return "\n" * bool(earlier) + f"{self.head}\n{self.text}"


class _Section(NamedTuple):
    heading: str
    items: list[_Item]

    def text(self, room: int | None = None) -> str:
        """Leaves out the items that do not fit in `room` bytes, and says how many."""
        texts = map(_Item.after, self.items, [None, *self.items])
        whole = "\n".join([f"\n#### {self.heading}\n", *texts, ""]) if self.items else ""
        if room is None or _size(whole) <= room:
            return whole
        room -= _size(self._shortened([]))
        kept: list[_Item] = []
        for item in self.items:
            if (size := _size(item.after(kept[-1] if kept else None))) < room:
                kept.append(item)
                room -= size + 1
        return self._shortened(kept) if room >= 0 else ""

    def _shortened(self, kept: list[_Item]) -> str:
        rest = f"\n_{len(self.items) - len(kept):,} more left out for size; `reconciler plan -v` shows all._"
        return _Section(self.heading, [*kept, _Item(rest)]).text()


def markdown(document: Json, limit: int = GITHUB_COMMENT) -> str:
    """At most `limit` bytes. Detail goes from the end first, and the counts at the top always stay."""
    text = "\n\n".join(_lead(document)) + "\n"
    sections = list(_sections(document))
    sizes = [_size(section.text()) for section in sections]
    for index, section in enumerate(sections):
        room = limit - _size(text)
        # No list may crowd out all of those below it, though any may crowd out the diffs.
        text += section.text(max(room - sum(sizes[index + 1 : -1]), room // 2))
    return text


def _lead(document: Json) -> Iterator[str]:
    yield f"### Plan for {prose(wording.title(document))}"
    errors = count(len(document["problems"]), "error")
    if "level" not in document:
        yield f"**No plan could be made: {errors}.**"
        return
    counts = targets.overall(document) if "targets" in document else wording.counts(document)
    yield f"**{counts.capitalize()}.**"
    if losses := list(_losses(document)):
        yield f"> **Destructive:** {'; '.join(losses)}."
    if document["problems"]:
        yield f"> **A sync would {'be refused' if document['refused'] else 'fail'}:** {errors}."
    yield f"Level `{document['level']}`: {wording.LEVELS[document['level']]}."


def _losses(document: Json) -> Iterator[str]:
    for action in _DESTRUCTIVE:
        kinds = Counter(change["kind"] for change in document["changes"] if change["action"] == action)
        terms = [f"{number:,} {prose(kind[:63])}" for kind, number in kinds.most_common(_KINDS_NAMED)]
        terms += ["…"] * (len(kinds) > _KINDS_NAMED)
        if kinds:
            yield f"{action}s {count(kinds.total(), 'object')} ({', '.join(terms)})"
    if document["releases"]:
        yield f"gives up devices in {count(len(document['releases']), 'place')}"
    if due := sum(tally["due"] for tally in document["gc"]):
        yield f"GC policies delete {count(due, 'object')}"


def _sections(document: Json) -> Iterator[_Section]:
    plans = document.get("targets", [document])
    changes = [
        (change, where * ("targets" in document)) for change, where in targets.distinct(plans, "changes")
    ]

    def under_app(item: Json, text: str) -> _Item:
        app = wording.app_of(item, document)
        return _Item(text, f"##### App {code(app)}\n" * bool(app))

    def listed(*actions: str) -> list[_Item]:
        return [
            under_app(each[0], _change(*each))
            for action in actions
            for each in changes
            if each[0]["action"] == action
        ]

    def across(items: Callable[[Json], Iterable[str]]) -> list[_Item]:
        """An item's targets go at the end of its first line."""
        if "targets" not in document:
            return list(map(_Item, items(document)))
        found = targets.distinct(
            [{"target": each["target"], "items": items(each)} for each in plans], "items"
        )
        return [_Item(f"{item}\n".replace("\n", f"{_in(where)}\n", 1)[:-1]) for item, where in found]

    yield _Section("Targets", [_Item(_target(each, document)) for each in document.get("targets", ())])
    yield _Section("Apps", _apps(document) if has_apps(document) else [])
    yield _grouped("Destructive", listed(*_DESTRUCTIVE) + across(_releases))
    yield _grouped("Errors", [under_app(each, _problem(each)) for each in document["problems"]])
    yield _Section("What it means", across(_meanings))
    yield _Section("Warnings", [_Item(f"- {prose(warning)}") for warning in document["warnings"]])
    yield _grouped("Undetermined", listed("undetermined"))
    yield _grouped("Changes", listed("update", "create"))
    # What changes in a running object matters more than the whole text of a new one.
    with_diffs = sorted(
        (each for each in changes if each[0]["diff"]),
        key=lambda c: (c[0]["action"] == "create", wording.app_of(c[0], document)),
    )
    yield _Section("Diffs", [_Item(_diff(*each, wording.app_of(each[0], document))) for each in with_diffs])


def _grouped(heading: str, items: list[_Item]) -> _Section:
    return _Section(heading, sorted(items, key=lambda item: item.head))


def _apps(document: Json) -> list[_Item]:
    """A table of those that change or are not ok. The latter come first, as the table is kept short."""

    def cells(app: Json, plan: Json) -> list[str]:
        note = wording.app_note(app)
        note = note[:_APP_NOTE] + "…" * (len(note) > _APP_NOTE)
        return [code(app["name"]), app["state"], wording.app_counts(app, plan), prose(note)]

    plans = [
        {
            "target": plan["target"],
            "rows": [cells(app, plan) for app in plan.get("apps", ()) if wording.is_notable(app)],
        }
        for plan in document.get("targets", [document])
    ]
    columns = ["App", "State", "Changes", "Note", *["Where"] * ("targets" in document)]
    head = f"{table_row(columns)}\n{table_row(['---'] * len(columns))}"
    rows = sorted(targets.distinct(plans, "rows"), key=lambda each: (each[0][1] == "ok", each[0][0]))
    items = [
        _Item(table_row([*row, prose(where)][: len(columns)]), head) for row, where in rows[:_APPS_NAMED]
    ]
    return items + [_Item(f"\n_And {len(rows) - _APPS_NAMED:,} more._")] * (len(rows) > _APPS_NAMED)


def _target(plan: Json, document: Json) -> str:
    other_level = "level" in plan and not plan.get("removed") and plan["level"] != document["level"]
    level = f" (level `{plan['level']}`)" if other_level else ""
    return f"- {code(targets.name_of(plan))}: {targets.verdict(plan)}{level}"


def _in(where: str) -> str:
    return f" — {prose(where)}" * bool(where)


def _releases(document: Json) -> list[str]:
    return [f"- **release**: {prose(each)}" for each in document.get("releases", ())]


def _change(change: Json, where: str) -> str:
    source = f" ({code(change['source'])})" if change["source"] else ""
    return (
        f"- **{change['action']}** {code(identity_of(change))}: {prose(change['reason'])}{source}{_in(where)}"
    )


def _problem(problem: Json) -> str:
    place = code(f"{problem['file']}:{problem['line']}") + ": " if problem["file"] else ""
    hint = f" (hint: {prose(problem['hint'])})" if problem["hint"] else ""
    return f"- {place}{prose(problem['message'])}{hint}"


def _meanings(document: Json) -> Iterator[str]:
    notes = wording.notes_for(document)
    actions: dict[str, Counter[str]] = {spec: Counter() for spec in notes}
    for change in document["changes"]:
        if change["spec"] and change["action"] in (*_DESTRUCTIVE, "update", "create"):
            actions.setdefault(change["spec"], Counter())[change["action"]] += 1
    for spec, counts in actions.items():
        terms = ", ".join(f"{number:,} to {action}" for action, number in counts.items())
        told = notes.get(spec, [])
        lines = [f"- {code(spec)}" + f": {terms}" * bool(terms)]
        lines += [f"  - {prose(note)}" for note in told[:_NOTES_A_SPEC]]
        lines += [f"  - and {len(told) - _NOTES_A_SPEC:,} more"] * (len(told) > _NOTES_A_SPEC)
        yield "\n".join(lines)


def _diff(change: Json, where: str, app: str) -> str:
    lines = [line for field in change["diff"] for line in wording.diff_lines(field)]
    shown, room = [], _DIFF_CHARACTERS
    for line in islice(lines, _DIFF_LINES):
        if room > 0:
            shown.append(line)
            room -= len(line)
    if hidden := len(lines) - len(shown):
        shown.append(f"  … {count(hidden, 'more line')}")
    name = identity_of(change) + f" (app {app})" * bool(app) + f" ({where})" * bool(where)
    return folded(change["action"], name, fenced("diff", shown))


def _size(text: str) -> int:
    """Bytes, as no way of counting characters gives more."""
    return len(text.encode())
