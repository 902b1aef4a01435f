"""Which revision is enforced: the newest that has passed its checks."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from reconciler.controller.fetcher import Fetched
from reconciler.core.memo import Memo
from reconciler.core.problems import Failure, Problem
from reconciler.core.state import Revision
from reconciler.engine.project import Project, load, load_settings
from reconciler.engine.suspension import says_suspend
from reconciler.source.snapshot import Snapshot, Unreadable


class Revisions:
    def __init__(self, target: str | None, read_commit: Callable[[str], Snapshot]) -> None:
        self.good: Project | None = None
        self.trial: Project | None = None
        """Loaded, and yet to pass a survey and the prune guards."""
        self.newest: Snapshot | None = None
        self.problems: Sequence[Problem] = ()
        """Why the newest is not enforced."""
        self.unreachable: Sequence[Problem] = ()
        self.told_to_suspend = False
        """By the newest reconciler.yaml that could be read, even if its revision is not enforced."""
        self._target, self._read_commit = target, read_commit
        self._memo = Memo()
        self._named: Project | None = None
        self._heard: Snapshot | Unreadable | None = None
        self._not_before = self._fetched_at = 0.0

    @property
    def anchor(self) -> Project | None:
        """A project that at least says which inventory this is about."""
        return self.trial or self.good or self._named

    @property
    def suspended(self) -> bool:
        """What was committed under `suspend` is not applied until a revision that lifts it passes."""
        return self.told_to_suspend or bool(self.good and self.good.settings.suspend)

    def consider(self, fetched: Fetched | None) -> None:
        if fetched is None or fetched.started < self._not_before:
            return
        self._fetched_at = fetched.started
        self.unreachable = fetched.result.problems if isinstance(fetched.result, Failure) else ()
        if isinstance(fetched.result, Snapshot | Unreadable) and fetched.result is not self._heard:
            self._heard, said = fetched.result, says_suspend(fetched.result.files, self._target)
            self.told_to_suspend = self.told_to_suspend if said is None else said
        if isinstance(fetched.result, Failure) or fetched.result is self.newest:
            return
        self.newest, self.trial, self.problems = fetched.result, None, ()
        try:
            named = load_settings(self.newest, self._target)
            _ = named.identity
            self._named = named
            self.trial = load(self.newest, self._target, self._memo, self.good)
        except Failure as error:
            self.problems = error.problems

    def accept(self) -> None:
        self.good, self.trial = self.trial or self.good, None

    def reject(self, problems: Sequence[Problem]) -> None:
        if self.trial and self.trial.snapshot is self.newest:
            self.problems = problems
        self.trial = None

    def retry(self) -> None:
        """Looks at the newest again: a refusal may have hung on the cluster."""
        self.newest = None

    def elected(self, recorded: Revision | None) -> bool:
        """Drops what may be older than the last leader's revision; then, True: a fetch must come first."""
        if recorded is None or _is_at(self.good, recorded):
            return False
        if _is_at(self.trial, recorded):
            self.good = None
            return False
        self._named, self.good, self.trial, self.newest = self.anchor, None, None, None
        self._not_before = time.monotonic()
        return True

    def fall_back(self, recorded: Revision | None) -> None:
        """With nothing to enforce, takes up the revision that the cluster's state records."""
        if (
            recorded
            and not recorded.dirty
            and not (self.good or self.trial)
            and self._fetched_at >= self._not_before
        ):
            with suppress(Failure):
                project = load(self._read_commit(recorded.commit), self._target)
                if self._named and project.identity == self._named.identity:
                    self.trial = project


def _is_at(project: Project | None, recorded: Revision) -> bool:
    revision = project.snapshot.revision if project else None
    return revision is not None and revision.commit == recorded.commit
