"""Which apps a sync has left settled, and what their receipts say."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Self

from reconciler.apps.app import App
from reconciler.apps.dormancy import digest_of, mentioned_by, names_of, printed, renderings_by_app
from reconciler.apps.intact import is_marked
from reconciler.apps.planning import ProjectPlan, Resolved
from reconciler.apps.takeover import helm, rules
from reconciler.core import wellknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import SECRET, Manifest, ObjectRef, annotations_of, dig, stamp_of
from reconciler.core.receipts import Receipt, SpecStub
from reconciler.core.state import AppRecord, Shard, State
from reconciler.kinds.base import Rendering
from reconciler.plan.comparison import Comparison
from reconciler.plan.desired import Desired
from reconciler.plan.ignore import REPLICAS, Pointer, rules_for, scaled_by
from reconciler.plan.model import Plan
from reconciler.plan.order import Stage, stage_of
from reconciler.spec.hooks import wave_of


class Left(NamedTuple):
    """What a receipt needs to know of an object, once the sync is done with it."""

    desired: Desired
    is_settled: bool
    stamp: str
    needs_stamp: bool
    """Its entry cannot tell whether it is still settled."""
    has_replicas: bool
    marks: Manifest | None
    """The live object, if it may bear another tool's."""
    ignored: tuple[Pointer, ...]
    restarts_on: tuple[tuple[ObjectRef, str], ...]

    @classmethod
    def of(cls, each: Comparison) -> Self:
        live, stamp = each.live, stamp_of(each.live)
        # No hash of a Secret's values is stored.
        is_touched = each.ref.group_kind == SECRET and each.entry is not None and each.entry.stamp != stamp
        return cls(
            each.desired,
            each.is_settled,
            stamp,
            is_touched or each.has_run,
            any(dig(side, *REPLICAS) is not None for side in (each.desired.manifest, live)),
            live if rules.owners_named(live) or helm.names_a_release(live) else None,
            each.ignored,
            each.restarts_on,
        )


Objects = Mapping[ObjectRef, Left]


def receipts_for(
    plan: ProjectPlan, state: State, outcomes: Mapping[str, Callable[[], Objects]]
) -> dict[str, Receipt]:
    """`outcomes` has the apps that finished with no remark, each with its objects as they were left."""
    resolved, receipts = plan.resolved, {}
    renderings, declared = renderings_by_app(resolved.desired.resolution), defaultdict(list)
    for each in resolved.wanted:
        declared[each.app].append(each)
    for name in outcomes.keys() - resolved.standing.keys():
        app, shard = resolved.apps[name], state.shards.get(name, Shard())
        if not _is_plain(app, plan.parts[name], state.apps[name]):
            continue
        if _is_settled(app, plan, shard, _ordinary(outcome := outcomes[name]())):
            receipts[name] = _receipt(app, plan, outcome, declared[name], renderings[name])
    unsure = _of_lagging_apps(resolved, outcomes) if any(each.ties for each in receipts.values()) else set()
    return {name: each for name, each in receipts.items() if each.ties.isdisjoint(unsure)}


def _of_lagging_apps(resolved: Resolved, finished: Collection[str]) -> set[str]:
    """The names of what git and the cluster may disagree about, so that no receipt can rest on it."""
    done = {name for name in finished if name not in resolved.standing and not resolved.apps[name].newest}
    entries = {ref: each for ref, each in resolved.ownership.state.entries.items() if each.app not in done}
    keys = (
        *entries,
        *resolved.ownership.declared,
        *(each.ref for each in resolved.wanted if each.app not in done),
    )
    specs = (*(each.owner for each in entries.values()), *(key for key in keys if isinstance(key, str)))
    return names_of(key for key in keys if isinstance(key, ObjectRef)) | {key.casefold() for key in specs}


def _ordinary(objects: Objects) -> Objects:
    return {ref: each for ref, each in objects.items() if not each.desired.hook}


def _is_plain(app: App, part: Plan, record: AppRecord) -> bool:
    """Whether a pass with nothing to do would also have nothing to say or to remember."""
    is_approving = app.settings.prune.approve and (app.spec.prune.approve or not app.name)
    is_taking_over = rules.predecessor(app) or rules.sets_of(app)
    return bool(
        app.basis
        and not (app.newest or app.is_removed or app.contents.is_empty or is_approving)
        and not record.history[0].is_open
        and (record.took_over or not is_taking_over)
        and not (part.decided or part.drift_left or part.unpruned or part.warnings or part.terminating)
    )


def _is_settled(app: App, plan: ProjectPlan, shard: Shard, objects: Objects) -> bool:
    wanted = plan.resolved.desired.objects
    others = (wanted.get(ref) for ref in shard if ref not in objects)
    return all(each and each.hook for each in others) and all(
        ref in shard
        and each.is_settled
        and not is_marked(each.marks, app)
        # What those leave to others changes with the live object.
        and not any(rule.managers for rule in rules_for(ref, app.settings.ignore))
        for ref, each in objects.items()
    )


def _receipt(
    app: App, plan: ProjectPlan, outcome: Objects, declared: list[Desired], renderings: list[Rendering]
) -> Receipt:
    assert app.basis is not None
    objects = _ordinary(outcome)
    observed, wanted = plan.parts[app.name].observed, [each.desired for each in objects.values()]
    hooks = [kept for each in declared if (kept := plan.resolved.desired.objects.get(each.ref)) and kept.hook]
    named = {key for each in declared for key in (printed(each.ref[1:]), *mentioned_by(each))}
    sources = dict(pair for each in objects.values() for pair in each.restarts_on)
    expires = min((each.expires for each in (*wanted, *hooks)), default=math.inf)
    # A generated value that is lost or has changed may be renewed, even in a hook that is not due.
    holders = {each.ref: observed.live[each.ref] for each in hooks if each.document.generated}
    lasting = {ref: stamp_of(live) for ref, live in holders.items() if not isinstance(live, Unknown)}
    lasting |= {ref: outcome[ref].stamp for ref in holders.keys() & outcome.keys()}
    # Anyone's write to a source may restart pods.
    lasting |= {ref: each.stamp for ref, each in objects.items() if each.needs_stamp or ref in sources}
    return Receipt(
        basis=app.basis,
        is_leaf=app.is_leaf,
        objects=len(objects),
        declared_at=str(app.location or ""),
        specs=tuple(
            SpecStub(each.key, str(each.document.location), each.document.owners)
            for each in app.contents.specs
        ),
        renderings=digest_of(renderings),
        kinds=app.defined_kinds,
        ties=frozenset(named.difference(printed(ref[1:]) for ref in objects)),
        ranked=frozenset(each.ref for each in wanted if _delays_others(each)),
        made_namespace=next((each.ref.name for each in wanted if each.document is app.made_namespace), ""),
        ignored={ref: each.ignored for ref, each in objects.items() if each.ignored},
        versions=lasting,
        sources={ref: version for ref, version in sources.items() if ref not in objects},
        scalable=frozenset(ref.namespace for ref, each in objects.items() if each.has_replicas),
        scaled=frozenset(ref[1:] for ref in objects if ref[1:] in observed.autoscaled),
        scales=frozenset(target for each in wanted if (target := scaled_by(each.manifest))),
        expires=None if expires == math.inf else expires,
    )


def _delays_others(each: Desired) -> bool:
    return stage_of(each.ref) is Stage.DEFINITIONS and (
        wave_of(each.manifest) is not None or wellknown.DEPENDS_ON in annotations_of(each.manifest)
    )
