"""What each command adds around `reconcile`: the Lease, its refusals and the GC policies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.lease import Leases
from reconciler.cluster.reader import Reader
from reconciler.core.controls import EVERY_APP
from reconciler.core.problems import Failure, Problem, failure
from reconciler.core.text import some
from reconciler.engine import suspension
from reconciler.engine.collecting import collect, sweeps_of
from reconciler.engine.planning import Request
from reconciler.engine.project import Project, load, load_settings, with_sound_root
from reconciler.engine.reconcile import reconcile, see_runs_through
from reconciler.engine.result import Result
from reconciler.execute.control import Control
from reconciler.execute.executor import TERMINATING
from reconciler.execute.verdicts import Depth
from reconciler.inventory.inventory import Inventory
from reconciler.plan.change import describe_revision
from reconciler.plan.inputs import Policy
from reconciler.source.snapshot import Snapshot
from reconciler.source.source import Source


def built_for(project: Project, client: Client) -> Project:
    """Completes an early load."""
    return with_sound_root(project.with_cluster(Reader(client)))


@contextmanager
def mistakes_first(snapshot: Snapshot, target: str | None) -> Iterator[Project]:
    """Gives the settings, for `loaded_for`. Until then, the root's mistakes go before any other failure."""
    project = None
    try:
        yield (project := load_settings(snapshot, target))
    except Failure:
        if not (project and project.loader.apps):
            load(snapshot, target, early=True)
        raise


def loaded_for(bare: Project, client: Client, *, deep: bool = False) -> Project:
    """Unless it is `deep`, an app that the state has a receipt for is not rendered."""
    inventory = Inventory(client, bare.identity, bare.former)
    state = replace(inventory.state, receipts={}) if deep else inventory.state
    return with_sound_root(replace(bare.loaded_for(Reader(client), state), inventory=inventory))


def request_for(
    project: Project, client: Client, policy: Policy | None = None, control: Control | None = None
) -> Request:
    """One that only reads."""
    return Request(
        project,
        project.inventory or Inventory(client, project.identity, project.former),
        Reader(client),
        policy or Policy(),
        control or Control(),
    )


@contextmanager
def writing(
    project: Project, client: Client, policy: Policy, control: Control, role: str
) -> Iterator[Request]:
    identity, former, leases = project.identity, project.former, Leases(client, role)
    inventory = project.inventory or (Inventory(client, identity, former) if former else None)
    try:
        writer = leases.acquire(
            inventory.identities if inventory else (identity,), control.timeout, control.stopping
        )
        if project.inventory:
            project.inventory.begin()
        request = request_for(project, client, policy, control)
        inventory = request.inventory
        yield replace(request, writer=writer, depth=Depth.DELETIONS)
    finally:
        leases.release(delete=inventory.ended if inventory else ())


def plan(request: Request) -> Result:
    """A policy that cannot be counted, for want of a right or of a CRD yet to come, does not fail a plan."""
    result = reconcile(request)
    sweeps = (
        sweeps_of(result.project, result.applied - result.standing.keys()) if request.policy.prune else []
    )
    counted = collect(
        result.project, sweeps, request.reader.client, request.reader, request.control, dry_run=True
    )
    result.tallies = [tally for tally in counted.tallies if not tally.errors]
    result.warnings += counted.warnings + counted.errors
    return replace(result, traffic=counted.traffic)


def sync(
    project: Project,
    source: Source,
    client: Client,
    policy: Policy,
    control: Control,
    reviewed: Callable[[Request], Request] | None = None,
) -> Result:
    """A `reviewed` sync runs no GC policy, since no plan shows what one would delete."""
    if project.settings.suspend:
        raise suspension.refusal()
    with writing(project, client, policy, control, "sync") as request:
        refuse_stale_checkout(request, source)
        if paused := request.inventory.controls.in_force(client.transport.now()).get(EVERY_APP):
            raise suspension.Declined(
                Problem(f"refused: the project is {paused}", hint="`reconciler resume` ends that")
            )
        result = reconcile(reviewed(request) if reviewed else request)
        if policy.wait and not reviewed:
            result = see_runs_through(request, result)
        project, applied = (
            result.project,
            result.applied - result.standing.keys() if policy.prune and not reviewed else set(),
        )
        if sweeps_of(project, applied - result.finished):
            result.warnings.append(Problem("the GC policies did not run, because of the errors"))
        if (sweeps := sweeps_of(project, applied & result.finished)) and request.writer:
            collected = collect(project, sweeps, request.writer, request.reader, control)
            result.tallies, result.errors = collected.tallies, result.errors + collected.errors
            result.warnings += collected.warnings
    return replace(result, traffic=client.throttle.traffic)


def refuse_stale_checkout(request: Request, source: Source) -> None:
    own, synced = request.project.snapshot.revision, request.inventory.state.revision
    if own and synced and source.is_behind(own, synced):
        raise suspension.Declined(
            Problem(
                f"refused: the cluster is at {describe_revision(replace(synced, dirty=False))}, "
                f"and this checkout ({own.commit[:7]}) is behind it",
                hint=f"pull first; or, to go back on purpose, pass --ref {own.commit[:12]}",
            )
        )


def destroy(project: Project, client: Client, control: Control, *, orphan: bool, dry_run: bool) -> Result:
    """A sync of nothing, and then the end of the state. `project` holds settings alone."""
    policy = Policy(allow_mass_delete=True, wait=True, destroy="orphan" if orphan else "delete")
    project = project.with_cluster(Reader(client))
    request = _undamaged(request_for(project, client, policy, control))
    if dry_run or not request.inventory.exists:
        result = reconcile(request)
        result.warnings += [Problem(f"the cluster has no state of {project.identity}")] * (
            not request.inventory.exists
        )
        return result
    with writing(project, client, policy, control, "destroy") as request:
        result = reconcile(_undamaged(request))
        if left := [ref for ref, why in result.staying.items() if why != TERMINATING and not result.problems]:
            result.errors.append(Problem(f"still in use: {some(left)}", hint="run destroy again later"))
        if not result.problems and request.writer:
            request.inventory.delete(request.writer)
    return replace(result, traffic=client.throttle.traffic)


def _undamaged(request: Request) -> Request:
    if request.inventory.stored.damaged:
        raise failure(
            "refused: the project's state is damaged, so nothing says what to remove",
            hint="`reconciler sync` rebuilds it; then destroy again",
        )
    return request
