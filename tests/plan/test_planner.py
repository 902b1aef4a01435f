"""The planner's decisions, as tables."""

from dataclasses import FrozenInstanceError, replace

import pytest

from reconciler.core import wellknown
from reconciler.core.facts import Unknown
from reconciler.core.intent import Hold, Part, Removal
from reconciler.core.objects import with_value
from reconciler.core.quantities import amount
from reconciler.kinds.base import Resolution
from reconciler.plan.blockers import clear_the_way, possible_blockers
from reconciler.plan.change import Action
from reconciler.plan.guards import deletion_digest, guarded
from reconciler.plan.model import Apply
from reconciler.plan.prune import Prune
from tests.plan.world import World, outline
from tests.support.manifests import config_map, deployment, manifest
from tests.support.samples import KEEP, after, autoscaler, gadget, namespace_object, service, volume_claim

A, B, C = map(config_map, "abc")
CHANGED = config_map("a", data={"k": "2"})
ACCOUNT = manifest("v1", "ServiceAccount", "account")
FINALIZERS = ("metadata", "finalizers")
HOOK = manifest(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "hook",
    webhooks=[{"name": "h.example.com"}],
)


@pytest.mark.parametrize(
    ("synced", "wanted", "options", "steps"),
    [
        ([], [A, B], {}, ["apply a b"]),
        ([A, B], [A, B], {}, []),
        ([A, B], [CHANGED], {}, ["apply a", "delete b"]),
        ([A, B], [CHANGED], {"prune": False}, ["apply a"]),
        ([A, config_map("b", annotations=KEEP)], [A], {}, ["release b"]),
        ([A, volume_claim()], [A], {}, []),
        ([], [deployment(), service("front"), A], {}, ["apply a", "apply front", "apply web"]),
        (
            [],
            [config_map("a", annotations=after("Deployment/web")), deployment()],
            {},
            ["apply web", "apply a"],
        ),
        ([], [A, B, C], {"batch_size": 2, "wait": True}, ["apply a b", "wait a b", "apply c", "wait c"]),
        ([A], [A, B], {"wait": True}, ["apply b", "wait b", "wait a"]),
        ([A, B, deployment(), autoscaler()], [A], {}, ["delete web", "delete web", "delete b"]),
        (
            [A, config_map("b", annotations=after("Deployment/web")), deployment()],
            [A],
            {},
            ["delete b", "delete web"],
        ),
        ([A, volume_claim()], [], {"destroy": "delete"}, ["release disk", "delete a"]),
        ([A], [], {"destroy": "orphan"}, ["release a"]),
    ],
)
def test_the_steps_and_their_order(synced, wanted, options, steps):
    assert outline(World(*synced).plan(*wanted, **options)) == steps


@pytest.mark.parametrize(
    ("path", "value", "steps", "is_remembered"),
    [
        (("metadata", "uid"), "of-a-stranger", [], False),
        (("metadata", "labels"), {}, ["delete b"], True),
        (("metadata", "labels"), {wellknown.PART_OF: "theirs"}, ["foreign b"], True),
        (("metadata", "annotations"), KEEP, ["release b"], True),
        (("metadata", "deletionTimestamp"), "2030-01-01T00:00:00Z", [], True),
    ],
)
def test_a_dropped_object_is_judged_by_what_it_is_now(path, value, steps, is_remembered):
    world = World(A, B)
    world.edit("b", path, value)
    plan = world.plan(A)
    assert (outline(plan), world.ref("b") in plan.state.entries) == (steps, is_remembered)


def test_a_plan_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        World().plan(A).batches = ()


def test_drift_passes_a_rollout_and_a_change_in_git_does_not():
    world = World(A, B)
    world.edit("b", ("data", "k"), "edited")
    assert {step.ref.name: step.urgent for step in world.plan(CHANGED, B).steps(Apply)} == {
        "a": False,
        "b": True,
    }


def test_what_an_earlier_pass_waited_for_holds_the_next_batch():
    world = World(A)
    assert outline(world.plan(A, B, wait=True, rolling={world.ref("a")})) == ["wait a", "apply b", "wait b"]


