"""What the planner is given, beside the inventory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from reconciler.core import defaults
from reconciler.core.facts import Facts, Found, Unknown
from reconciler.core.intent import Part
from reconciler.core.objects import ObjectRef, Resource
from reconciler.core.problems import Problem
from reconciler.core.receipts import ScaleTarget
from reconciler.core.state import Revision
from reconciler.kinds.base import Resolution
from reconciler.plan.change import describe_revision
from reconciler.plan.desired import Desired
from reconciler.plan.order import Order
from reconciler.spec.settings import Settings


@dataclass(frozen=True)
class DesiredState:
    objects: Mapping[ObjectRef, Desired]
    order: Order
    resolution: Resolution = field(default_factory=Resolution)
    """That of all kinds together; `remember` is by kind."""
    causes: Mapping[Part, str] = field(default_factory=dict)
    yielding: frozenset[Part] = frozenset()
    """Parts that only live claims ask for. They adopt nothing, and their failure is only a warning."""
    revision: Revision | None = None
    is_empty: bool = False
    """The source has no documents, which is more often an accident than a wish."""
    others: Mapping[ObjectRef, str] = field(default_factory=dict)
    """What the project has beside `objects`, each with its app. It may also hold those."""
    released: Collection[ObjectRef] = ()
    """What any app has dropped with a mark to keep it."""
    hooks: Mapping[str, Sequence[ObjectRef]] = field(default_factory=dict)
    """By phase, those that are due. They are among `objects`, and in no level of `order`."""
    hook_run: str = ""
    """Names the change for which they run."""
    is_rollback: bool = False
    is_sealed: bool = False
    """It has stand-ins for secret values, and so can only be shown."""
    is_partial: bool = False
    """For lack of those values, it may lack objects."""

    @property
    def origin(self) -> str:
        """How a reason names the revision."""
        return "the rollback to " * self.is_rollback + describe_revision(self.revision)


@dataclass(frozen=True)
class Observation:
    live: Mapping[ObjectRef, Found]
    """Every desired and recorded object, and what `restart-on` names."""
    resources: Mapping[ObjectRef, Resource]
    """Where each is written."""
    autoscaled: Collection[ScaleTarget | None] = ()
    uncounted: Mapping[ObjectRef, Unknown] = field(default_factory=dict)
    """Dropped objects of which it cannot be told whether they are in use."""
    facts: Facts = field(default_factory=dict)
    now: float = 0.0
    warnings: Sequence[Problem] = ()


@dataclass(frozen=True)
class Policy:
    settings: Settings = field(default_factory=lambda: Settings.model_validate({}))
    applysets: tuple[str, ...] = ()
    """Ours, then that of a project that we are taking over."""
    prune: bool = True
    replace: bool = True
    is_first_of_two: bool = False
    """A later Plan of the same sync releases and prunes."""
    allow_mass_delete: bool = False
    wait: bool = False
    batch_size: int = defaults.BATCH_SIZE
    destroy: Literal["delete", "orphan"] | None = None
    drift_to_leave: Mapping[ObjectRef, str] = field(default_factory=dict)
    """Objects whose drift is not repaired for now, each with the reason."""
    rolling: Collection[ObjectRef] = ()
    """What an earlier pass of this revision was still waiting for."""
    only: frozenset[str] | None = None
    """The apps to apply. None: all."""
    is_deep: bool = False
    """No app is dormant."""
    regenerate: bool = False
    """A generated value that is lost gets a new one."""
    ignore_gates: bool = False
    awaited: Collection[ObjectRef] = ()
    """Waited for even without `wait`."""
    keeps_dropped: bool = False
    """The app asks that what git drops stays, and stays recorded."""
    timeout: float | None = None
    """An app's own, for each wait."""

    @property
    def may_release(self) -> bool:
        return self.prune and not self.is_first_of_two
