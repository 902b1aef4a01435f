"""What holds of every plan, whatever git, the cluster and the inventory are like."""

from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.core import wellknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import is_kept
from reconciler.plan.model import Apply
from reconciler.plan.prune import Prune, PruneAction
from tests.plan.world import OURS, World
from tests.support.manifests import manifest
from tests.support.samples import KEEP, after

KINDS = [
    ("v1", "ConfigMap"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
    ("v1", "PersistentVolumeClaim"),
]
EDITS = [
    (("data", "k"), "edited"),
    (("metadata", "uid"), "of-a-stranger"),
    (("metadata", "labels"), {wellknown.PART_OF: "theirs"}),
    (("metadata", "annotations", wellknown.PRUNE), "false"),
    (("metadata", "finalizers"), ["example.com/cleanup"]),
    None,
    Unknown("HTTP 500"),
]


@st.composite
def commits(draw):
    """Up to eight objects, of which some depend on earlier ones."""
    documents = []
    for number in sorted(draw(st.sets(st.integers(0, 7)))):
        needs = draw(st.lists(st.sampled_from(documents), max_size=2)) if documents else []
        annotations = (
            after(*(f"{each['kind']}/{each['metadata']['name']}" for each in needs)) if needs else {}
        )
        annotations |= KEEP if draw(st.integers(0, 5)) == 0 else {}
        data = {"k": draw(st.sampled_from("12"))}
        documents.append(
            manifest(*KINDS[number % len(KINDS)], f"o{number}", annotations=annotations, data=data)
        )
    return documents


@st.composite
def worlds(draw):
    world = World(*draw(commits()))
    for ref in list(world.entries):
        if draw(st.booleans()):
            edit = draw(st.sampled_from(EDITS))
            if isinstance(edit, Unknown | None):
                world.live[ref] = edit
            else:
                world.edit(ref.name, *edit)
    return world


def places(plan, kind):
    return {
        step.ref: index
        for index, batch in enumerate(plan.batches)
        for step in batch
        if isinstance(step, kind)
    }


def deletions(plan):
    return [step for step in plan.steps(Prune) if step.action is PruneAction.DELETE]


@given(worlds(), commits())
def test_only_what_is_recorded_ours_and_unwanted_is_deleted(world, commit):
    plan = world.plan(*commit)
    for step in deletions(plan):
        live, entry = world.live[step.ref], world.entries[step.ref]
        assert step.ref not in plan.desired.objects and step.ref.kind != "PersistentVolumeClaim"
        assert (live["metadata"]["uid"], live["metadata"]["labels"][wellknown.PART_OF]) == (entry.uid, OURS)
        assert not (entry.keep or is_kept(live))


@given(worlds(), commits())
def test_nothing_is_written_unrecorded_and_nothing_of_ours_is_forgotten(world, commit):
    plan = world.plan(*commit)
    assert places(plan, Apply).keys() <= plan.state.entries.keys()
    for ref in world.entries.keys() - plan.state.entries.keys():
        assert world.live[ref] is None or world.live[ref]["metadata"]["uid"] != world.entries[ref].uid


@given(worlds(), commits(), st.integers(1, 3), st.booleans())
def test_every_step_comes_after_what_it_needs(world, commit, batch_size, wait):
    plan = world.plan(*commit, batch_size=batch_size, wait=wait)
    applies, prunes = places(plan, Apply), places(plan, Prune)
    for ref, place in applies.items():
        assert all(applies.get(need, -1) < place for need in plan.desired.order.needs[ref])
    for step in plan.steps(Prune):
        assert all(prunes.get(first, -1) < prunes[step.ref] for first in step.after)
    assert max(applies.values(), default=-1) < min(prunes.values(), default=len(plan.batches))


@given(worlds(), commits(), st.integers(0, 3))
def test_no_failure_to_read_lets_a_commit_past_the_guard(world, commit, limit):
    chosen = {"prune": {"limit": limit}}
    plan = world.plan(*commit, settings=chosen)
    assert plan.refusal or len(deletions(plan)) <= limit
    world.live = dict.fromkeys(world.live, Unknown("HTTP 500"))
    assert world.plan(*commit, settings=chosen).refusal or not plan.refusal


@settings(max_examples=50)
@given(commits())
def test_a_synced_commit_takes_no_step(commit):
    world = World(*commit)
    plan = world.plan(*commit)
    assert (plan.batches, plan.state.entries) == ((), world.entries)
