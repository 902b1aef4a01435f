"""Which revision is enforced: the newest that has passed its checks."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from reconciler.apps.dormancy import is_vouched_for
from reconciler.controller.fetcher import Fetched
from reconciler.core.memo import Memo
from reconciler.core.problems import Failure, Problem, TerminalError
from reconciler.core.state import ROOT, Revision, State
from reconciler.engine.project import Project, load, load_leniently, load_settings
from reconciler.engine.suspension import says_suspend
from reconciler.source.signed import Untrusted
from reconciler.source.snapshot import Snapshot, Unreadable

log = logging.getLogger(__name__)
# Up to this many objects stay loaded, so that repairing their drift starts no program.
_MOST_KEPT = 5_000


class Revisions:
    def __init__(self, target: str | None, state_of: Callable[[Project], State]) -> None:
        """`state_of` gives the state whose receipts a load goes by."""
        self.good: Project | None = None
        self.candidate: Project | None = None
        """Loaded, and yet to pass the prune guards."""
        self.newest: Snapshot | None = None
        self.problems: Sequence[Problem] = ()
        """Why the newest is not enforced."""
        self.may_pass_later = False
        """Nothing shows that the newest is itself at fault, so it is worth another try."""
        self.unreachable: Sequence[Problem] = ()
        self.newest_suspends = False
        """By the newest reconciler.yaml that could be read, even if its revision is not enforced."""
        self.is_resting = False
        """Then only the settings are read."""
        self._target, self._memo, self._state_of = target, Memo(), state_of
        self._identified: Project | None = None
        self._with_broken_root: Project | None = None
        self._last_read: Snapshot | Failure | None = None
        self._fetch_needed_after: float | None = None
        self._taken: Fetched | None = None
        self._unshed = 0
        """How many objects the last shedding has left, so that it is not tried for those again."""

    @property
    def identified(self) -> Project | None:
        """A project that at least says which inventory this is about."""
        return self.candidate or self.good or self._identified

    @property
    def suspended(self) -> bool:
        """What was committed under `suspend` is not applied until a revision that lifts it passes."""
        return self.newest_suspends or bool(self.good and self.good.settings.suspend)

    @property
    def awaits_fetch(self) -> bool:
        return self._fetch_needed_after is not None

    def is_new(self, fetched: Fetched | None) -> bool:
        return bool(
            fetched and fetched is not self._taken and fetched.started >= (self._fetch_needed_after or 0.0)
        )

    def rest(self) -> None:
        """Lets go of all that was loaded. It reads again once it is `elected`."""
        if named := self.identified:
            self._identified = named.bare()
        self.good = self.candidate = self._with_broken_root = None
        self.is_resting, self.may_pass_later, self._memo = True, False, Memo()

    def take(self, fetched: Fetched | None) -> bool:
        """Loads what is new. Returns whether anything was."""
        if fetched is None or not self.is_new(fetched):
            return False
        self._taken, result, self._fetch_needed_after = fetched, fetched.result, None
        has_lost_trust = self._drop_distrusted()
        if isinstance(result, Untrusted):
            self._refuse(result)
            return has_lost_trust
        if isinstance(result, Snapshot | Unreadable) and result is not self._last_read:
            self._last_read, said = result, says_suspend(result.files, self._target)
            self.newest_suspends = self.newest_suspends if said is None else said
        self.unreachable = result.problems if isinstance(result, Failure) else ()
        if isinstance(result, Failure) or (result is self.newest and not has_lost_trust):
            return has_lost_trust
        self.newest = result
        self.load_newest()
        return True

    def _drop_distrusted(self) -> bool:
        """What is left is as after a restart, so `fall_back` reads again whatever still counts."""
        if problem := self.good.snapshot.lost_trust() if self.good else None:
            log.error("no longer enforced: %s", problem)
            self.good = None
        return bool(problem)

    def _refuse(self, refusal: Untrusted) -> None:
        """Its settings may not suspend the project, nor say which one it is."""
        self.newest, self.problems, self.unreachable = Snapshot({}, refusal.revision), refusal.problems, ()
        self.candidate = self._with_broken_root = None
        self.may_pass_later = False
        if not self.identified and (signed := refusal.last_signed()):
            self.newest_suspends = bool(says_suspend(signed.files, self._target))
            with suppress(Failure):
                named = load_settings(signed, self._target)
                _ = named.identity
                self._identified = named

    def load_newest(self) -> None:
        self.candidate = self._with_broken_root = None
        self.problems, self.may_pass_later = (), False
        if self.newest is None:
            return
        try:
            named = load_settings(self.newest, self._target)
            _ = named.identity
            self._identified = named
        except Failure as error:
            self.problems = error.problems
        if self.is_resting:
            return
        try:
            state = self._state_of(self._identified) if self._identified else None
            project = load_leniently(
                self.newest, self._target, self._memo, self.good, early=True, state=state
            )
            root = project.apps[ROOT].contents
            self.problems = (() if root.is_deferred else root.problems) or self.problems
            if not self.problems:
                self.candidate = project
            elif project.apps[ROOT].problems and project.settings.name:
                self._with_broken_root = project
            apps = project.apps.values()
        except Exception as error:
            self.problems, apps = as_failure(error).problems, {}.values()
        self.may_pass_later = any(
            each.transient for each in (*self.problems, *(each for app in apps for each in app.problems))
        )

    def admit_broken_root(self) -> None:
        """For a project whose apps go on without it."""
        self.candidate, self._with_broken_root = self.candidate or self._with_broken_root, None

    def accept(self) -> None:
        if self.candidate and self._is_newest(self.candidate):
            root = self.candidate.apps[ROOT]
            self.problems = () if root.contents.is_deferred else root.problems
        self.good, self.candidate = self.candidate, None

    def shed(self, last: Project, state: State) -> bool:
        """Lets go of the documents of settled apps, once the `last` pass had many. Returns whether it did."""
        apps = (app for app in last.loaded_apps if app.is_leaf and is_vouched_for(app, state))
        held = sum(state.receipts[app.name].objects for app in apps)
        self._unshed = min(self._unshed, held)
        if not self.good or held <= self._unshed + _MOST_KEPT:
            return False
        self.good, self._unshed = self.good.shed(state), held
        return True

    def reject(self, error: Failure) -> None:
        if self.candidate and self._is_newest(self.candidate):
            self.problems, self.may_pass_later = error.problems, not isinstance(error, TerminalError)
        self.candidate = None

    def _is_newest(self, project: Project) -> bool:
        return self.newest is not None and project.snapshot.checkout is self.newest.checkout

    def elected(self, recorded: Revision | None) -> None:
        """A new leader must not go back behind its predecessor.

        Unless the state records a revision that this replica has, it forgets what it has and fetches first.
        That includes a state that is gone, since the project may have a new name by now.
        """
        # Its predecessor may have seen these mended, and the fetch that follows tells.
        self.unreachable = ()
        if _is_at(self.good, recorded):
            return
        if not _is_at(self.candidate, recorded):
            self._identified, self.candidate, self.newest = self.identified, None, None
            self._with_broken_root, self.problems = None, ()
            self._fetch_needed_after = time.monotonic()
        self.good = None

    def fall_back(self, state: State) -> None:
        """With nothing to enforce, takes up the revision that the cluster's state records.

        The root may lag behind that, and the other apps must not go back with it.
        """
        named, recorded, has_apps = self._identified, state.revision, bool(state.apps.keys() - {ROOT})
        commit = recorded.commit if has_apps and recorded and not recorded.dirty else state.applied_at(ROOT)
        if named and commit and not (self.good or self.candidate or self.awaits_fetch):
            with suppress(Failure):
                snapshot = named.snapshot.at(commit)
                project = (
                    load_leniently(snapshot, self._target, previous=named, early=True, state=state)
                    if has_apps
                    else load(snapshot, self._target, early=True, state=state)
                )
                if project.identity in (named.identity, named.former):
                    self.candidate = project


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    log.exception("internal error in a pass")
    return Failure(Problem(f"internal error ({type(error).__name__})", transient=True))


def _is_at(project: Project | None, recorded: Revision | None) -> bool:
    revision = project.snapshot.revision if project else None
    return revision is not None and recorded is not None and revision.commit == recorded.commit
