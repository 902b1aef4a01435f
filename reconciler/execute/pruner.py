"""Deletes or releases leftovers, each judged again on the very version that the request names."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NamedTuple

from reconciler.cluster.discovery import discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.parallel import side_by_side
from reconciler.cluster.reader import Reader
from reconciler.core import wellknown
from reconciler.core.objects import ObjectRef
from reconciler.execute.control import Control
from reconciler.plan.change import Action, Change
from reconciler.plan.drain import WIND_DOWN, is_wound_down
from reconciler.plan.ignore import scaled_by
from reconciler.plan.order import stage_of
from reconciler.plan.prune import Leftover, PruneAction, fate_of, recorded_change

_ATTEMPTS = 8
_PAUSE = 0.2


class Pruned(NamedTuple):
    ref: ObjectRef
    change: Change | None
    forget: bool


def prune(
    reader: Reader,
    applysets: tuple[str, ...],
    steps: Sequence[tuple[Leftover, PruneAction]],
    control: Control,
) -> Iterator[Pruned]:
    """In the reverse of the apply order. After a failure, what the failed object may need is left."""
    client = reader.client
    client.throttle.backlog = len(steps)
    control.progress.begin("pruning", len(steps))

    def lateness(step: tuple[Leftover, PruneAction]) -> tuple[int, bool]:
        # An autoscaler would undo the draining of what it scales.
        return -stage_of(step[0].ref), scaled_by(step[0].live) is None

    for _, stage in groupby(sorted(steps, key=lateness), lateness):
        failed = False
        unstopped = takewhile(lambda _: not control.stopping(), stage)
        for pruned in side_by_side(client, lambda step: _prune_one(reader, applysets, *step), unstopped):
            failed |= (
                not pruned.forget and pruned.change is not None and pruned.change.action is Action.FAILED
            )
            client.throttle.backlog -= 1
            control.progress.advance()
            yield pruned
        if failed:
            return


def _prune_one(reader: Reader, applysets: tuple[str, ...], leftover: Leftover, fate: PruneAction) -> Pruned:
    ref, client, planned = leftover.ref, reader.client, fate
    try:
        for _ in range(_ATTEMPTS):
            try:
                return _carry_out(reader, leftover, fate)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                if error.is_unserved:
                    # This very sync may have retired the version, and the object lives on under another.
                    time.sleep(_PAUSE)
                    if served := discover(client.transport).preferred(ref.group_kind):
                        leftover = replace(leftover, resource=served)
                        continue
            live = client.get(leftover.resource, ref.namespace, ref.name)
            fate = fate_of(leftover.entry, live, applysets)
            if live is None or fate in (PruneAction.FORGET, PruneAction.TERMINATING):
                return Pruned(ref, None, forget=fate is PruneAction.FORGET)
            if planned in (PruneAction.RELEASE, PruneAction.DRAIN) and fate in (
                PruneAction.DELETE,
                PruneAction.DRAIN,
            ):
                fate = planned
            leftover = replace(leftover, live=live)
        reason = "it keeps changing"
    except ApiError as error:
        reason = error.problems[0].message
    return Pruned(
        ref, recorded_change(Action.FAILED, ref, leftover.entry, f"cannot be pruned: {reason}"), False
    )


def _carry_out(reader: Reader, leftover: Leftover, fate: PruneAction) -> Pruned:
    ref, resource, live = leftover.ref, leftover.resource, leftover.live
    if fate is PruneAction.DELETE:
        lingering = reader.client.delete(resource, live, unchanged=True)
        reader.learn(resource, ref, lingering, deleted=live)
        return Pruned(ref, leftover.change(fate), forget=lingering is None)
    pinned = {"resourceVersion": live["metadata"]["resourceVersion"]}
    if fate is PruneAction.DRAIN and not is_wound_down(live):
        reader.learn(resource, ref, reader.client.patch(resource, live, {"metadata": pinned} | WIND_DOWN))
    if fate is PruneAction.RELEASE:
        unlabelled = {"metadata": pinned | {"labels": {wellknown.PART_OF: None}}}
        reader.learn(resource, ref, reader.client.patch(resource, live, unlabelled))
    return Pruned(ref, leftover.change(fate), forget=fate is not PruneAction.DRAIN)
