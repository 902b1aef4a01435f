"""Requests side by side, with a bounded queue."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from reconciler.cluster.client import Client

Item = TypeVar("Item")
Result = TypeVar("Result")


def side_by_side(client: Client, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yields results as they finish. `items` is drawn only as fast as the work gets done."""
    workers = client.throttle.concurrency
    finished: SimpleQueue[Future[Result]] = SimpleQueue()
    waiting = 0
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pool.submit(work, item).add_done_callback(finished.put)
            waiting += 1
            if waiting == 2 * workers:
                waiting -= 1
                yield finished.get().result()
        for _ in range(waiting):
            yield finished.get().result()
    except KeyboardInterrupt:
        # Wakes the workers that rest between retries.
        client.transport.close()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
