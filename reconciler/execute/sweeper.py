"""Carries out a sweep a page at a time, so that memory does not grow with what there is to delete."""

from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from reconciler.cluster.client import Client, Page, named
from reconciler.cluster.discovery import Discovery
from reconciler.cluster.errors import ApiError, Halted
from reconciler.cluster.parallel import side_by_side
from reconciler.cluster.reader import unknown
from reconciler.core.facts import Unknown
from reconciler.core.objects import Manifest, Resource
from reconciler.core.sweep import Deletion, Owners, Tally, Verdict, Victim
from reconciler.core.text import count
from reconciler.execute.control import Control

# The server deletes a page one by one, within its limit of 60 s for a request.
_PAGE_SIZE = 500
_FEW_OWNERS = 4
# About as many listed objects as cost what one request does.
_LISTED_PER_GET = 50
_RESUME = "the next run goes on from here"


class _Job(NamedTuple):
    namespace: str
    fields: str
    page: Page
    """Without its items."""
    deletion: Deletion


class _Done(NamedTuple):
    job: _Job
    gone: list[Victim]
    error: ApiError | None = None


class Sweeper:
    def __init__(
        self, client: Client, discovery: Discovery, control: Control, tally: Tally, spared: Collection[str]
    ) -> None:
        self._client, self._discovery, self._control = client, discovery, control
        self._tally, self._sweep, self._spared = tally, tally.sweep, spared
        self._no_collections = False
        self._expired = False
        self._owners_in: dict[str, int] = {}
        """By namespace, how many owners the last list had."""

    def run(self, resource: Resource) -> None:
        self._resource, tally, throttle = resource, self._tally, self._client.throttle
        self._control.progress.begin(f"collecting for {self._sweep.spec}", None)
        throttle.backlog, throttle.backlog_is_partial = 0, True
        try:
            for namespace in self._sweep.namespaces if resource.namespaced else ("",):
                self._sweep_namespace(namespace)
        except (ApiError, Halted) as error:
            tally.errors[tally.problem(error.problems[0].message, error.problems[0].hint or _RESUME)] = None
        finally:
            throttle.backlog, throttle.backlog_is_partial = 0, False
        if tally.held:
            tally.warnings[tally.problem(f"{count(tally.held, 'object')} held by finalizers")] = None

    def _sweep_namespace(self, namespace: str) -> None:
        tally = self._tally
        judge = self._judge = self._sweep.judge(self._spared, self._client.transport.now())
        for fields in judge.field_selectors if judge.ranks else ():
            for page in self._pages(namespace, fields):
                judge.rank(page.items, self._owners(namespace, page.items))
        for fields in judge.field_selectors:
            counted = tally.kept, tally.held
            while True:
                deleted, self._expired = tally.deleted, False
                self._carry_out(self._jobs(namespace, fields))
                if not self._expired:
                    break
                if tally.deleted == deleted:
                    tally.errors[tally.problem("the list expired before it was dealt with", _RESUME)] = None
                    break
                tally.kept, tally.held = counted

    def _pages(self, namespace: str, fields: str) -> Iterator[Page]:
        sweep, bare = self._sweep, self._judge.metadata_only
        pages = self._client.pages(
            self._resource, namespace, sweep.selector, fields=fields, metadata_only=bare, size=_PAGE_SIZE
        )
        while not self._is_over() and (page := next(pages, None)):
            yield page

    def _is_over(self) -> bool:
        return self._tally.limited or self._expired or bool(self._tally.errors) or self._control.stopping()

    def _jobs(self, namespace: str, fields: str) -> Iterator[_Job]:
        judge = self._judge
        try:
            for page in self._pages(namespace, fields):
                owners = self._owners(namespace, page.items)
                judged = self._within_budget([(item, judge.verdict(item, owners)) for item in page.items])
                pin = Page([], page.resource_version, page.start)
                jobs = [_Job(namespace, fields, pin, each) for each in judge.deletions(judged)]
                page.items.clear()
                del judged
                if owners:
                    # An owner can start again at any time, so delete before what was read of it goes stale.
                    self._carry_out(jobs)
                else:
                    yield from jobs
        except ApiError as error:
            if error.status != 410:
                raise
            self._expired = True

    def _within_budget(self, judged: list[tuple[Manifest, Verdict]]) -> list[tuple[Manifest, Verdict]]:
        tally = self._tally
        for index, (item, verdict) in enumerate(judged):
            if verdict is Verdict.KEPT:
                tally.kept += 1
            elif verdict is Verdict.UNARCHIVED:
                tally.kept += 1
                tally.warnings[tally.problem(f"{self._sweep.kind}s that are not archived yet stay")] = None
            elif verdict is Verdict.LEAVING:
                tally.held += bool(item["metadata"].get("finalizers"))
            elif tally.due == self._sweep.most:
                tally.limited = True
                return judged[:index]
            else:
                tally.due += 1
                self._client.throttle.backlog += 1
        return judged

    def _carry_out(self, jobs: Iterable[_Job]) -> None:
        tally = self._tally
        if tally.dry_run:
            for job in jobs:
                self._count_request(job)
            return
        refused: list[_Job] = []

        def due() -> Iterator[_Job]:
            for job in jobs:
                while refused:
                    yield from _singly(refused.pop())
                yield from _singly(job) if self._no_collections else [job]

        def settle(work: Iterable[_Job]) -> None:
            wanted = takewhile(lambda _: not (self._control.stopping() or tally.errors), work)
            for done in side_by_side(self._client, self._delete, wanted):
                self._count_request(done.job)
                if self._falls_back(done):
                    refused.append(done.job)
                else:
                    self._record(done)

        settle(due())
        settle(each for job in refused for each in _singly(job))

    def _count_request(self, job: _Job) -> None:
        self._tally.collection_requests += job.deletion.together
        self._tally.single_requests += not job.deletion.together

    def _falls_back(self, done: _Done) -> bool:
        forbidden = done.error is not None and done.error.status in (403, 405)
        falls_back = forbidden and done.job.deletion.together and self._sweep.method == "auto"
        self._no_collections |= falls_back
        return falls_back

    def _record(self, done: _Done) -> None:
        tally, asked = self._tally, len(done.job.deletion.victims)
        held = sum(victim.has_finalizers for victim in done.gone)
        tally.deleted, tally.held = tally.deleted + len(done.gone) - held, tally.held + held
        self._client.throttle.backlog -= asked
        self._control.progress.advance(asked)
        if done.error is None:
            return
        problem = done.error.problems[0]
        if done.error.status == 410:
            self._expired, tally.due = True, tally.due - asked
        elif done.error.status == 409:
            tally.due, tally.kept = tally.due - asked, tally.kept + asked
        elif done.job.deletion.together or done.error.lacks_right or done.error.status >= 429:
            tally.errors[tally.problem(problem.message, problem.hint or _RESUME)] = None
        elif len(tally.warnings) < 10:
            # One object that an admission rule defends must not keep all behind it for ever.
            name = done.job.deletion.victims[0].name
            tally.warnings[tally.problem(f"{name} stays: {problem.message}")] = None

    def _delete(self, job: _Job) -> _Done:
        deletion, client = job.deletion, self._client
        try:
            if deletion.together:
                fields = ",".join(
                    filter(None, (job.fields, *(named(n, "!=") for n in deletion.except_names)))
                )
                selector = self._sweep.selector & deletion.labels
                client.delete_page(
                    self._resource, job.namespace, selector, fields, job.page, len(deletion.victims)
                )
            else:
                name, uid, version, _ = deletion.victims[0]
                metadata = {"name": name, "namespace": job.namespace, "uid": uid, "resourceVersion": version}
                client.delete(self._resource, {"metadata": metadata}, unchanged=True)
        except ApiError as error:
            return _Done(job, [], error)
        return _Done(job, list(deletion.victims))

    def _owners(self, namespace: str, items: list[Manifest]) -> Owners[Any]:
        names = self._judge.owners_to_read(items)
        found = self._read_owners(namespace, names) if names else {}
        if isinstance(found, Unknown):
            tally, kind, owner = self._tally, self._sweep.kind.lower(), self._judge.owner_kind[1]
            problem = tally.problem(f"{kind}s stay whose {owner} cannot be read: {found.why}")
            (tally.errors if self._judge.requires_owners else tally.warnings)[problem] = None
            return dict.fromkeys(names, found)
        return found

    def _read_owners(self, namespace: str, names: set[str]) -> Owners[Any] | Unknown:
        resource = self._discovery.find(*self._judge.owner_kind)
        if isinstance(resource, Unknown):
            return resource
        found: dict[str, Any] = dict.fromkeys(names)
        try:
            for item in self._among(resource, namespace, names):
                if item and item["metadata"]["name"] in names:
                    found[item["metadata"]["name"]] = self._judge.summarize(item)
        except ApiError as error:
            return unknown(error)
        return found

    def _among(self, resource: Resource, namespace: str, names: set[str]) -> Iterator[Manifest | None]:
        """At least the named ones. To list them all for every page of objects would be quadratic."""
        client = self._client
        if len(names) <= max(_FEW_OWNERS, self._owners_in.get(namespace, 0) // _LISTED_PER_GET):
            yield from (client.get(resource, namespace, name) for name in sorted(names))
            return
        self._owners_in[namespace] = 0
        for page in client.pages(resource, namespace, size=_PAGE_SIZE):
            self._owners_in[namespace] += len(page.items)
            yield from page.items


def _singly(job: _Job) -> Iterator[_Job]:
    return (job._replace(deletion=Deletion([victim])) for victim in job.deletion.victims)
