"""GlobalService: one copy on every matching node, present and future."""

from collections.abc import Iterable, Sequence

from reconciler.core.facts import Facts, Query
from reconciler.core.scheduling import NODES
from reconciler.core.selectors import Selector
from reconciler.kinds.base import Kind, Observed, Remembered, Resolution, Spec, View
from reconciler.kinds.globalservice.model import LABEL, GlobalService
from reconciler.kinds.globalservice.resolve import resolve_service
from reconciler.kinds.globalservice.status import describe_service


class GlobalServices(Kind):
    models = {"GlobalService": GlobalService}

    def needs(self, specs: Sequence[Spec[GlobalService]]) -> Iterable[Query]:
        return [NODES]

    def resolve(
        self, specs: Sequence[Spec[GlobalService]], facts: Facts, remembered: Remembered, now: float
    ) -> Resolution:
        resolution = Resolution()
        for spec in specs:
            resolve_service(spec, facts[NODES], remembered.parts_of(spec), resolution)
        return resolution

    def needs_to_describe(self, specs: Sequence[Spec[GlobalService]]) -> Iterable[Query]:
        return map(_pods_beside, specs)

    def describe(self, spec: Spec[GlobalService], observed: Observed) -> View:
        return describe_service(spec, observed, observed.facts[_pods_beside(spec)])


def _pods_beside(spec: Spec[GlobalService]) -> Query:
    return Query("v1", "Pod", spec.namespace, Selector.parse(LABEL))