def test_detected_drift_takes_no_step():
    world = World(A, B)
    for name in "ab":
        world.edit(name, ("data", "k"), "edited")
    plan = world.plan(CHANGED, B, settings={"drift": "detect"})
    assert (outline(plan), [change.ref.name for change in plan.drift_left]) == (["apply a"], ["b"])


@pytest.mark.parametrize(
    ("wanted", "settings", "options", "is_refused"),
    [
        ([A], {"limit": 2}, {}, False),
        ([A], {"limit": 1}, {}, True),
        ([A], {"limit": 1}, {"allow_mass_delete": True}, False),
        ([A], {"limit": 1}, {"prune": False}, False),
        ([A], {"limit": 1, "approve": deletion_digest(["ConfigMap/shop/b", "ConfigMap/shop/c"])}, {}, False),
        ([A], {"limit": 1, "approve": deletion_digest(["ConfigMap/shop/b"])}, {}, True),
        ([], {"limit": 9}, {}, True),
    ],
)
@pytest.mark.parametrize("readable", [True, False])
def test_the_guard_also_counts_what_cannot_be_read(wanted, settings, options, is_refused, readable):
    world = World(A, B, C)
    if not readable:
        world.live[world.ref("c")] = Unknown("HTTP 500")
    assert bool(world.plan(*wanted, settings={"prune": settings}, **options).refusal) == is_refused


@pytest.mark.parametrize(
    ("resolution", "steps", "is_refused"),
    [
        (Resolution(holds={Part(""): Hold("unknown")}), [], False),
        (Resolution(removals={Part(""): Removal("its node is gone", routine=True)}), ["delete b"], False),
        (Resolution(removals={Part(""): Removal("its claim is gone")}), ["delete b"], True),
        (Resolution(holds={Part(""): Hold("unknown")}, releases=["a device"]), [], True),
    ],
)
def test_what_a_kind_says_of_a_dropped_object(resolution, steps, is_refused):
    plan = World(A, B).plan(A, settings={"prune": {"limit": 0}}, resolution=resolution)
    assert (outline(plan), bool(plan.refusal)) == (steps, is_refused)


def test_a_namespace_stays_while_something_of_ours_is_in_it():
    world, settings = World(A, namespace_object("shop")), {"prune": {"protect": []}}
    assert outline(world.plan(A, settings=settings)) == []
    assert outline(world.plan(config_map("a", "other"), settings=settings)) == [
        "apply a",
        "delete a",
        "delete shop",
    ]


@pytest.mark.parametrize(
    ("finalizer", "waiting"),
    [
        ("example.com/cleanup", {"web", "account", "b"}),
        ("snapshot.storage.kubernetes.io/volumesnapshot-bound-protection", {"web", "account", "b"}),
        ("kubernetes.io/pvc-protection", set()),
    ],
)
def test_what_may_remove_a_finalizer_goes_after_its_object(finalizer, waiting):
    world = World(A, B, ACCOUNT, deployment(), gadget("shop"))
    world.edit("one", FINALIZERS, [finalizer])
    assert {step.ref.name for step in world.plan(A).steps(Prune) if world.ref("one") in step.after} == waiting


def test_an_object_that_is_stuck_terminating_holds_no_unrelated_deletion():
    world = World(A, B, gadget("shop"))
    world.edit("one", FINALIZERS, ["example.com/cleanup"])
    world.edit("one", ("metadata", "deletionTimestamp"), "2030-01-01T00:00:00Z")
    assert [step.after for step in world.plan(A).steps(Prune)] == [()]


def judged(plan, **refusals):
    """The plan after dry runs that refuse the objects of these names."""
    plan = plan.with_applies(
        lambda step: (
            replace(step, verdict=step.object.failed(refusals[step.ref.name]))
            if step.ref.name in refusals
            else step
        )
    )
    return clear_the_way(plan, possible_blockers(plan))


BY_HOOK = 'failed calling webhook "h.example.com": no endpoints'


