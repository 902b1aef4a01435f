"""Which objects of one listed page are due, and the fewest requests that delete those and no other."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.core import wellknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import (
    Manifest,
    ObjectRef,
    dig,
    is_kept,
    is_terminating,
    labels_of,
    our_fields,
    parse_time,
)
from reconciler.core.selectors import Requirement, Selector
from reconciler.core.sweep import Deletion, Judge, Method, Owners, Sweep, Verdict, Victim
from reconciler.kinds.gcpolicy.completion import COMPLETED, WORKFLOW, Ending, awaits_archiving, ending_of
from reconciler.kinds.gcpolicy.model import Strategy

_WORKFLOW = "workflows.argoproj.io/workflow"
_COMPONENT = "workflows.argoproj.io/component"
# Names that one selector may list; a URL has its limits.
_MOST_NAMES = 100


class Workflow(NamedTuple):
    uid: str
    ending: Ending | None


Workflows = Owners[Workflow]
_BATCHABLE: Mapping[Method, Collection[Verdict]] = {
    "individual": (),
    "auto": (Verdict.DUE,),
    "collection": (Verdict.DUE, Verdict.DUE_ALONE),
}


@dataclass(frozen=True)
class PolicySweep(Sweep):
    strategy: Strategy
    after: float
    keep_last: int
    group_by: str | None

    @property
    def follows_workflows(self) -> bool:
        return self.strategy.startswith("OnWorkflow")

    def judge(self, spared: Collection[str], now: float) -> "PolicyJudge":
        return PolicyJudge(self, spared, now)


def _field_selectors(sweep: PolicySweep) -> list[str]:
    """They keep running pods out of a page, and so out of a collection's deletion."""
    if (sweep.api_version, sweep.kind) != ("v1", "Pod") or sweep.strategy == "OnAge":
        return [""]
    phases = ["Succeeded"] if sweep.strategy == "OnSuccess" else ["Succeeded", "Failed"]
    return [f"status.phase={phase}" for phase in phases]


def _workflow_of(item: Manifest) -> tuple[str, str | None] | None:
    if item["kind"] != "Pod":
        return None
    for owner in dig(item, "metadata", "ownerReferences", default=[]):
        if owner["kind"] == "Workflow" and owner["apiVersion"].startswith("argoproj.io/"):
            return owner["name"], owner["uid"]
    return (name, None) if (name := labels_of(item).get(_WORKFLOW)) else None


