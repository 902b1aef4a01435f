"""The two passes of a saved plan: making it, and a sync that does just what it says."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from reconciler.cluster.client import NAMESPACES, Client
from reconciler.cluster.errors import ApiError
from reconciler.cluster.reader import Reader
from reconciler.core.objects import Manifest, dig
from reconciler.core.problems import Problem, raise_any
from reconciler.engine import binding
from reconciler.engine.blame import blamed
from reconciler.engine.collecting import sweeps_of
from reconciler.engine.custody import Custody
from reconciler.engine.passes import sync_pass
from reconciler.engine.planning import plan
from reconciler.engine.project import Project
from reconciler.engine.result import Result
from reconciler.engine.saved import PLAN_AGAIN, Cluster, SavedPlan
from reconciler.engine.survey import Survey
from reconciler.execute.control import Control
from reconciler.source.source import Source

Masking = Callable[[Iterable[Manifest]], binding.Mask]
"""Gives the mask for the values of these Secrets."""


def plan_to_save(
    project: Project, client: Client, control: Control, masking: Masking, *, deep: bool
) -> tuple[Result, SavedPlan | None]:
    """A plan with errors is not saved."""
    found = Custody(client, project).survey(Reader(client), may_release=control.prune)
    outcome = blamed(plan(found, client, control, deep=deep), found.state.revision)
    outcome.warnings += _without_gc(project, control)
    outcome.traffic = client.throttle.traffic
    if outcome.problems:
        return outcome, None
    identity, mask = project.identity, masking(outcome.secrets)
    cluster = _cluster(client)
    return outcome, SavedPlan(
        project=identity.name,
        target=identity.target,
        state_namespace=identity.state_namespace,
        cluster=Cluster(server=mask(cluster.server), uid=cluster.uid),
        source=binding.origin_of(project, meets_secrets=bool(outcome.secrets)),
        prune=control.prune,
        allow_mass_delete=control.allow_mass_delete,
        steps=binding.steps_of(found, outcome, mask),
    )


def sync_saved(
    saved: SavedPlan, project: Project, source: Source, client: Client, control: Control, masking: Masking
) -> Result:
    control = replace(control, prune=saved.prune, allow_mass_delete=saved.allow_mass_delete)
    # These come before the Lease, which would be a write to the wrong cluster.
    _refuse(binding.other_project(saved, project.identity))
    _refuse(
        [
            *binding.other_source(saved.source, project),
            *binding.other_cluster(saved.cluster, _cluster(client)),
        ]
    )
    started = False

    def vet(found: Survey) -> None:
        nonlocal started
        fresh = plan(found, client, control)
        mask = masking(fresh.secrets)
        if started:
            _refuse(map(mask, binding.additions(saved, fresh)), "stopped part of the way")
            return
        failures = [replace(each, message=mask(each.message)) for each in fresh.problems]
        _refuse(map(mask, binding.departures(saved, found, fresh, mask)), also=failures)
        started = True

    outcome = sync_pass(project, source, client, control, vet)
    outcome.warnings += _without_gc(project, control)
    return outcome


def _refuse(reasons: Iterable[str], verdict: str = "refused", also: Iterable[Problem] = ()) -> None:
    problems = [Problem(f"{verdict}: {reason}") for reason in reasons]
    if problems:
        problems[-1] = replace(problems[-1], hint=PLAN_AGAIN)
    raise_any([*problems, *also])


def _without_gc(project: Project, control: Control) -> list[Problem]:
    message = "a saved plan runs no GC policy, as what is due changes by the second"
    return [Problem(message, hint="run `reconciler gc`")] if control.prune and sweeps_of(project) else []


def _cluster(client: Client) -> Cluster:
    try:
        uid = dig(client.get(NAMESPACES, "", "kube-system"), "metadata", "uid")
    except ApiError as error:
        if not error.lacks_right:
            raise
        uid = None
    return Cluster(server=client.transport.host, uid=uid)
