"""Questions to the cluster, and answers that keep "could not tell" apart from "none"."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.core.objects import CRD, Manifest, group_of
from reconciler.core.selectors import EVERYTHING, Selector

View = Callable[[Manifest], object]
"""The part of an object that a decision reads; None where it is of no concern.

`run` acts when that changes.
"""


def contents(live: Manifest) -> object:
    metadata = live["metadata"]
    stated = {key: value for key, value in live.items() if key not in ("metadata", "status")}
    return stated, *(metadata.get(key) for key in ("uid", "labels", "deletionTimestamp"))


class Query(NamedTuple):
    api_version: str
    kind: str
    namespace: str = ""
    selector: Selector = EVERYTHING
    name: str = ""
    view: View = contents
    unless_recorded: str = ""
    """The key of a spec. Once the inventory has any of its objects, this is not read."""

    @property
    def is_about_the_cluster(self) -> bool:
        """Nodes, or the definition of one kind. Any app's specs may depend on those."""
        group_kind = group_of(self.api_version), self.kind
        return group_kind == ("", "Node") or (group_kind == CRD and bool(self.name))


@dataclass(frozen=True)
class Unknown:
    """A fact that could not be read. Whatever hangs on it is held."""

    why: str
    offline: bool = False
    not_served: bool = False
    forbidden: bool = False
    passing: bool = False
    """It is being written, and will be whole in a moment."""


OFFLINE = Unknown("there is no cluster to ask", offline=True)

Found = Manifest | Unknown | None
"""None is a certain absence."""
Fact = list[Manifest] | Unknown
Facts = Mapping[Query, Fact]
