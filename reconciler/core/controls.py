"""What people have ordered without a commit: suspensions and rollbacks. A stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reconciler.core.objects import format_time

EVERY_APP = "*"


@dataclass(frozen=True)
class Suspension:
    by: str
    reason: str
    since: float
    until: float | None = None

    def __str__(self) -> str:
        until = f" until {format_time(self.until)}" if self.until else ""
        return f"suspended by {self.by}{until}" + f": {self.reason}" * bool(self.reason)


@dataclass(frozen=True)
class Rollback:
    commit: str
    source_commit: str
    over: tuple[str, ...]
    """Digests of the versions that it sets aside. Any other version in git ends it."""
    by: str
    reason: str
    since: float

    def __str__(self) -> str:
        return (
            f"rolled back to {(self.source_commit or self.commit)[:7]} by {self.by}"
            + f": {self.reason}" * bool(self.reason)
        )


@dataclass(frozen=True)
class Controls:
    suspensions: Mapping[str, Suspension] = field(default_factory=dict)
    rollbacks: Mapping[str, Rollback] = field(default_factory=dict)

    def in_force(self, now: float) -> dict[str, Suspension]:
        return {app: each for app, each in self.suspensions.items() if each.until is None or now < each.until}
