"""The one thread that loads revisions, contends for the Lease and makes passes."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from reconciler.cluster.cache import CachedReader
from reconciler.cluster.client import Client
from reconciler.controller.alarm import Alarm, is_saved_state, may_change_a_plan
from reconciler.controller.allocations import Allocations
from reconciler.controller.backoff import pause_after
from reconciler.controller.collector import Collector
from reconciler.controller.enforcer import Enforcer, Unfit
from reconciler.controller.fetcher import Fetcher
from reconciler.controller.leadership import POLL, Leadership
from reconciler.controller.recorder import Herald
from reconciler.controller.revisions import Revisions
from reconciler.controller.status_store import Board
from reconciler.core.objects import Manifest, format_time
from reconciler.core.problems import Failure, Problem
from reconciler.engine.custody import former_identity
from reconciler.engine.project import Project
from reconciler.engine.result import Level, Result
from reconciler.engine.suspension import suspended
from reconciler.execute.control import Control
from reconciler.report.document import heading
from reconciler.source.snapshot import Snapshot

log = logging.getLogger(__name__)

LOOK = "look"
"""Someone reads the page. It is the one wake-up that makes no pass."""


@dataclass
class _Post:
    """All that belongs to one inventory."""

    leadership: Leadership
    reader: CachedReader
    enforcer: Enforcer
    allocations: Allocations
    collector: Collector

    def is_for(self, project: Project) -> bool:
        return (self.leadership.identity, self.leadership.former) == (
            project.identity,
            former_identity(project),
        )

    def leave(self) -> None:
        self.collector.close()
        self.allocations.close(leading=self.leadership.leads)
        self.leadership.resign()
        self.reader.close()


@dataclass
class Loop:
    alarm: Alarm
    fetcher: Fetcher
    revisions: Revisions
    board: Board
    herald: Herald
    control: Control
    interval: float
    connect: Callable[[Project], Client]

    def __post_init__(self) -> None:
        self._client: Client | None = None
        self._post: _Post | None = None
        self._failures = 0
        self._retry_at: float | None = None
        self._shown: Project | None = None

    def run(self) -> None:
        """Until `control.stopping`. Only a failure to find the cluster's credentials ends it sooner."""
        try:
            while not self.control.stopping():
                triggers = self.alarm.wait(self._patience())
                if not self.control.stopping():
                    self._turn(triggers | self._timers_due())
        finally:
            if self._post:
                self._post.leave()
            if self._client:
                self._client.transport.close()

    def wake_others(self) -> None:
        if post := self._post:
            post.leadership.wake_others()

    def _deadlines(self) -> dict[str, float]:
        """Seconds from now."""
        post, waits = self._post, {}
        if self._retry_at is not None:
            waits["retry"] = self._retry_at - time.monotonic()
        if post and post.leadership.leads and post.enforcer.wake_at:
            waits["timer"] = min(post.enforcer.wake_at) - post.reader.client.transport.now()
        return waits

    def _patience(self) -> float:
        return max(0.0, min([POLL, *self._deadlines().values()]))

    def _timers_due(self) -> set[str]:
        return {reason for reason, seconds in self._deadlines().items() if seconds <= 0}

    def _turn(self, triggers: set[str]) -> None:
        revisions = self.revisions
        if "retry" in triggers and not (revisions.good or revisions.trial):
            revisions.retry()
        try:
            revisions.consider(self.fetcher.latest)
        except Exception as error:
            log.exception("internal error while loading a revision")
            revisions.problems = [Problem(f"internal error ({type(error).__name__})")]
        if revisions.told_to_suspend and self._post:
            self._post.collector.follow(None)
        if revisions.anchor:
            self._serve(self._post_for(revisions.anchor), triggers)
        self._publish()

    def _serve(self, post: _Post, triggers: set[str]) -> None:
        started = time.monotonic()
        try:
            self._contend(post, triggers)
            if triggers - {LOOK}:
                self._retry_at, post.enforcer.wake_at = None, []
                self._pass(post, triggers - {LOOK}, started)
            if LOOK in triggers or (self.revisions.good is not self._shown and not self.alarm.is_ringing):
                self._show(post)
        except Failure as error:
            self._broke_off(post, list(error.problems), triggers, started)
        except Exception as error:
            log.exception("internal error in a pass")
            self._broke_off(post, [Problem(f"internal error ({type(error).__name__})")], triggers, started)

    def _broke_off(self, post: _Post, problems: list[Problem], triggers: set[str], started: float) -> None:
        if project := self.revisions.anchor:
            outcome = Result(project, Level.APPLIED, errors=problems)
            self.herald.passed(outcome, triggers, time.monotonic() - started)
        self._failed(post)

    def _post_for(self, project: Project) -> _Post:
        if self._post and self._post.is_for(project):
            return self._post
        if self._post:
            self._post.leave()
        client = self._client = self._client or self.connect(project)
        place = project.identity, former_identity(project)
        reader = CachedReader(client, self._hear)
        self._post = post = _Post(
            Leadership(client, *place, lambda: self.alarm.ring("lease"), self.fetcher.wake),
            reader,
            Enforcer(reader, project.identity, self.control),
            Allocations(client, project.identity),
            Collector(client, self.interval, self.herald.collected),
        )
        self.board.throttle, self.board.now = client.throttle, client.transport.now
        self.board.allocations = post.allocations.counts
        return post

    def _hear(self, before: Manifest | None, after: Manifest | None, decisive: bool) -> None:
        self.board.outdate()
        if self._failures and is_saved_state(after):
            # A pass that fails may save the state every time, and would wake the next before its pause.
            return
        if decisive and (post := self._post) and post.leadership.leads and may_change_a_plan(before, after):
            self.alarm.ring("watch")

    def _contend(self, post: _Post, triggers: set[str]) -> None:
        if not post.leadership.leads:
            self.herald.venue = None
            post.collector.follow(None)
            post.allocations.follow(self.revisions.good, leading=False)
        if post.leadership.contend():
            try:
                recorded = post.enforcer.recorded(afresh=True)
            except Failure:
                post.leadership.step_down()
                raise
            if self.revisions.elected(recorded):
                self.fetcher.wake()
            self.herald.venue = post.reader.client, post.leadership.identity
            triggers.add("elected")

    def _pass(self, post: _Post, triggers: set[str], started: float) -> None:
        revisions, outcome = self.revisions, None
        if revisions.trial:
            post.reader.doubt()
            outcome = self._try_out(post, revisions.trial)
        if not revisions.good:
            revisions.fall_back(post.enforcer.recorded())
            outcome = self._try_out(post, revisions.trial) if revisions.trial else None
        project, leads = revisions.good, post.leadership.leads
        if project and not post.is_for(project):
            # A rename was refused, and the good revision has another Lease and another state.
            self.alarm.ring("revision")
            return
        if project and leads and not outcome:
            outcome = self._enforce(post, project, on_trial=False)
        self._publish()
        if outcome:
            self.board.outdate()
            self.herald.passed(outcome, triggers, time.monotonic() - started)
        if project and leads:
            collects = self.control.prune and not revisions.suspended
            post.collector.follow((project, post.reader.discovery()) if collects else None)
            if not post.enforcer.is_moving:
                post.leadership.moved()
        # The former project's count is handed over at the end of a move.
        post.allocations.follow(project, leading=leads and not post.enforcer.is_moving)
        self.board.ready = True
        if not project or (outcome and outcome.problems):
            self._failed(post)
        else:
            self._failures = 0

    def _try_out(self, post: _Post, trial: Project) -> Result | None:
        outcome = None
        try:
            if post.leadership.leads:
                # What the old revision asked to have deleted must not outlast it.
                post.collector.keep_only(trial)
                outcome = self._enforce(post, trial, on_trial=True)
            else:
                post.enforcer.vet(trial)
        except Unfit as error:
            self.revisions.reject(error.problems)
            return None
        self.revisions.accept()
        return outcome

    def _enforce(self, post: _Post, project: Project, *, on_trial: bool) -> Result:
        def is_superseded() -> bool:
            # It is asked only while a batch is awaited, so the caches are full by now.
            self.board.ready = True
            latest = self.fetcher.latest
            newer = (
                latest is not None
                and isinstance(latest.result, Snapshot)
                and latest.result is not self.revisions.newest
            )
            return newer or not post.leadership.leads

        if self.revisions.told_to_suspend:
            project = suspended(project)
        self.board.passing_since = format_time(time.time())
        try:
            return post.enforcer.enforce(project, is_superseded, on_trial=on_trial)
        finally:
            self.board.passing_since = None

    def _failed(self, post: _Post) -> None:
        self._failures += 1
        self._retry_at = time.monotonic() + pause_after(self._failures)
        post.reader.doubt()

    def _show(self, post: _Post) -> None:
        self._shown = project = self.revisions.good
        with self.board.refreshing():
            self.board.rows = post.enforcer.rows(project) if project else []

    def _publish(self) -> None:
        revisions, post = self.revisions, self._post
        good, newest = revisions.good, revisions.newest.revision if revisions.newest else None
        unreachable = revisions.unreachable or self.fetcher.overdue()
        errors = self.herald.source_trouble("SourceUnreachable", None, unreachable)
        errors += self.herald.source_trouble("BadRevision", newest, revisions.problems)
        revision = good and good.snapshot.revision
        self.board.standing = heading(good or revisions.anchor) | {
            "revision": revision and revision.commit,
            "subject": revision and revision.subject,
            "newestRevision": newest and newest.commit,
            "sourceErrors": errors,
            "role": "leader" if post and post.leadership.leads else "standby",
            "leader": post and post.leadership.holder,
            "suspended": revisions.suspended,
            "driftMode": good and good.settings.drift,
        }
