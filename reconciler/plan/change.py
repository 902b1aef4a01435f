"""One thing that happens, or would happen, to one object."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from reconciler.core.facts import Unknown
from reconciler.core.objects import SECRET, ObjectRef
from reconciler.core.problems import Location, Problem
from reconciler.core.state import ROOT, Entry, Revision
from reconciler.plan.diff import FieldChange


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    UNCHANGED = "unchanged"
    UNDETERMINED = "undetermined"
    FAILED = "failed"


WRITES = (Action.CREATE, Action.UPDATE, Action.REPLACE, Action.DELETE)


@dataclass(frozen=True, slots=True)
class Change:
    action: Action
    ref: ObjectRef
    api_version: str
    source: str
    reason: str = ""
    diff: Sequence[FieldChange] = ()
    spec: str = ""
    """The spec that renders the object, if any."""
    hint: str = ""
    drift: bool = False
    """The cluster moved, and git did not."""
    approximate: bool = False
    """Compared here, without the server's dry run."""
    app: str = ROOT
    hidden: tuple[str, ...] = ()
    """The paths at which no report may show a value."""

    def problem(self) -> Problem:
        return Problem(f"{self.ref}: {self.reason}", Location.parse(self.source), self.hint, app=self.app)


def recorded_change(
    action: Action, ref: ObjectRef, entry: Entry, reason: str = "", *diff: FieldChange
) -> Change:
    return Change(action, ref, entry.api_version, entry.source, reason, diff, entry.owner, app=entry.app)


def unreadable(ref: ObjectRef, why: Unknown) -> Action:
    """A plan is often made without the right to read Secrets."""
    return Action.UNDETERMINED if why.forbidden and ref.group_kind == SECRET else Action.FAILED


def describe_revision(revision: Revision | None) -> str:
    if revision is None:
        return "the source"
    if revision.dirty:
        return "the working tree (uncommitted)"
    return f"commit {revision.commit[:7]} ({revision.subject[:72]})"
