"""The other repositories and the charts that a project names, each as it was last fetched."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from reconciler.core.problems import Failure, failure
from reconciler.core.state import Revision
from reconciler.source.charts import Chart, Wanted, fetch_chart
from reconciler.source.commit import CommitTree
from reconciler.source.snapshot import GitSource

if TYPE_CHECKING:
    from reconciler.source.source import Source

log = logging.getLogger(__name__)

_FETCHES_AT_ONCE = 8
# A slower fetch counts for the next read, so that it delays no other app.
_PATIENCE = 2.0

_Origin = GitSource | Wanted
_Fetched = tuple[CommitTree, Revision] | Chart | Failure


class Elsewhere:
    def __init__(self, open_source: Callable[[GitSource], "Source"], *, offline: bool) -> None:
        self._open, self._offline = open_source, offline
        self._sources: dict[GitSource, Source] = {}
        self._fetched: dict[_Origin, _Fetched] = {}
        self._fetching: dict[_Origin, Future[_Fetched]] = {}
        self._pool = ThreadPoolExecutor(_FETCHES_AT_ONCE)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        for each in list(self._sources.values()):
            each.__exit__()

    def repository(self, origin: GitSource) -> tuple[CommitTree, Revision]:
        return cast(tuple[CommitTree, Revision], self._known(origin))

    def source(self, origin: GitSource) -> "Source":
        """Of a `repository` that was fetched."""
        return self._sources[origin]

    def chart(self, origin: Wanted) -> Chart:
        return cast(Chart, self._known(origin))

    def refetch(self, wanted: Collection[_Origin]) -> None:
        """A host that does not answer leaves its apps at what was fetched before."""
        for chart in {each for each in list(self._fetched) if isinstance(each, Wanted)} - {*wanted}:
            del self._fetched[chart]
        for origin in {*wanted} - self._fetching.keys():
            self._fetching[origin] = self._pool.submit(self._fetch, origin)
        wait(self._fetching.values(), _PATIENCE)
        for origin in [origin for origin, each in self._fetching.items() if each.done()]:
            fetched = self._fetching.pop(origin).result()
            if isinstance(fetched, Failure) and not isinstance(self._fetched.get(origin, fetched), Failure):
                log.warning("an app stays as it was last fetched: %s", fetched)
            else:
                self._fetched[origin] = fetched

    def _known(self, origin: _Origin) -> _Fetched:
        if (fetched := self._fetched.get(origin)) is None:
            fetched = self._fetched[origin] = self._fetch(origin)
        if isinstance(fetched, Failure):
            raise Failure(*(replace(each, transient=True) for each in fetched.problems))
        return fetched

    def _fetch(self, origin: _Origin) -> _Fetched:
        known = self._fetched.get(origin)
        try:
            if isinstance(origin, Wanted):
                is_final = origin.digest and isinstance(known, Chart)
                return known if known and is_final else fetch_chart(origin, offline=self._offline)
            if self._offline and not origin.url.startswith(("file:", "/")):
                raise failure(
                    f"{origin.url} is neither cached nor mirrored, and --offline forbids fetching it",
                    hint="name a mirror with --mirror",
                )
            source = self._sources[origin] = self._sources.get(origin) or self._open(origin)
            return source.tip(known if isinstance(known, tuple) else None)
        except Failure as error:
            return error.with_traceback(None)
