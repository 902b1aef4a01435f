"""The notifications of a sync, which may have failed before it knew its project."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from reconciler.cli import groups
from reconciler.cluster.lease import LedByRun
from reconciler.core.objects import digest
from reconciler.core.problems import Failure
from reconciler.engine.result import Result
from reconciler.engine.suspension import Declined
from reconciler.notify import delivery
from reconciler.source.source import Source

if TYPE_CHECKING:
    from reconciler.cli.telling import Teller

log = logging.getLogger(__name__)

MOST_SECONDS = 10.0


@contextmanager
def notifying(
    source: Source, target: str | None, cluster: groups.Cluster, *, all_targets: bool = False
) -> Iterator[Callable[[Result], None]]:
    """It tells of a failure that passes through it, or else of the result that it is given."""
    label = digest([source.whereabouts, None if all_targets else target])
    has_urls = bool(delivery.urls())

    def teller() -> "Teller":
        from reconciler.cli.telling import Teller

        # It is `_in_time` that ends the wait, and says so.
        return Teller(source, target, cluster, label, 2 * MOST_SECONDS)

    def passed(result: Result) -> None:
        if result.project.settings.notify or has_urls:
            _in_time(partial(teller().passed, result))

    try:
        yield passed
    except (Declined, LedByRun):
        raise
    except Failure as error:
        if has_urls:
            _in_time(partial(teller().failed, error))
        raise


def _in_time(work: Callable[[], None]) -> None:
    def guarded() -> None:
        try:
            work()
        except Failure as error:
            log.warning("cannot notify: %s", error)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    thread.join(MOST_SECONDS)
    if thread.is_alive():
        log.warning("gave up on notifications after %gs; a later sync sends what is stored", MOST_SECONDS)
