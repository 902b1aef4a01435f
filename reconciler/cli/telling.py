"""From what became of a sync to its news, and on to the receivers."""

from contextlib import suppress

from reconciler.cli import groups
from reconciler.cluster.client import Client
from reconciler.cluster.credentials import Access
from reconciler.core.problems import Failure
from reconciler.engine.project import Project, load_settings
from reconciler.engine.result import Result
from reconciler.notify import news
from reconciler.notify.notifier import Notifier
from reconciler.notify.store import Store, synced_from
from reconciler.report.document import result_document
from reconciler.report.redact import Redactor
from reconciler.source.signed import Untrusted
from reconciler.source.snapshot import Snapshot, Unreadable
from reconciler.source.source import Source


class Teller:
    def __init__(
        self, source: Source, target: str | None, cluster: groups.Cluster, label: str, seconds: float
    ) -> None:
        self._source, self._target, self._cluster, self._label = source, target, cluster, label
        self._seconds = seconds

    def passed(self, result: Result) -> None:
        self._tell(result.project, news.of_pass(result, result_document(result), ("source", "revision")))

    def failed(self, error: Failure) -> None:
        snapshot = self._source.last
        cause: news.Cause = "revision"
        revision = snapshot.revision if snapshot else None
        if isinstance(error, Untrusted):
            snapshot, revision = error.last_signed(), error.revision
        elif snapshot is None:
            snapshot, cause = Snapshot(error.files) if isinstance(error, Unreadable) else None, "source"
        errors = [Redactor().text(str(each)) for each in error.problems]
        if project := self._named_by(snapshot):
            self._tell(project, news.of_trouble(project.identity.name, cause, revision, errors))
            return
        with Client(Access(self._cluster.kubeconfig, self._cluster.context, None, False)) as client:
            for identity in synced_from(client, self._label):
                self._send(
                    Notifier(),
                    Store(client, identity),
                    news.of_trouble(identity.name, cause, revision, errors),
                )

    def _named_by(self, snapshot: Snapshot | None) -> Project | None:
        with suppress(Failure):
            if snapshot and (project := load_settings(snapshot, self._target)).identity:
                return project
        return None

    def _tell(self, project: Project, found: news.News) -> None:
        notifier = Notifier()
        notifier.follow(project.settings.notify)
        if notifier.has_receivers:
            with self._cluster.connect(project, attended=False) as client:
                self._send(notifier, Store(client, project.identity, self._label), found)

    def _send(self, notifier: Notifier, store: Store, found: news.News) -> None:
        notifier.lead(store)
        notifier.report(found)
        notifier.finish(self._seconds)
