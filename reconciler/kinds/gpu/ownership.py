"""Which pool a composition belongs to, and which project a pool does."""

from collections.abc import Iterable, Iterator, Sequence

from reconciler.core import wellknown
from reconciler.core.facts import Query
from reconciler.core.objects import Manifest, dig, labels_of, version_number
from reconciler.core.problems import Problem, did_you_mean
from reconciler.core.selectors import Selector
from reconciler.core.text import some
from reconciler.kinds.base import Context, Rendering, Spec
from reconciler.kinds.gpu.model import GPUComposition, GPUPool
from reconciler.kinds.gpu.usage import pool_label

_OWNS = "gpu.reconciler.dev/owns"
OWNER_RECORDS = Query("v1", "ConfigMap", selector=Selector.parse(_OWNS))


def pools_for(composition: Spec[GPUComposition], pools: Iterable[Spec[GPUPool]]) -> list[Spec[GPUPool]]:
    wanted = composition.body
    return [pool for pool in pools if pool.body.model == wanted.model and wanted.pool in (None, pool.name)]


def mistakes(
    pools: Sequence[Spec[GPUPool]], compositions: Iterable[Spec[GPUComposition]]
) -> Iterator[Problem]:
    reading: dict[object, Spec[GPUPool]] = {}
    for pool in pools:
        source = (pool.body.backend, pool.body.product_name, pool.body.node_selector)
        if pool.body.capacity is None and (first := reading.setdefault(source, pool)) is not pool:
            yield pool.problem(
                (), f"counts the same devices as {first.key}", "give each its own nodeSelector"
            )
    for each in compositions:
        offering = pools_for(each, pools)
        if not offering and each.body.pool not in (None, *(pool.name for pool in pools)):
            yield each.problem(
                ("pool",),
                "there is no such GPUPool",
                did_you_mean(each.body.pool or "", (p.name for p in pools)),
            )
        elif not offering:
            hint = did_you_mean(
                each.body.model, (pool.body.model for pool in pools), "commit a GPUPool for it"
            )
            named = f" named {each.body.pool}" if each.body.pool else ""
            yield each.problem(("model",), f"no GPUPool{named} offers {each.body.model}", hint)
        elif len(offering) > 1:
            yield each.problem(
                ("model",), f"{some(p.name for p in offering)} all offer it", "name one with `pool`"
            )
        elif offering[0].body.backend == "dra" and not each.body.workload:
            yield each.problem(("workload",), "is required on a dra pool, where only pods hold devices")


def owner_record(pool: Spec[GPUPool], context: Context) -> Rendering:
    """Tells other projects that the pool is taken."""
    inputs = {
        "name": f"reconciler-gpupool.{pool_label(pool)}",
        "namespace": context.identity.state_namespace,
        "labels": {_OWNS: pool_label(pool)},
        "project": str(context.identity),
    }
    return Rendering(pool, inputs)


def other_owner(pool: Spec[GPUPool], owner_records: Iterable[Manifest], context: Context) -> str | None:
    """The other project whose owner record is the oldest, if that is not ours."""
    claims = [each for each in owner_records if labels_of(each)[_OWNS] == pool_label(pool)]
    first = min(
        claims,
        key=lambda each: (each["metadata"]["creationTimestamp"], version_number(each)),
        default=None,
    )
    # A record without the label was released, and is anyone's to adopt.
    if first is None or labels_of(first).get(wellknown.PART_OF) in (None, *context.applysets):
        return None
    return f"{dig(first, 'data', 'project')} (state in {first['metadata']['namespace']})"
