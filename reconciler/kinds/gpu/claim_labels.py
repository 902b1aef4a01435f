"""The pool label on a composition's ResourceClaims, which outlives a rename of the pool.

It is part of the ResourceClaimTemplate, and a new template restarts the pods. So a composition keeps the
label that it has until something else in its template changes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from reconciler.core.facts import Facts, Unknown
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, dig, labels_of
from reconciler.health.pods import known
from reconciler.kinds.base import Remembered, Spec
from reconciler.kinds.gpu import dra
from reconciler.kinds.gpu.model import GPUComposition, GPUPool
from reconciler.kinds.gpu.renames import Renames
from reconciler.kinds.gpu.renderings import template_part
from reconciler.kinds.gpu.usage import POOL, grants_on, pool_label


class ClaimLabels:
    def __init__(
        self,
        members: Iterable[tuple[Spec[GPUComposition], Spec[GPUPool]]],
        renames: Renames,
        facts: Facts,
        remembered: Remembered,
    ) -> None:
        """`members` are those of dra pools."""
        self._renames, self._remembered = renames, remembered
        claims, workloads = facts.get(dra.CLAIMS, []), facts.get(dra.WORKLOADS, [])
        live = {dra.labelled(claim) for claim in known(claims) if POOL in labels_of(claim)}
        self._running: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        for workload in known(workloads):
            for key, _ in grants_on(workload):
                live.add((labels_of(workload)[POOL], key))
                self._running[renames.pool_of(workload), key].update(_templates_of(workload))
        seen = defaultdict(list)
        for label, key in (*renames.claims, *sorted(live)):
            seen[key].append(label)
        former = [
            derived_name(owner.removeprefix("GPUPool/"))
            for owner in sorted(remembered.parts)
            if owner.startswith("GPUPool/")
        ]
        is_partial = isinstance(claims, Unknown) or isinstance(workloads, Unknown)
        self._pools = {
            at: renames.pool_of_claim(*at) for at in (*live, *(renames.claims if is_partial else ()))
        }
        self.by_composition: dict[str, str] = {}
        for member, pool in members:
            label = self._choose(member, pool, [*seen[member.path], pool_label(pool), *former])
            self.by_composition[member.path] = label
            self._pools[label, member.path] = pool_label(pool)

    def pool_of(self, live: Manifest) -> str | None:
        """Today's label of the pool that a claim or a carrier draws on."""
        is_claim = live["kind"] == dra.CLAIMS.kind
        return self._pools.get(dra.labelled(live)) if is_claim else self._renames.pool_of(live)

    def to_remember(self, pool: Spec[GPUPool]) -> Mapping[str, list[list[str]]]:
        """The former labels that the pool's claims still carry, each with its composition."""
        own = pool_label(pool)
        pairs = sorted(
            [label, key] for (label, key), successor in self._pools.items() if successor == own != label
        )
        return {"claims": pairs} if pairs else {}

    def _choose(self, member: Spec[GPUComposition], pool: Spec[GPUPool], labels: Sequence[str]) -> str:
        """The label that gives a template which is in use already."""
        own, renames = pool_label(pool), self._renames
        names = {label: dra.template_inputs(member, pool, label)["name"] for label in dict.fromkeys(labels)}
        running = (label for label, name in names.items() if name in self._running[own, member.path])
        recorded = (
            label
            for label, name in names.items()
            if template_part(name) in self._remembered.parts_of(member)
            # A composition that moves to another pool leaves its claims behind.
            and (
                (successor := renames.pool_of_claim(label, member.path)) == own
                or not renames.is_known(successor)
            )
        )
        return next(running, None) or next(recorded, own)


def _templates_of(workload: Manifest) -> Iterator[str]:
    for claim in dig(workload, "spec", "template", "spec", "resourceClaims", default=[]):
        yield claim.get("resourceClaimTemplateName", "")
