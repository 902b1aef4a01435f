"""A kind's own part in `run`: what it keeps beside the passes, and its routes and metrics."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from prometheus_client.core import Metric

from reconciler.cluster.client import Client
from reconciler.core.state import Identity
from reconciler.kinds.base import Spec

Route = Callable[[bytes], tuple[int, Any]]
"""From the body of a POST to a status and a JSON answer. It must not block."""


class Assignment(NamedTuple):
    client: Client
    identity: Identity
    specs: Sequence[Spec[Any]] | None
    """None while no revision is enforced."""
    writer: Client | None
    """None unless this replica leads."""


class Runtime:
    def follow(self, assignment: Assignment) -> None:
        """Called after every turn of the controller, so it must cost nothing where nothing has changed."""

    def stop(self, *, flush: bool) -> None:
        """A later `follow` starts again from what is stored."""

    def routes(self) -> Mapping[str, Route]:
        return {}

    def metrics(self, rows: Sequence[Mapping[str, Any]]) -> Iterable[Metric]:
        """`rows` are those of `status`, as JSON."""
        return ()

    def status(self) -> Mapping[str, Any]:
        """Further fields of /api/status."""
        return {}
