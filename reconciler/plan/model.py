"""The Plan: all that a sync does, in order and with its reasons. The executor is given nothing else."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from reconciler.core.facts import Unknown
from reconciler.core.intent import Amendment
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.problems import Problem
from reconciler.core.state import State
from reconciler.plan.change import Action, Change
from reconciler.plan.comparison import Comparison
from reconciler.plan.diff import approximate_diff
from reconciler.plan.inputs import DesiredState, Observation, Policy
from reconciler.plan.prune import Prune, PruneAction

NOT_REPLACED = "not replaced: "


@dataclass(frozen=True, slots=True)
class Apply:
    object: Comparison
    urgent: bool = False
    """A drift repair or a live claim's worker, which no rollout holds back."""
    yields: bool = False
    verdict: Change | None = None
    """That of its dry run, if it had one."""
    blocked_by: tuple[ObjectRef, ...] = ()
    """Dropped objects that are in its way, and so are deleted first."""

    @property
    def ref(self) -> ObjectRef:
        return self.object.ref

    @property
    def replaces(self) -> bool:
        """What the guards count, so not a hook's earlier run."""
        return (
            self.verdict is not None
            and self.verdict.action is Action.REPLACE
            and not self.object.desired.hook
        )

    @property
    def is_refused(self) -> bool:
        """Any other failed dry run is tried for real, as the steps before it may have mended its cause."""
        is_final = (
            self.blocked_by
            or self.object.needs_replacing
            or (self.verdict and self.verdict.reason.startswith(NOT_REPLACED))
        )
        return self.verdict is not None and self.verdict.action is Action.FAILED and bool(is_final)


@dataclass(frozen=True)
class Wait:
    """Until the object is healthy; a hook, until it has run."""

    ref: ObjectRef


@dataclass(frozen=True)
class Await:
    """Until another app has applied that object; or, where `ref` is the App, is applied and healthy."""

    ref: ObjectRef
    app: str


@dataclass(frozen=True)
class Gate:
    """If that object has failed, no further change from git is applied."""

    ref: ObjectRef


@dataclass(frozen=True)
class Finish:
    """Stores that a hook has run. Only then may its Job go, since until then the Job is the record."""

    ref: ObjectRef
    mark: str
    deletes: bool = False
    ttl: int | None = None


@dataclass(frozen=True)
class Stamp:
    """Notes on a Secret which values git has for it, so that a rotation can be told from a hand edit."""

    ref: ObjectRef
    patch: Manifest


@dataclass(frozen=True)
class Amend:
    """Patches someone else's object, which no inventory has. No rollout holds it back."""

    amendment: Amendment

    @property
    def ref(self) -> ObjectRef:
        return self.amendment.ref

    def change(self) -> Change:
        each = self.amendment
        changes = approximate_diff(each.live, each.patch | {"metadata": {}}, {})
        return Change(
            Action.UPDATE,
            self.ref,
            each.resource.api_version,
            "",
            each.reason,
            changes,
            each.spec,
            app=each.app,
        )


Step = Apply | Wait | Await | Gate | Finish | Prune | Stamp | Amend
Batch = tuple[Step, ...]
"""Steps of one type, which go side by side."""
AnyStep = TypeVar("AnyStep", Apply, Wait, Prune, Amend)


@dataclass(frozen=True)
class Plan:
    """Of one app."""

    desired: DesiredState
    observed: Observation
    policy: Policy
    objects: Mapping[ObjectRef, Comparison]
    """The desired objects that can be written."""
    batches: tuple[Batch, ...]
    state: State
    """To be stored before the first step."""
    decided: Mapping[ObjectRef, Change] = field(default_factory=dict)
    """What takes no step and is not simply unchanged: unreadable, held or someone else's."""
    drift_left: tuple[Change, ...] = ()
    doomed: tuple[ObjectRef, ...] = ()
    """The deletions that count against `prune.limit`, with those that cannot be read just now."""
    terminating: tuple[ObjectRef, ...] = ()
    warnings: tuple[Problem, ...] = ()
    unpruned: int = 0
    """How many steps the policy leaves out by not pruning."""
    refusal: Problem | None = None
    """Set by a guard. Then nothing is carried out."""
    pinned: bool = False
    """It was reviewed, so a step fails where its object is no longer as it was observed."""
    on_failure: tuple[Batch, ...] = ()
    """Taken after `batches`, if any step has failed."""

    def steps(self, kind: type[AnyStep]) -> Iterator[AnyStep]:
        return (step for batch in self.batches for step in batch if isinstance(step, kind))

    def with_applies(self, change: Callable[[Apply], Apply]) -> "Plan":
        batches = (
            tuple(change(step) if isinstance(step, Apply) else step for step in batch)
            for batch in self.batches
        )
        return replace(self, batches=tuple(batches))

    def without(self, is_unwanted: Callable[[Step], bool]) -> "Plan":
        batches = (tuple(step for step in batch if not is_unwanted(step)) for batch in self.batches)
        return replace(self, batches=tuple(filter(None, batches)))

    @property
    def follows_git(self) -> bool:
        """Whether it does more than repair drift and serve live claims and schedules."""
        unawaited = {*self.desired.resolution.unawaited}
        return any((step.entry.owner, step.entry.part) not in unawaited for step in self.steps(Prune)) or any(
            not (step.urgent or step.object.is_settled) for step in self.steps(Apply)
        )

    @property
    def deletes(self) -> bool:
        return self.desired.resolution.gives_back or any(
            step.action is PruneAction.DELETE for step in self.steps(Prune)
        )

    def only_warns(self, change: Change) -> bool:
        """Whoever can label an object must not be able to fail the sync, and with it stop all pruning."""
        wanted = self.desired.objects.get(change.ref)
        is_claimed = wanted is not None and wanted.part in self.desired.yielding
        if change.action is not Action.FAILED or not is_claimed:
            return False
        live = self.observed.live[change.ref]
        return live is None or (isinstance(live, Unknown) and live.not_served)
