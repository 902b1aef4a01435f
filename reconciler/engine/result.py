"""What a pass found or did: the value that every report is made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from reconciler.cluster.throttle import Traffic
from reconciler.core import seen
from reconciler.core.intent import Note
from reconciler.core.objects import Manifest, ObjectRef, is_secret
from reconciler.core.problems import Problem
from reconciler.core.sweep import Tally
from reconciler.engine.project import Project
from reconciler.plan.change import WRITES, Action, Change
from reconciler.plan.model import Apply, Plan
from reconciler.plan.prune import Prune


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
    plan: Plan | None = None
    changes: list[Change] = field(default_factory=list)
    unchanged: int = 0
    notes: list[Note] = field(default_factory=list)
    drift_left: Sequence[Change] = ()
    releases: Sequence[str] = ()
    """What is given up without an object being deleted."""
    tallies: list[Tally] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    errors: list[Problem] = field(default_factory=list)
    """Beside those of failed changes."""
    refused: bool = False
    """A guard stopped the pass before it wrote anything; `changes` is then what it would have done."""
    has_written: bool = False
    """The state records this revision, even if a second round was refused."""
    waiting: Mapping[ObjectRef, str] = field(default_factory=dict)
    """What holds the rest of the plan back, and why."""
    waiting_since: Mapping[ObjectRef, float] = field(default_factory=dict)
    staying: Mapping[ObjectRef, str] = field(default_factory=dict)
    """Dropped objects that are still there, and why."""
    traffic: Traffic = field(default_factory=Traffic)
    secrets: list[Manifest] = field(default_factory=list)
    """Every Secret that the pass saw, so that the report can keep their values out."""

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
            has_written=True,
        )

    @property
    def problems(self) -> list[Problem]:
        return [change.problem() for change in self.changes if change.action is Action.FAILED] + self.errors

    @property
    def has_changes(self) -> bool:
        return any(change.action in WRITES for change in self.changes)

    @property
    def is_complete(self) -> bool:
        suspended = self.plan is not None and self.plan.policy.settings.suspend
        return self.level is Level.APPLIED and not (self.problems or self.waiting or suspended)

    @property
    def replaced(self) -> list[ObjectRef]:
        return [change.ref for change in self.changes if change.action is Action.REPLACE]


def secrets_of(plan: Plan) -> list[Manifest]:
    """Log lines belong to no result, so the Secrets are remembered for those too."""
    objects: Iterable[object] = (
        *plan.observed.live.values(),
        *(each.manifest for each in plan.desired.objects.values()),
    )
    secrets = [each for each in objects if isinstance(each, dict) and is_secret(each)]
    seen.remember(secrets)
    return secrets


def result_of(
    project: Project, plan: Plan, level: Level, changes: Mapping[ObjectRef, Sequence[Change]]
) -> Result:
    """A desired object that is not among `changes` is unchanged."""
    resolution = plan.desired.resolution
    result = Result(
        project,
        level,
        plan,
        notes=list(resolution.notes),
        drift_left=plan.drift_left,
        releases=resolution.releases,
    )
    result.warnings, result.errors, result.secrets = (
        list(plan.warnings),
        list(resolution.errors),
        secrets_of(plan),
    )
    desired = [ref for level in plan.desired.order.levels for ref in level]
    for ref in (*desired, *(ref for ref in changes if ref not in plan.desired.objects)):
        news = [change for change in changes.get(ref, ()) if change.action is not Action.UNCHANGED]
        result.unchanged += not news
        for change in news:
            if plan.only_warns(change):
                result.warnings.append(change.problem())
            else:
                result.changes.append(change)
    return result


def preview(project: Project, plan: Plan, *, attempted: bool = False) -> Result:
    """What the plan would do. Of a sync that was `attempted` and refused, only what it would have deleted."""
    foreseen = [
        step.verdict for step in plan.steps(Apply) if step.verdict and (step.replaces or not attempted)
    ]
    foreseen += [
        *(() if attempted else plan.decided.values()),
        *(step.change() for step in plan.steps(Prune)),
    ]
    # Of what is desired, only a Secret that may not be read is undetermined.
    is_exact = not any(
        change.approximate or (change.action is Action.UNDETERMINED and change.ref in plan.desired.objects)
        for change in foreseen
    )
    level = Level.APPLIED if attempted else Level.DRY_RUN if is_exact else Level.READ_ONLY
    result = result_of(project, plan, level, {change.ref: [change] for change in foreseen})
    result.errors += [plan.refusal] if plan.refusal else []
    return replace(result, refused=plan.refusal is not None, unchanged=0 if attempted else result.unchanged)
