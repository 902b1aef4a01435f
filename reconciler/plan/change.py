"""One thing that happens, or would happen, to one object."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from reconciler.core.objects import ObjectRef
from reconciler.core.problems import Location, Problem
from reconciler.core.state import Revision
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


@dataclass(frozen=True)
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
    after: "Change | None" = None
    """Of a failed wait: the apply that went before it."""

    def problem(self) -> Problem:
        return Problem(f"{self.ref}: {self.reason}", Location.parse(self.source), self.hint)


def describe_revision(revision: Revision | None) -> str:
    if revision is None:
        return "the source"
    if revision.dirty:
        return "the working tree (uncommitted)"
    return f"commit {revision.commit[:7]} ({revision.subject[:72]})"
