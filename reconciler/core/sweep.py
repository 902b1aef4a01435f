"""An order to delete objects that are not ours once they are due, and what came of it."""

from dataclasses import dataclass, field
from typing import Literal

from reconciler.core.problems import Location, Problem
from reconciler.core.selectors import Selector

Strategy = Literal[
    "OnCompletion", "OnSuccess", "OnWorkflowCompletion", "OnWorkflowSuccess", "OnWorkflowDeletion", "OnAge"
]
Method = Literal["auto", "collection", "individual"]


@dataclass(frozen=True)
class Sweep:
    spec: str
    location: Location
    api_version: str
    kind: str
    namespaces: tuple[str, ...]
    selector: Selector
    strategy: Strategy
    after: float
    keep_last: int
    group_by: str | None
    method: Method
    most: int | None
    scheduled: bool
    """A CronJob runs it, so a sync does not."""

    @property
    def follows_workflows(self) -> bool:
        return self.strategy.startswith("OnWorkflow")


@dataclass
class Tally:
    sweep: Sweep
    dry_run: bool
    due: int = 0
    deleted: int = 0
    held: int = 0
    """Asked to go, now or earlier, and kept by finalizers."""
    kept: int = 0
    collection_requests: int = 0
    single_requests: int = 0
    limited: bool = False
    """It stopped at `most`."""
    warnings: dict[Problem, None] = field(default_factory=dict)
    errors: dict[Problem, None] = field(default_factory=dict)

    def problem(self, message: str, hint: str = "") -> Problem:
        return Problem(f"{self.sweep.spec}: {message}", self.sweep.location, hint)
