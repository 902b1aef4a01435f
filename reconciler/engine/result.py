"""What a pass found or did: the value that every report is made from."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from reconciler.apps.app import App, Halt, Standing
from reconciler.apps.planning import ProjectPlan
from reconciler.apps.standing import MANUAL, in_order
from reconciler.cluster.throttle import Traffic
from reconciler.core import seen
from reconciler.core.controls import Suspension
from reconciler.core.intent import Note
from reconciler.core.objects import Manifest, ObjectRef, is_secret
from reconciler.core.problems import Problem, of_app
from reconciler.core.state import ROOT
from reconciler.core.sweep import Tally
from reconciler.engine.project import Project
from reconciler.plan.change import WRITES, Action, Change
from reconciler.plan.model import Amend, Apply, Plan
from reconciler.plan.prune import Prune
from reconciler.plan.sealed import applied_as, is_untouched, unsure
from reconciler.spec.hooks import BEFORE

_PASS_GATES = "`reconciler sync --ignore-gates` passes that"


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
    plan: ProjectPlan | None = None
    changes: list[Change] = field(default_factory=list)
    unchanged: Counter[str] = field(default_factory=Counter)
    """By app."""
    standing: dict[str, Standing] = field(default_factory=dict)
    """The apps that are not applied as git has them."""
    suspensions: Mapping[str, Suspension] = field(default_factory=dict)
    applied: set[str] = field(default_factory=set)
    """Those that had a Plan. Of a sync, each is `finished`, has `failed`, or is under way."""
    finished: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    again: frozenset[str] = frozenset()
    """Those that the sync goes on with in another round."""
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
    has_written: bool = False
    """The state records this revision, even if a second round was refused."""
    waiting: dict[ObjectRef, str] = field(default_factory=dict)
    """What holds the rest of the plan back, and why."""
    waiting_since: dict[ObjectRef, float] = field(default_factory=dict)
    staying: dict[ObjectRef, str] = field(default_factory=dict)
    """Dropped objects that are still there, and why."""
    traffic: Traffic = field(default_factory=Traffic)
    secrets: list[Manifest] = field(default_factory=list)
    """Every Secret that the pass saw, so that the report can keep their values out."""

    def followed_by(self, later: "Result") -> "Result":
        """Two rounds of one sync as one result. An object that both changed has both changes."""
        retold = {note.spec for note in later.notes if not note.standing}
        again = {
            name
            for name in (*later.applied, *later.standing)
            if name not in later.standing or later.standing[name].halt is not Halt.LEFT_OUT
        }
        only_earlier = {(each.app, each.ref) for each in self.changes} - {
            (each.app, each.ref) for each in later.changes
        }
        unchanged = later.unchanged - Counter(app for app, _ in only_earlier)
        return replace(
            later,
            changes=self.changes + later.changes,
            unchanged=Counter(
                {
                    name: (unchanged if name in again else self.unchanged)[name]
                    for name in (*self.unchanged, *unchanged)
                }
            ),
            standing={name: each for name, each in self.standing.items() if name not in again}
            | {name: each for name, each in later.standing.items() if name in again},
            applied=self.applied | later.applied,
            finished=self.finished - again | later.finished & again,
            failed=self.failed | later.failed,
            notes=list(dict.fromkeys([n for n in self.notes if n.spec not in retold] + later.notes)),
            drift_left=[
                *(each for each in self.drift_left if each.app not in later.applied),
                *later.drift_left,
            ],
            warnings=list(
                dict.fromkeys(
                    [each for each in self.warnings if each.app is not None and each.app not in again]
                    + later.warnings
                )
            ),
            errors=list(dict.fromkeys(self.errors + later.errors)),
            waiting=self.waiting | later.waiting,
            waiting_since=self.waiting_since | later.waiting_since,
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
        is_gated = any(each.halt is Halt.GATED for each in self.standing.values())
        is_open = self.problems or self.waiting or is_gated
        return self.level is Level.APPLIED and bool(self.applied) and not is_open

    @property
    def replaced(self) -> dict[str, list[ObjectRef]]:
        """By app. A hook's earlier run is no replacement."""
        found, entries = defaultdict(list), self.plan.state.entries if self.plan else {}
        for change in self.changes:
            if change.action is Action.REPLACE and not entries[change.ref].hook:
                found[change.app].append(change.ref)
        return found


def secrets_of(plan: ProjectPlan) -> list[Manifest]:
    """Log lines belong to no result, so the Secrets are remembered for those too."""
    states = (plan.resolved.desired, *(part.desired for part in plan.refused.values()))
    desired = (each.manifest for state in states for each in state.objects.values())
    objects: Iterable[object] = (*plan.observed.live.values(), *desired)
    secrets = [each for each in objects if isinstance(each, dict) and is_secret(each)]
    seen.remember(secrets)
    return [*secrets, *plan.secrets]


