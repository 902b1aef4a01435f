"""What each command does against a cluster, from the Lease to the outcome."""

from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.reader import Reader
from reconciler.core.problems import Problem, failure
from reconciler.engine import suspension
from reconciler.engine.blame import blamed
from reconciler.engine.collecting import collect, sweeps_of
from reconciler.engine.custody import Custody, Vet, exclusively
from reconciler.engine.planning import opening, plan
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.engine.status import Row, status
from reconciler.engine.syncing import sync
from reconciler.execute.control import Control
from reconciler.plan.change import describe_revision
from reconciler.source.source import Source


def plan_pass(project: Project, client: Client, control: Control, *, deep: bool = False) -> Result:
    found = Custody(client, project).survey(Reader(client), may_release=control.prune)
    outcome = blamed(plan(found, client, control, deep=deep), found.state.revision)
    # A policy that cannot be counted, for want of a right or of a CRD yet to come, does not fail a plan.
    counted = Result(project, outcome.level)
    collect(sweeps_of(project) if control.prune else (), client, found.discovery, control, counted)
    outcome.tallies = [tally for tally in counted.tallies if not tally.errors]
    outcome.warnings += counted.warnings + counted.errors
    return _with_traffic(outcome, client)


def sync_pass(
    project: Project, source: Source, client: Client, control: Control, vet: Vet | None = None
) -> Result:
    """With `vet`, no GC policy runs, since no survey shows what one would delete."""
    if project.settings.suspend:
        raise suspension.refusal()
    reader = Reader(client)
    with exclusively(client, project, "sync", control):
        custody = Custody(client, project, vet=vet)
        _refuse_stale_checkout(project, source, custody)
        found = custody.survey(reader, may_release=control.prune)
        outcome = sync(found, custody, reader, control)
        sweeps = sweeps_of(project) if control.prune and not vet else []
        if sweeps and outcome.problems:
            outcome.warnings.append(Problem("the GC policies did not run, because of the errors"))
        else:
            collect(sweeps, client, found.discovery, control, outcome)
    return _with_traffic(blamed(outcome, found.state.revision), client)


def gc_pass(project: Project, client: Client, control: Control, *, dry_run: bool) -> Result:
    outcome = Result(project, Level.DRY_RUN if dry_run else Level.APPLIED)
    collect(sweeps_of(project, scheduled_too=True), client, Reader(client).discovery(), control, outcome)
    return _with_traffic(outcome, client)


def status_pass(project: Project, client: Client) -> tuple[Result, list[Row]]:
    reader = Reader(client)
    found = Custody(client, project).survey(reader)
    return opening(found, Level.READ_ONLY), status(found, reader)


def _refuse_stale_checkout(project: Project, source: Source, custody: Custody) -> None:
    own, synced = project.snapshot.revision, custody.state.revision
    if own and synced and source.is_behind(own, synced):
        raise failure(
            f"refused: the cluster is at {describe_revision(replace(synced, dirty=False))}, "
            f"and this checkout ({own.commit[:7]}) is behind it",
            hint=f"pull first; or, to go back on purpose, pass --ref {own.commit[:12]}",
        )


def _with_traffic(outcome: Result, client: Client) -> Result:
    outcome.traffic = client.throttle.traffic
    return outcome
