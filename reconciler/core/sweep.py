"""An order to delete objects that are not ours once they are due, and what came of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from reconciler.core.facts import Unknown
from reconciler.core.objects import Manifest
from reconciler.core.problems import Location, Problem
from reconciler.core.selectors import EVERYTHING, Selector

Method = Literal["auto", "collection", "individual"]
Owner = TypeVar("Owner")
Owners = Mapping[str, Owner | Unknown | None]


class Verdict(Enum):
    KEPT = auto()
    UNARCHIVED = auto()
    """It would be due, but its controller has yet to archive it."""
    LEAVING = auto()
    DUE = auto()
    DUE_ALONE = auto()
    """Its name may be reused, or its ending undone, so only a delete with preconditions is safe."""


class Victim(NamedTuple):
    name: str
    uid: str
    version: str
    has_finalizers: bool


class Deletion(NamedTuple):
    """With `together`, one request for the first objects of the page that match the narrowed selectors."""

    victims: Sequence[Victim]
    together: bool = False
    labels: Selector = EVERYTHING
    except_names: Sequence[str] = ()


class Judge(Protocol[Owner]):
    """Decides which listed objects are due. The sweeper does the reading and deleting.

    `owners` is by name, read after the page was listed. None means that the owner does not exist.
    """

    field_selectors: Sequence[str]
    """The objects are listed once with each."""
    metadata_only: bool
    ranks: bool
    """Every page must go through `rank` before the first `verdict`."""
    owner_kind: tuple[str, str]
    """The apiVersion and kind of `owners_to_read`."""
    requires_owners: bool
    """Owners that cannot be read are an error, not a warning."""

    def owners_to_read(self, items: Iterable[Manifest]) -> set[str]: ...

    def summarize(self, owner: Manifest) -> Owner:
        """The part of an owner to keep in memory."""

    def rank(self, items: Iterable[Manifest], owners: Owners[Owner]) -> None: ...

    def verdict(self, item: Manifest, owners: Owners[Owner]) -> Verdict: ...

    def deletions(self, judged: Sequence[tuple[Manifest, Verdict]]) -> Iterable[Deletion]:
        """`judged` is a page from its start, in the server's order."""


@dataclass(frozen=True)
class Sweep(ABC):
    spec: str
    location: Location
    api_version: str
    kind: str
    namespaces: tuple[str, ...]
    selector: Selector
    method: Method
    most: int | None
    scheduled: bool
    """A CronJob runs it, so a sync does not."""

    @abstractmethod
    def judge(self, spared: Collection[str], now: float) -> Judge[Any]:
        """A new one for each namespace. Objects named in `spared` are never due."""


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
