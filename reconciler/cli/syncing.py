"""The way from `sync`'s options to its result, for one target or for every one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from reconciler.cli import groups
from reconciler.cli.every_target import on_each, result_documents
from reconciler.cli.notifying import notifying
from reconciler.cli.session import stop_signals
from reconciler.cluster.client import Client
from reconciler.core.problems import Failure, failure
from reconciler.engine import commands
from reconciler.engine.operating import sync_or_order
from reconciler.engine.project import Project, load_settings
from reconciler.engine.result import Result
from reconciler.engine.review import sync_saved
from reconciler.engine.saved import SavedPlan
from reconciler.engine.suspension import read_to_sync
from reconciler.execute.control import Control
from reconciler.plan.inputs import Policy
from reconciler.report.document import Json
from reconciler.report.redact import masking
from reconciler.report.targets import combined
from reconciler.source.signed import names_the_project
from reconciler.source.snapshot import Snapshot
from reconciler.source.source import Source


@dataclass(frozen=True)
class Syncing:
    source: Source
    cluster: groups.Cluster
    policy: Policy
    timeout: float
    apps: Sequence[str]
    saved: SavedPlan | None

    def one(self, target: str | None) -> Result:
        with notifying(self.source, target, self.cluster) as notify:
            with (
                commands.mistakes_first(read_to_sync(self.source.read, target), target) as project,
                self.cluster.session(project, writes=True, timeout=self.timeout) as (client, control),
            ):
                result = self._sync(project, client, control)
            notify(result)
        return result

    def every_target(self) -> Json:
        read: Snapshot | Failure
        with notifying(self.source, None, self.cluster, all_targets=True):
            try:
                read = self.source.read()
            except Failure as error:
                read = error
            bare = load_settings(names_the_project(read), None)
        with stop_signals() as stopping:
            results = on_each(bare.settings, partial(self._among_all, read, stopping), in_order=True)
        return combined(result_documents(bare, results))

    def _among_all(
        self, read: Snapshot | Failure, stopping: Callable[[], bool], target: str | None
    ) -> Result:
        def snapshot() -> Snapshot:
            if isinstance(read, Failure):
                raise read
            return read

        if stopping():
            raise failure("stopped before it began")
        with notifying(self.source, target, self.cluster, all_targets=True) as notify:
            with (
                commands.mistakes_first(read_to_sync(snapshot, target), target) as project,
                self.cluster.connect_among_all(project, writes=True) as client,
            ):
                result = self._sync(project, client, Control(self.timeout, stopping=stopping))
            notify(result)
        return result

    def _sync(self, project: Project, client: Client, control: Control) -> Result:
        saved, is_deep = self.saved, self.policy.is_deep or self.saved is not None
        project = commands.loaded_for(project, client, deep=is_deep)
        policy = replace(self.policy, only=project.named(self.apps), is_deep=is_deep)
        if not saved:
            return sync_or_order(project, self.source, client, policy, control)
        if policy.only not in (None, frozenset(saved.apps or ())):
            raise failure(
                "refused: the plan was made for other apps", hint="pass --app to `plan --out` instead"
            )
        return sync_saved(saved, project, self.source, client, policy, control, masking)
