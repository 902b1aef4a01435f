"""Runs a project's sweeps. They touch nothing of any inventory, so they need no Lease and no state."""

from collections.abc import Iterable

from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.reader import Reader, unknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import CRD, NAMESPACE, Resource
from reconciler.core.problems import Problem
from reconciler.core.sweep import Sweep, Tally
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.execute.control import Control
from reconciler.execute.sweeper import Sweeper
from reconciler.inventory.store import footprints


def sweeps_of(project: Project, *, scheduled_too: bool = False) -> list[Sweep]:
    every = (sweep for kind, specs in project.kinds() for sweep in kind.sweeps(specs))
    return [sweep for sweep in every if scheduled_too or not sweep.scheduled]


def collect(
    project: Project,
    sweeps: Iterable[Sweep],
    client: Client,
    reader: Reader,
    control: Control,
    *,
    dry_run: bool = False,
) -> Result:
    result = Result(project, Level.DRY_RUN if dry_run else Level.APPLIED)
    for sweep in sweeps:
        tally, discovery = Tally(sweep, dry_run), reader.discovery()
        if not dry_run and isinstance(discovery.find(sweep.api_version, sweep.kind), Unknown):
            # Its CRD may have come since the discovery was read.
            discovery = discover(client.transport)
        resource = discovery.find(sweep.api_version, sweep.kind)
        spared = (
            resource if isinstance(resource, Unknown) else _containers_in_use(client, discovery, resource)
        )
        if isinstance(spared, Unknown):
            message, _, hint = spared.why.partition("; ")
            tally.errors[tally.problem(message, hint)] = None
        elif isinstance(resource, Resource):
            Sweeper(client, discovery, control, tally, spared).run(resource)
        result.tallies.append(tally)
        result.warnings += tally.warnings
        result.errors += tally.errors
        if control.stopping():
            result.errors.append(Problem("stopped before the end; the next run goes on from here"))
            break
    result.traffic = client.throttle.traffic
    return result


def _containers_in_use(client: Client, discovery: Discovery, resource: Resource) -> set[str] | Unknown:
    """Deleting a Namespace or a CRD would delete what any project has in it."""
    if resource.group_kind not in (NAMESPACE, CRD):
        return set()
    try:
        namespaces, kinds = footprints(client)
    except ApiError as error:
        return unknown(error)
    served = (found[0] for (group, kind), found in discovery.served.items() if f"{kind}.{group}" in kinds)
    return (
        namespaces if resource.group_kind == NAMESPACE else {f"{r.plural}.{r.group_kind[0]}" for r in served}
    )
