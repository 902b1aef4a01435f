"""The verdict on a live object. The rules that reach one are in `reconciler.health`."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple

from reconciler.core.facts import Fact, Query
from reconciler.core.objects import Manifest


class Status(StrEnum):
    """From best to worst."""

    READY = "Ready"
    PROGRESSING = "Progressing"
    UNKNOWN = "Unknown"
    MISSING = "Missing"
    FAILED = "Failed"


class Health(NamedTuple):
    status: Status
    message: str = ""

    def because(self, reason: str) -> "Health":
        return Health(self.status, "; ".join(filter(None, (self.message, reason))))

    @property
    def unquoted(self) -> str:
        """For a log, which cannot mask a Secret's value in what a kubelet or a probe has said."""
        return self.message.partition(': "')[0]


Look = Callable[[Query], Fact]
"""How a rule asks for a further fact. The rule may be run again, so it must have no effects."""


class Rule(NamedTuple):
    verdict: Callable[[Manifest, Look], Health]
    reason: Callable[[Manifest, Look], str] = lambda live, look: ""
    """Why the object is not ready, where that takes further requests."""


READY = Health(Status.READY)
UNSEEN = Health(Status.PROGRESSING, "its controller has not seen the change yet")
_RANK = list(Status)


def worst(healths: Iterable[Health]) -> Health:
    return max(healths, key=lambda health: (_RANK.index(health.status), bool(health.message)), default=READY)


def ready_if(ready: bool, message: str) -> Health:
    return Health(Status.READY if ready else Status.PROGRESSING, message)


def quoting(words: str, said: str | None) -> str:
    """`said` stays whole, since a Secret's value that was cut could not be masked."""
    return f'{words}: "{said}"' if said else words
