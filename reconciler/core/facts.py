"""Questions to the cluster, and answers that keep "could not tell" apart from "none"."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.core.objects import Manifest
from reconciler.core.selectors import EVERYTHING, Selector


class Query(NamedTuple):
    api_version: str
    kind: str
    namespace: str = ""
    selector: Selector = EVERYTHING
    name: str = ""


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

Fact = list[Manifest] | Unknown
Facts = Mapping[Query, Fact]