class PolicyJudge(Judge[Workflow]):
    owner_kind = ("argoproj.io/v1alpha1", "Workflow")

    def __init__(self, sweep: PolicySweep, spared: Collection[str], now: float) -> None:
        self._sweep, self._spared, self._now = sweep, spared, now
        self._newest: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
        self.field_selectors = _field_selectors(sweep)
        self.metadata_only = sweep.strategy == "OnAge" and sweep.kind not in ("Pod", "Workflow")
        self.ranks, self.requires_owners = bool(sweep.keep_last), sweep.follows_workflows

    def owners_to_read(self, items: Iterable[Manifest]) -> set[str]:
        unsure = (item for item in items if self.requires_owners or labels_of(item).get(COMPLETED) != "true")
        return {owner[0] for item in unsure if (owner := _workflow_of(item))}

    def summarize(self, owner: Manifest) -> Workflow:
        return Workflow(owner["metadata"]["uid"], ending_of(owner))

    def rank(self, items: Iterable[Manifest], workflows: Workflows) -> None:
        for item in items:
            if not is_terminating(item) and (since := self._eligible_since(item, workflows)) is not None:
                newest = self._newest[self._group(item)]
                push = heapq.heappush if len(newest) < self._sweep.keep_last else heapq.heappushpop
                push(newest, _recency(item, since))

    def verdict(self, item: Manifest, workflows: Workflows) -> Verdict:
        if is_terminating(item):
            return Verdict.LEAVING
        sweep, since = self._sweep, self._eligible_since(item, workflows)
        if since is None or (sweep.after and self._now < since + sweep.after):
            return Verdict.KEPT
        if sweep.keep_last:
            newest = self._newest.get(self._group(item), [])
            if len(newest) < sweep.keep_last or _recency(item, since) >= newest[0]:
                return Verdict.KEPT
        if awaits_archiving(item):
            return Verdict.UNARCHIVED
        return Verdict.DUE_ALONE if _may_come_back(item, workflows) else Verdict.DUE

    def deletions(self, judged: Sequence[tuple[Manifest, Verdict]]) -> Iterator[Deletion]:
        batchable = _BATCHABLE[self._sweep.method]
        others = [item for item, verdict in judged if verdict not in batchable]
        together: list[Deletion] = []
        if len(others) <= (_MOST_NAMES if self._sweep.method == "collection" else 0):
            victims = [_victim(item) for item, verdict in judged if verdict in batchable]
            together = [Deletion(victims, True, except_names=[item["metadata"]["name"] for item in others])]
        elif self._sweep.follows_workflows:
            together = list(_by_workflow(judged, {labels_of(item).get(_WORKFLOW, "") for item in others}))
        together = [each for each in together if len(each.victims) > 1]
        yield from together
        covered = {victim.name for each in together for victim in each.victims}
        for item, verdict in judged:
            if verdict in (Verdict.DUE, Verdict.DUE_ALONE) and item["metadata"]["name"] not in covered:
                yield Deletion([_victim(item)])

    def _group(self, item: Manifest) -> str:
        return labels_of(item).get(self._sweep.group_by or "", "")

    def _eligible_since(self, item: Manifest, workflows: Workflows) -> float | None:
        """When its `after` began, if the strategy lets it go at all."""
        strategy, labels = self._sweep.strategy, labels_of(item)
        if _is_untouchable(item) or item["metadata"]["name"] in self._spared:
            return None
        is_argos, flow = _workflow_of(item) is not None, _workflow_behind(item, workflows)
        over = flow is None or (isinstance(flow, Workflow) and bool(flow.ending) and _COMPONENT not in labels)
        # Argo fails a step whose pod goes before it has recorded the result.
        if is_argos and not over and (self._sweep.follows_workflows or labels.get(COMPLETED) != "true"):
            return None
        if strategy == "OnAge":
            return parse_time(item["metadata"]["creationTimestamp"])
        ending = ending_of(item)
        if ending is None or (self._sweep.follows_workflows and not is_argos):
            return None
        if not self._sweep.follows_workflows:
            return ending.at if ending.succeeded or strategy == "OnCompletion" else None
        if not isinstance(flow, Workflow) or not flow.ending:
            return None if strategy == "OnWorkflowSuccess" else ending.at
        wanted = strategy == "OnWorkflowCompletion" or (
            strategy == "OnWorkflowSuccess" and flow.ending.succeeded
        )
        return flow.ending.at if wanted else None


def _recency(item: Manifest, since: float) -> tuple[float, float, str]:
    return since, parse_time(item["metadata"]["creationTimestamp"]), item["metadata"]["name"]


def _is_untouchable(item: Manifest) -> bool:
    """Our field manager marks an inventory's object even after someone has taken its label off."""
    labels = labels_of(item)
    return (
        wellknown.PART_OF in labels or wellknown.STATE_OF in labels or is_kept(item) or bool(our_fields(item))
    )


def _workflow_behind(item: Manifest, workflows: Workflows) -> Workflow | Unknown | None:
    name, uid = _workflow_of(item) or ("", None)
    found = workflows.get(name, Unknown("not read"))
    return None if isinstance(found, Workflow) and uid not in (None, found.uid) else found


def _may_come_back(item: Manifest, workflows: Workflows) -> bool:
    if any(owner["kind"] == "StatefulSet" for owner in dig(item, "metadata", "ownerReferences", default=[])):
        return True
    if dig(item, "status", "phase") == "Succeeded":
        return False
    if _workflow_of(item):
        return _workflow_behind(item, workflows) is not None
    return ObjectRef.of(item).group_kind == WORKFLOW


def _by_workflow(judged: Sequence[tuple[Manifest, Verdict]], mixed: set[str]) -> Iterator[Deletion]:
    pods = defaultdict(list)
    for item, _ in judged:
        pods[labels_of(item).get(_WORKFLOW, "")].append(_victim(item))
    names = sorted(pods.keys() - mixed - {""})
    for start in range(0, len(names), _MOST_NAMES):
        chunk = tuple(names[start : start + _MOST_NAMES])
        narrowed = Selector((Requirement(_WORKFLOW, "In", chunk),))
        yield Deletion([victim for name in chunk for victim in pods[name]], True, narrowed)


def _victim(item: Manifest) -> Victim:
    metadata = item["metadata"]
    return Victim(
        metadata["name"], metadata["uid"], metadata["resourceVersion"], bool(metadata.get("finalizers"))
    )
