"""Whether a live object of a dormant app is still as its sync left it, told without its manifest."""

from collections.abc import Callable

from reconciler.apps.app import App
from reconciler.apps.takeover.helm import bears_marks
from reconciler.apps.takeover.rules import owners_named
from reconciler.core import wellknown
from reconciler.core.objects import (
    SECRET,
    Manifest,
    ObjectRef,
    labels_of,
    our_fields,
)
from reconciler.core.problems import Location
from reconciler.core.receipts import Receipt
from reconciler.core.state import Entry
from reconciler.plan.comparison import Comparison
from reconciler.plan.desired import Desired
from reconciler.plan.fields import only
from reconciler.plan.reasons import obstacle
from reconciler.spec.documents import Document
from reconciler.spec.yaml_reader import Text

_NOWHERE = Location("")


def is_marked(live: Manifest | None, app: App) -> bool:
    """Whether a takeover would have to look at the other tool."""
    return bool(owners_named(live)) or (app.contents.is_chart and bears_marks(live, app))


def is_intact(
    app: App,
    receipt: Receipt,
    ref: ObjectRef,
    entry: Entry,
    stamp: str,
    get: Callable[[ObjectRef], Manifest | None],
) -> bool:
    """Whether an object that was settled still is. `stamp` is that of the live one, which `get` gives."""
    if ref in receipt.versions:
        return stamp == receipt.versions[ref]
    if entry.hook or stamp == entry.stamp:
        return True
    if ref.group_kind == SECRET or not (live := get(ref)) or owners_named(live) or bears_marks(live, app):
        return False
    # If the fields that we own have the values that we gave them, they can stand for what git says.
    ours = only(live, our_fields(live))
    body = {"apiVersion": live["apiVersion"], "kind": ref.kind, "metadata": {}} | ours
    body["metadata"] |= {"name": ref.name, "namespace": ref.namespace}
    desired = Desired(ref, body, Document(body, _NOWHERE, Text("", ""), 0))
    each = Comparison(desired, entry.resource(ref), live, entry, receipt.ignored.get(ref, ()))
    return each.is_as_left and not obstacle(each, [labels_of(live)[wellknown.PART_OF]])
