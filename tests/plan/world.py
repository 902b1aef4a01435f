"""The planner's inputs, made by hand: no cluster, no files and no templates."""

from reconciler.core.objects import ObjectRef, Resource, with_value
from reconciler.core.problems import Location
from reconciler.core.state import State
from reconciler.kinds.base import Resolution
from reconciler.plan.comparison import Comparison
from reconciler.plan.desired import Desired, in_namespace, sendable
from reconciler.plan.guards import guarded
from reconciler.plan.inputs import DesiredState, Observation, Policy
from reconciler.plan.model import Apply, Wait
from reconciler.plan.order import order
from reconciler.plan.planner import make_plan
from reconciler.plan.prune import Prune
from reconciler.plan.restart import restart_sources
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.documents import Document
from reconciler.spec.settings import Settings
from reconciler.spec.yaml_reader import Text

OURS = "applyset-ours"


def desired(written):
    namespaced = IS_NAMESPACED.get(ObjectRef.of(written).group_kind, True)
    manifest = in_namespace(written, written["metadata"].get("namespace", "shop") if namespaced else "")
    document = Document(written, Location("specs/main.yaml"), Text("specs/main.yaml", "{}"), 0)
    return Desired(ObjectRef.of(manifest), sendable(manifest, OURS), document)


def resource(each):
    return Resource(each.manifest["apiVersion"], each.ref.kind, "things")


def _fields(value):
    return {f"f:{key}": _fields(item) for key, item in value.items()} if isinstance(value, dict) else {}


class World:
    """A cluster and an inventory as a sync of `synced` leaves them. Objects go by their names."""

    def __init__(self, *synced):
        self.live, self.entries = {}, {}
        for each in map(desired, synced):
            owned = _fields(each.body | {"metadata": {"labels": each.body["metadata"]["labels"]}})
            managers = [{"manager": "reconciler", "operation": "Apply", "fieldsV1": owned}]
            stored = {"uid": f"uid-{each.ref}", "resourceVersion": "1", "managedFields": managers}
            self.live[each.ref] = live = each.body | {"metadata": each.body["metadata"] | stored}
            self.entries[each.ref] = Comparison(each, resource(each), None, None).record(live)

    def ref(self, name):
        return next(ref for ref in self.entries if ref.name == name)

    def edit(self, name, path, value):
        edited = with_value(self.live[self.ref(name)], path, value)
        self.live[self.ref(name)] = with_value(edited, ("metadata", "resourceVersion"), "2")

    def plan(self, *documents, settings=None, resolution=None, **policy):
        objects = {each.ref: each for each in map(desired, documents)}
        wanted = DesiredState(objects, order(objects, ()), resolution or Resolution(), is_empty=not documents)
        refs = {*objects, *self.entries, *(ref for each in objects.values() for ref in restart_sources(each))}
        resources = {ref: entry.resource(ref) for ref, entry in self.entries.items()}
        resources |= {ref: resource(each) for ref, each in objects.items()}
        observed = Observation({ref: self.live.get(ref) for ref in refs}, resources)
        policy = Policy(Settings.model_validate(settings or {}), (OURS,), **policy)
        return guarded(make_plan(wanted, observed, State(self.entries), policy))


def outline(plan):
    """Each batch as text, such as "apply a b"."""

    def verb(step):
        return (
            step.action.name.lower()
            if isinstance(step, Prune)
            else {Apply: "apply", Wait: "wait"}[type(step)]
        )

    return [" ".join([verb(batch[0]), *(step.ref.name for step in batch)]) for batch in plan.batches]
