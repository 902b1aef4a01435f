"""The change that a comparison amounts to, and why."""

from collections.abc import Sequence
from dataclasses import replace

from reconciler.core import wellknown
from reconciler.core.objects import SECRET, Manifest, is_terminating, labels_of
from reconciler.core.text import some
from reconciler.plan.change import Action, Change
from reconciler.plan.comparison import Comparison
from reconciler.plan.diff import FieldChange, approximate_diff, diff
from reconciler.plan.fields import locate, tree_of, with_parents, without
from reconciler.plan.payload import body
from reconciler.plan.secret_values import lost_by_adoption

TEMPLATE = ("spec", "template")


def obstacle(each: Comparison, applysets: Sequence[str]) -> Change | None:
    """Why the live object must not be written at all."""
    if (live := each.live) is None:
        return None
    if (owner := labels_of(live).get(wellknown.PART_OF, applysets[0])) not in applysets:
        hint = (
            f'drop it from that project under {wellknown.PRUNE}: "false"; or, after a rename, set movedFrom'
        )
        return each.failed(f"belongs to another project ({owner})", hint)
    if wellknown.STATE_OF in labels_of(live):
        return each.failed("is a project's own state", "give it another name")
    if is_terminating(live) and not each.has_run:
        return each.failed(
            f"is being deleted (it waits for {finalizers_of(live)})", "sync again once it is gone"
        )
    adopting = each.ref.group_kind == SECRET and not (each.entry and each.entry.uid)
    if (
        adopting
        and not each.desired.is_marked(wellknown.REPLACE, "true")
        and (lost := lost_by_adoption(body(each, live), each.ownership(live)))
    ):
        hint = (
            f"commit the live values, or keep them with an `ignore` rule for /data/{lost[0]}; "
            f'to overwrite them, annotate it {wellknown.REPLACE}: "true"'
        )
        return each.failed(f"not adopted: that would lose the generated value of {some(lost)}", hint)
    return None


def finalizers_of(live: Manifest) -> str:
    return some(live["metadata"].get("finalizers") or ["its contents"])


def created(each: Comparison, *, with_contents: bool = True) -> Change:
    vanished = not each.is_changed_in_git
    reason = "drift: deleted from the cluster" if vanished else each.cause or f"added in {each.revision}"
    contents = each.desired.contents() if with_contents else ()
    return replace(each.desired.change(Action.CREATE, reason, contents), drift=vanished)


def updated(each: Comparison, before: Manifest, after: Manifest) -> Change:
    """What our apply changed, leaving out what controllers did in the meantime."""
    if not diff(before, after):
        return each.unchanged()
    old, new = each.ownership(before), each.ownership(after)
    theirs = (old.of_controllers() | new.of_controllers()) - with_parents(old.ours | new.ours | old.takeable)
    sides = (without(side, filter(None, (locate(side, path) for path in theirs))) for side in (before, after))
    return _update(each, diff(*sides))


def guess(each: Comparison) -> Change:
    """The change as far as it can be told without the server."""
    if each.live is None:
        return created(each)
    ownership = each.ownership(each.live)
    changes = approximate_diff(each.live, body(each, each.live), tree_of(ownership.ours | ownership.takeable))
    headless = FieldChange("spec.clusterIP", "None", None, ("spec", "clusterIP"))
    return _update(each, changes + [headless] * (each.needs_replacing and headless not in changes))


def _update(each: Comparison, changes: list[FieldChange]) -> Change:
    if not changes or each.live is None:
        return each.unchanged()
    reason, drift = _why(each, each.live, changes)
    return replace(each.desired.change(Action.UPDATE, reason, changes), drift=drift)


def _why(each: Comparison, live: Manifest, changes: list[FieldChange]) -> tuple[str, bool]:
    """The reason for an update, and whether that is drift alone."""
    entry = each.entry
    if entry is None or not entry.uid:
        return "adopted: it exists already", False
    if not each.is_recorded:
        return "drift: recreated by someone else", True
    authors = each.ownership(live).authors_of([change.at for change in changes])
    untouched = entry.version == live["metadata"]["resourceVersion"] or (
        entry.answered == each.fingerprint(live) and not authors
    )
    # A Secret's values are in no hash, so there an untouched live object points to git.
    in_git = each.is_changed_in_git or (untouched and each.ref.group_kind == SECRET)
    reasons = [each.cause or f"changed in {each.revision}"] if in_git else []
    if restarts := each.restart_causes:
        reasons.append(f"{', '.join(map(str, restarts))} changed")
    drift_alone = not reasons and not untouched
    if not untouched:
        reasons.append(
            f"drift by {', '.join(authors)}" if authors else "drift (the server recorded no author)"
        )
    return "; ".join(reasons) or "the cluster's admission rules have changed", drift_alone


def rolled_back(each: Comparison) -> str:
    """Says so, if someone set the pod template back or edited it.

    A change in git that is not applied is neither.
    """
    live, entry = each.live, each.entry
    if live is None or entry is None or not entry.uid or each.is_settled:
        return ""
    changes = [change for change in guess(each).diff if change.at[:2] == TEMPLATE]
    authors = each.ownership(live).authors_of([change.at for change in changes])
    # A removal has no author. Any other difference without one is an admission webhook's doing.
    removed = entry.sent == each.sent and any(change.before is None for change in changes)
    if not (authors or removed):
        return ""
    by = f" by {', '.join(authors)}" * bool(authors)
    return f"its template was rolled back or edited{by}, so what runs is not what git says"
