"""One replica's passes over one inventory."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.cluster.cache import CachedReader
from reconciler.cluster.client import CONFIG_MAPS
from reconciler.cluster.errors import ApiError, Halted
from reconciler.controller.backoff import Fights
from reconciler.core.objects import version_number
from reconciler.core.problems import Failure, Problem
from reconciler.core.selectors import EVERYTHING
from reconciler.core.state import Identity, Revision
from reconciler.engine.blame import blamed
from reconciler.engine.custody import Custody
from reconciler.engine.planning import guard, opening
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.engine.status import status
from reconciler.engine.survey import Survey
from reconciler.engine.syncing import sync
from reconciler.execute.control import Control
from reconciler.inventory.store import Store, Stored
from reconciler.report.document import Json, status_document


class Unfit(Failure):
    """The revision is at fault, and not the cluster."""


class Enforcer:
    def __init__(self, reader: CachedReader, identity: Identity, control: Control) -> None:
        self.wake_at: list[float] = []
        """By the server's clock."""
        self.is_moving = False
        self._reader, self._client, self._identity = reader, reader.client, identity
        self._fights = Fights()
        self._control = replace(
            control, leaves=lambda ref: self._fights.objection(ref, self._client.transport.now())
        )
        self._stored: Stored | None = None
        self._applied: Revision | None = None
        """Unlike the recorded revision, this is not moved on by a suspended or failed pass."""

    def recorded(self, *, afresh: bool = False) -> Revision | None:
        if afresh:
            self._stored = None
            self._applied = self._state().state.revision
        return self._state().state.revision

    def vet(self, project: Project) -> None:
        """Raises Unfit for a revision that does not render, or that the prune guards refuse."""
        found = self._survey(Custody(self._client, project, self._state()))
        verdict = Result(project, Level.DRY_RUN)
        guard(found, (), self._control, verdict)
        if verdict.refused:
            raise Unfit(*verdict.errors)

    def enforce(self, project: Project, impatient: Callable[[], bool], *, on_trial: bool) -> Result:
        before = self._client.throttle.traffic
        custody = Custody(self._client, project, self._state())
        found = self._survey(custody)
        self._stored = None
        if project.settings.suspend:
            outcome = opening(found, Level.APPLIED)
            outcome.warnings.append(
                Problem("suspended: nothing is applied or deleted", hint="unset `suspend`")
            )
        else:
            # A sync that releases GPUs surveys again, and deletes by what it finds then.
            with self._reader.asking_afresh():
                if found.pruning.deletions() or found.desire.resolution.lets_go:
                    found = self._survey(custody)
                outcome = sync(found, custody, self._reader, replace(self._control, impatient=impatient))
        if outcome.refused and on_trial:
            raise Unfit(*outcome.errors)
        if on_trial and not self._control.stopping():
            # After a restart on a bad commit, this is the revision to go back to.
            custody.record(project.snapshot.revision)
        self._stored = None if outcome.errors else custody.stored
        self.is_moving = custody.is_moving
        now = self._client.transport.now()
        self._fights.repaired((change.ref for change in outcome.changes if change.drift), now)
        timers = [
            *found.desire.resolution.wake_at,
            *self._fights.next_try(each.ref for each in outcome.drift_left),
        ]
        self.wake_at = [at for at in timers if at > found.now]
        outcome.traffic = self._client.throttle.traffic - before
        base, revision = self._applied, project.snapshot.revision
        if project.settings.suspend:
            self._applied = None if base == revision else base
        elif not outcome.problems:
            self._applied = revision
        return blamed(outcome, base)

    def rows(self, project: Project) -> list[Json]:
        found = Custody(self._client, project, self._state()).survey(self._reader)
        with self._reader.only_looking():
            rows: list[Json] = status_document(opening(found, Level.READ_ONLY), status(found, self._reader))[
                "specs"
            ]
        self._reader.drop_unused()
        return rows

    def _survey(self, custody: Custody) -> Survey:
        try:
            found = custody.survey(self._reader, may_release=self._control.prune)
            # A version that has gone may have a successor, under which the objects live on.
            if found.discovery != self._reader.discovery():
                found = custody.survey(self._reader, may_release=self._control.prune)
            return found
        except (ApiError, Halted):
            raise
        except Failure as error:
            raise Unfit(*error.problems) from None

    def _state(self) -> Stored:
        """Read again only when someone else has written or deleted it."""
        identity, known = self._identity, self._stored
        watched = self._reader.collection(
            CONFIG_MAPS, identity.state_namespace, EVERYTHING, identity.object_name()
        )
        if known and isinstance(watched, list):
            theirs = version_number(watched[0]) if watched else None
            ours = version_number(known.parent) if known.parent else None
            if theirs == ours or (theirs and ours and theirs < ours):
                return known
        self._stored = Store(self._client, identity).load()
        return self._stored
