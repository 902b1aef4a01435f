"""What a pass found or did: the value that every report is made from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from reconciler.cluster.throttle import Traffic
from reconciler.core import seen
from reconciler.core.intent import Note
from reconciler.core.objects import Manifest, is_secret
from reconciler.core.problems import Problem
from reconciler.core.sweep import Tally
from reconciler.engine.project import Project
from reconciler.plan.change import WRITES, Action, Change


class Level(StrEnum):
    """How a result was reached."""

    OFFLINE = "offline"
    READ_ONLY = "read-only"
    DRY_RUN = "dry-run"
    APPLIED = "applied"


@dataclass
class Result:
    project: Project
    level: Level
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    notes: list[Note] = field(default_factory=list)
    drift_left: list[Change] = field(default_factory=list)
    releases: list[str] = field(default_factory=list)
    """What is given up without an object being deleted."""
    tallies: list[Tally] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    """Beside those of failed changes."""
    refused: bool = False
    """A guard stopped the pass before it wrote anything; `changes` is then what it would have done."""
    traffic: Traffic = field(default_factory=Traffic)
    secrets: list[Manifest] = field(default_factory=list)
    """Every Secret that the pass saw, so that the report can keep their values out."""

    def add(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.action is Action.UNCHANGED:
                self.unchanged += 1
            elif change.after and change.after.action in WRITES:
                self.changes += [change.after, change]
            else:
                self.changes.append(change)

    def followed_by(self, later: "Result") -> "Result":
        """Two rounds of one sync as one result. An object that both changed has both changes."""
        only_earlier = {change.ref for change in self.changes} - {change.ref for change in later.changes}
        retold = {note.spec for note in later.notes if not note.standing}
        return replace(
            later,
            changes=self.changes + later.changes,
            unchanged=max(0, later.unchanged - len(only_earlier)),
            notes=list(dict.fromkeys([n for n in self.notes if n.spec not in retold] + later.notes)),
            secrets=self.secrets + later.secrets,
        )

    def saw(self, objects: Iterable[object]) -> None:
        self.secrets += [each for each in objects if isinstance(each, dict) and is_secret(each)]
        seen.remember(self.secrets)

    @property
    def problems(self) -> list[Problem]:
        return [change.problem() for change in self.changes if change.action is Action.FAILED] + self.errors

    @property
    def has_changes(self) -> bool:
        return any(change.action in WRITES for change in self.changes)