def result_of(
    project: Project,
    plan: ProjectPlan,
    level: Level,
    changes: Mapping[str, Mapping[ObjectRef, Sequence[Change]]],
) -> Result:
    """`changes` is by app. A desired object that is not among them is unchanged."""
    apps = plan.resolved.apps
    standing = {name: app.setback for name, app in apps.items() if app.setback} | dict(plan.resolved.standing)
    result = Result(
        project.with_apps(apps),
        level,
        plan,
        standing=standing,
        applied={*plan.parts, *plan.resting},
        secrets=secrets_of(plan),
        suspensions=plan.suspensions,
    )
    result.warnings += plan.warnings
    for name, app in apps.items():
        if name in result.applied and (app.contents.warnings or app.contents.sealed):
            result.warnings += of_app(name, app.warnings)
        if app.rollback:
            hint = f"a commit to it ends that, and so does `reconciler rollback --app {app.label} --cancel`"
            result.warnings.append(Problem(f"{app.label} is {app.rollback}", hint=hint, app=name))
        if (halted := standing.get(name)) and halted.halt is not Halt.LEFT_OUT:
            result.errors += dict.fromkeys((*halted.problems, *(app.setback.problems if app.setback else ())))
            result.warnings += of_app(name, _remarks(app, halted, plan.suspensions, project.settings.suspend))
    for name in sorted(standing.keys() - apps.keys()):
        if standing[name].halt is Halt.SUSPENDED:
            message = f"{name} is no longer in git, and stays while it is {standing[name].why}"
            result.warnings.append(
                Problem(message, hint=f"`reconciler resume --app {name}` ends that", app=name)
            )
        elif standing[name].halt is Halt.GATED:
            message = f"{name} is no longer in git, and stays for now: {standing[name].why}"
            result.warnings.append(Problem(message, hint=_PASS_GATES, app=name))
    for name, own in changes.items():
        part = plan.parts.get(name) or plan.refused[name]
        resolution = part.desired.resolution
        result.notes += resolution.notes
        result.drift_left += (_shown(each, part, plan) for each in part.drift_left)
        result.releases += map(str, resolution.releases)
        result.warnings += of_app(name, part.warnings)
        result.errors += of_app(name, resolution.errors)
        before = part.desired.hooks.get(BEFORE, ())
        unnamed = applied_as(part)
        settled = {ref for refs in unnamed.values() for ref in refs if is_untouched(part, ref)}
        for ref in dict.fromkeys(
            (*before, *(ref for level in part.desired.order.levels for ref in level), *own)
        ):
            if ref in unnamed:
                continue
            shown = (_shown(change, part, plan) for change in own.get(ref, ()) if ref not in settled)
            news = [change for change in shown if change.action is not Action.UNCHANGED]
            result.unchanged[name] += not news
            for change in news:
                if part.only_warns(change):
                    result.warnings.append(change.problem())
                else:
                    result.changes.append(change)
    _add_resting(result, plan)
    return result


def _add_resting(result: Result, plan: ProjectPlan) -> None:
    resolved, resting = plan.resolved, {*plan.resting}
    result.unchanged.update({name: resolved.dormant.receipts[name].objects for name in plan.resting})
    apps = {key: each.app for key, each in resolved.kept.items()}
    if notes := [each for each in resolved.desired.resolution.notes if apps.get(each.spec) in resting]:
        rank = {name: at for at, name in enumerate(in_order(resolved.apps)[0])}
        result.notes = sorted(
            [*result.notes, *notes], key=lambda each: rank.get(apps.get(each.spec, ROOT), 0)
        )


def _shown(change: Change, part: Plan, plan: ProjectPlan) -> Change:
    """The live object may hold secret values in fields where git no longer puts any."""
    wanted, entry = (
        part.desired.objects.get(change.ref),
        plan.resolved.ownership.state.entries.get(change.ref),
    )
    if not (hidden := (*(wanted.document.hidden if wanted else ()), *(entry.hidden if entry else ()))):
        return change
    if part.desired.is_sealed:
        change = unsure(change, part.objects.get(change.ref), hidden)
    return replace(change, hidden=hidden)


def _remarks(
    app: App, halted: Standing, suspensions: Container[str], is_project_suspended: bool
) -> list[Problem]:
    if halted.halt is Halt.SUSPENDED and is_project_suspended:
        return [] if app.name else [Problem(halted.why, hint="unset `suspend`")]
    if halted.why.endswith(MANUAL):
        return [
            Problem(f"{app.label} is {halted.why}", hint=f"`reconciler sync --app {app.label}` applies it")
        ]
    if halted.halt is Halt.SUSPENDED:
        flag = f" --app {app.label}" * (app.name in suspensions)
        return [
            Problem(
                f"{app.label} is {halted.why}",
                hint="unset `suspend`" if app.spec.suspend else f"`reconciler resume{flag}` ends that",
            )
        ]
    hint = _PASS_GATES * (halted.halt is Halt.GATED)
    return [] if halted.problems else [Problem(f"{app.label} is not applied yet: {halted.why}", hint=hint)]


def preview(project: Project, plan: ProjectPlan, *, attempted: bool = False) -> Result:
    """What the plan would do. Of a sync that was `attempted` and refused, only what it would have deleted."""
    changes, is_exact = {}, True
    for name, part in {**plan.refused, **plan.parts}.items():
        foreseen = [
            step.verdict for step in part.steps(Apply) if step.verdict and (step.replaces or not attempted)
        ]
        foreseen += [
            *(() if attempted else part.decided.values()),
            *(step.change() for step in part.steps(Prune)),
            *(step.change() for step in part.steps(Amend) if not attempted),
        ]
        # Of what is desired, only a Secret that may not be read is undetermined.
        is_exact &= not any(
            each.approximate or (each.action is Action.UNDETERMINED and each.ref in part.desired.objects)
            for each in foreseen
        )
        changes[name] = {change.ref: [change] for change in foreseen}
    level = Level.APPLIED if attempted else Level.DRY_RUN if is_exact else Level.READ_ONLY
    result = result_of(project, plan, level, changes)
    result.errors += [plan.refusal] if plan.refusal else []
    return replace(
        result, refused=plan.refusal is not None, unchanged=Counter() if attempted else result.unchanged
    )
