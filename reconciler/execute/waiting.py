"""One look at the objects that a plan waits for. Nothing here sleeps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from reconciler.cluster.reader import Reader
from reconciler.core.facts import Found, Unknown
from reconciler.core.health import READY, Health, Status
from reconciler.core.objects import Manifest, ObjectRef, Resource, dig
from reconciler.health.assessor import Assessor
from reconciler.plan.comparison import Comparison
from reconciler.plan.reasons import TEMPLATE, rolled_back


def read_again(
    reader: Reader, applysets: tuple[str, ...], objects: Iterable[tuple[Resource, ObjectRef]]
) -> dict[ObjectRef, Found]:
    wanted: dict[Resource, list[ObjectRef]] = defaultdict(list)
    for resource, ref in objects:
        wanted[resource].append(ref)
    return reader.members(applysets, wanted).objects if wanted else {}


def assess(
    assessor: Assessor, applied: Iterable[Comparison], live: Mapping[ObjectRef, Found], *, explain: bool
) -> dict[ObjectRef, Health]:
    """`applied` has each object as its apply answered, and `live` as it is now."""
    healths = {each.ref: _overriding(each, live[each.ref]) for each in applied}
    objects = (
        found for ref, health in healths.items() if not health and isinstance(found := live[ref], dict)
    )
    assessed = assessor.assess(objects, explain=explain)
    return {ref: health or assessed[ref] for ref, health in healths.items()}


def _of_hook(live: Manifest) -> Health | None:
    """A pod that is ready, or a Job that is suspended, has yet to run."""
    is_running = dig(live, "status", "phase") == "Running" or dig(live, "spec", "suspend")
    return Health(Status.PROGRESSING, "the hook has not ended") if is_running else None


def _overriding(applied: Comparison, found: Found) -> Health | None:
    """The verdict where what is in the cluster is not what was applied."""
    if isinstance(found, Unknown):
        return Health(Status.UNKNOWN, found.why)
    if found is None:
        return READY if applied.may_vanish else Health(Status.FAILED, "it was deleted")
    if applied.desired.hook:
        return _of_hook(found)
    if dig(found, *TEMPLATE) != dig(applied.live, *TEMPLATE) and (
        why := rolled_back(replace(applied, live=found))
    ):
        return Health(Status.FAILED, why)
    return None
