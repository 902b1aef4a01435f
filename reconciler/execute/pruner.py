"""Deletes or releases one dropped object, judged again on the very version that the request names."""

import time
from dataclasses import replace
from typing import NamedTuple

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import discover
from reconciler.cluster.errors import ApiError
from reconciler.core import backoff, wellknown
from reconciler.core.objects import Manifest
from reconciler.execute.applier import NOT_AS_REVIEWED
from reconciler.plan.change import Action, Change, recorded_change
from reconciler.plan.model import Plan
from reconciler.plan.payload import reviewed_part
from reconciler.plan.prune import Prune, PruneAction, prune_action

_ATTEMPTS = 8


class Pruned(NamedTuple):
    step: Prune
    change: Change | None
    forget: bool
    answer: Manifest | None = None
    """The object, where it is still there."""


def prune(client: Client, plan: Plan, planned: Prune) -> Pruned:
    step, ref, reason = planned, planned.ref, "it keeps changing"
    try:
        for _ in range(_ATTEMPTS):
            try:
                return _carry_out(client, step)
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
                if error.is_unserved:
                    # This very sync may have retired the version, and the object lives on under another.
                    time.sleep(backoff.REQUEST.first)
                    if served := discover(client.transport).preferred(ref.group_kind):
                        step = replace(step, resource=served)
                        continue
            live = client.get(step.resource, ref.namespace, ref.name)
            action = prune_action(step.entry, live, plan.policy.applysets)
            if live is None or action in (PruneAction.FORGET, PruneAction.TERMINATING):
                return Pruned(step, None, action is PruneAction.FORGET, live)
            if plan.pinned and reviewed_part(live) != reviewed_part(planned.live):
                reason = f"it {NOT_AS_REVIEWED}"
                break
            would_escalate = planned.action is not PruneAction.DELETE and action in (
                PruneAction.DELETE,
                PruneAction.DRAIN,
            )
            step = replace(step, live=live, action=planned.action if would_escalate else action)
    except ApiError as error:
        reason = error.problems[0].message
    return Pruned(step, recorded_change(Action.FAILED, ref, step.entry, f"cannot be pruned: {reason}"), False)


def _carry_out(client: Client, step: Prune) -> Pruned:
    if step.action is PruneAction.DELETE:
        lingering = client.delete(step.resource, step.live, unchanged=True)
        return Pruned(step, step.change(), lingering is None, lingering)
    pinned, answer = {"resourceVersion": step.live["metadata"]["resourceVersion"]}, step.live
    if step.action is PruneAction.DRAIN and not step.is_drained:
        answer = client.patch(step.resource, step.live, {"metadata": pinned, "spec": {"replicas": 0}})
    if step.action is PruneAction.RELEASE:
        answer = client.patch(
            step.resource, step.live, {"metadata": pinned | {"labels": {wellknown.PART_OF: None}}}
        )
    return Pruned(step, step.change(), step.action is not PruneAction.DRAIN, answer)
