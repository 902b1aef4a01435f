"""Runs a project's sweeps. They touch nothing of any inventory, so they need no Lease and no state."""

from collections.abc import Collection, Iterable

from reconciler.apps.allow import objection
from reconciler.cluster.client import Client
from reconciler.cluster.discovery import Discovery, discover
from reconciler.cluster.errors import ApiError
from reconciler.cluster.reader import Reader, unknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import CRD, NAMESPACE, Resource
from reconciler.core.problems import Problem, of_app
from reconciler.core.sweep import Sweep, Tally
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.execute.control import Control
from reconciler.execute.sweeper import Sweeper
from reconciler.inventory.store import footprints


def sweeps_of(
    project: Project, apps: Collection[str] | None = None, *, scheduled_too: bool = False
) -> list[Sweep]:
    chosen = [spec for spec in project.specs if apps is None or spec.document.app in apps]
    every = (sweep for kind, specs in project.kinds(chosen) for sweep in kind.sweeps(specs))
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
    apps = {spec.key: project.apps[spec.document.app] for spec in project.specs}
    for sweep in sweeps:
        app = apps.get(sweep.spec)
        if app is None:
            continue
        tally, discovery = Tally(sweep, dry_run), reader.discovery()
        if not dry_run and isinstance(discovery.find(sweep.api_version, sweep.kind), Unknown):
            # Its CRD may have come since the discovery was read.
            discovery = discover(client.transport)
        resource = discovery.find(sweep.api_version, sweep.kind)
        # With no cluster, a custom kind was taken to be namespaced.
        if (
            app.allow
            and isinstance(resource, Resource)
            and not resource.namespaced
            and (why := objection(app.allow, resource.group_kind, ""))
        ):
            resource = Unknown(f"is not allowed: {why}")
        spared = (
            resource if isinstance(resource, Unknown) else _containers_in_use(client, discovery, resource)
        )
        if isinstance(spared, Unknown):
            message, _, hint = spared.why.partition("; ")
            tally.errors[tally.problem(message, hint)] = None
        elif isinstance(resource, Resource):
            Sweeper(client.acting_as(app.account), discovery, control, tally, spared).run(resource)
        result.tallies.append(tally)
        result.warnings += of_app(app.name, tally.warnings)
        result.errors += of_app(app.name, tally.errors)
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