@pytest.mark.parametrize(
    ("refusals", "options", "steps", "names_it"),
    [
        ({}, {}, ["apply a b", "delete hook"], False),
        ({"a": BY_HOOK}, {}, ["delete hook", "apply a b"], False),
        ({"a": BY_HOOK, "b": "invalid"}, {}, ["apply a b", "delete hook"], True),
        ({"a": BY_HOOK}, {"prune": False}, ["apply a b"], True),
        ({"a": 'failed calling webhook "other.example.com"'}, {}, ["apply a b", "delete hook"], False),
    ],
)
def test_a_blocker_goes_first_only_in_a_plan_that_is_otherwise_clean(refusals, options, steps, names_it):
    plan = judged(World(A, HOOK).plan(CHANGED, B, **options), **refusals)
    verdict = next(plan.steps(Apply)).verdict
    assert (outline(plan), bool(verdict and "/hook is in its way" in verdict.reason)) == (steps, names_it)


@pytest.mark.parametrize(
    ("port", "steps"), [(30001, ["delete old", "apply new"]), (30002, ["apply new", "delete old"])]
)
def test_the_holder_of_a_node_port_goes_first(port, steps):
    def exposed(name, port):
        return with_value(service(name), ("spec", "ports"), [{"port": 80, "nodePort": port}])

    assert outline(judged(World(exposed("old", 30001)).plan(exposed("new", port)))) == steps


@pytest.mark.parametrize(
    ("first", "second"),
    [("0.5", "500m"), ("2048Mi", "2Gi"), ("1e3", "1k"), (1, "1000000u"), ("1Pi", "1024Ti")],
)
def test_amounts_are_equal_in_any_spelling(first, second):
    assert amount(first) == amount(second) != amount("3")


def test_a_namespace_waits_with_what_has_to_wait_in_it():
    home = manifest("v1", "Namespace", "shop")
    world = World(config_map("stays", "other"), home, deployment(), gadget("other"))
    world.edit("one", FINALIZERS, ["example.com/cleanup"])
    plan = world.plan(config_map("stays", "other"), settings={"prune": {"protect": []}})
    assert world.ref("web") in next(step.after for step in plan.steps(Prune) if step.ref.name == "shop")


def test_a_repair_stays_urgent_until_it_is_done():
    restarting = deployment(annotations={"reconciler.dev/restart-on": "ConfigMap/a"})
    world = World(A, restarting)
    world.live[world.ref("web")] = None
    for _ in range(2):
        plan = world.plan(A, restarting)
        world.entries = plan.state.entries
        assert [step.urgent for step in plan.steps(Apply)] == [True]


def replaceable(value):
    return [
        config_map(name, annotations={"reconciler.dev/replace": "true"}, data={"k": value}) for name in "abc"
    ]


def with_verdicts(plan, action):
    return guarded(plan.with_applies(lambda step: replace(step, verdict=step.object.desired.change(action))))


def test_a_replacement_whose_dry_run_failed_counts_against_the_limit():
    plan = World(*replaceable("1")).plan(*replaceable("2"), settings={"prune": {"limit": 2}})
    assert "3 deletions" in with_verdicts(plan, Action.FAILED).refusal.message


def test_approved_replacements_can_be_made_over_several_passes():
    world = World(*replaceable("1"))
    settings = {"prune": {"limit": 0, "approve": deletion_digest(world.entries)}}
    first = with_verdicts(world.plan(*replaceable("2"), settings=settings), Action.REPLACE)
    done = World(replaceable("2")[0])
    world.entries, world.live = first.state.entries | done.entries, world.live | done.live
    second = with_verdicts(world.plan(*replaceable("2"), settings=settings), Action.REPLACE)
    assert (first.refusal, second.refusal, outline(second)) == (None, None, ["apply b c"])


def test_a_blocker_goes_in_the_first_of_two_rounds_and_nothing_else_does():
    world = World(A, B, HOOK)
    plan = world.plan(CHANGED)
    plan = replace(plan, policy=replace(plan.policy, is_first_of_two=True))
    assert outline(guarded(judged(plan, a=BY_HOOK))) == ["delete hook", "apply a"]
