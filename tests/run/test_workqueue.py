import threading
from queue import SimpleQueue

from reconciler.controller.workqueue import WorkQueue
from reconciler.core.backoff import Backoff


def test_requests_during_a_run_make_one_more_run_and_hold_up_no_other_key():
    runs, go_on = SimpleQueue(), threading.Event()
    queue = WorkQueue({"slow": lambda reasons: (runs.put(reasons), go_on.wait(30)), "quick": runs.put})
    queue.start()
    queue.add("slow", "first")
    assert runs.get(timeout=30) == {"first"}
    for reason in ("a", "b", "a"):
        queue.add("slow", reason)
    queue.add("slow", "tomorrow", 86400)
    queue.add("quick", "meanwhile")
    assert runs.get(timeout=30) == {"meanwhile"}
    go_on.set()
    assert runs.get(timeout=30) == {"a", "b"}
    queue.shut_down({"slow": None})


def test_pauses_double_up_to_their_limit():
    assert [Backoff(1, 5).after(failures) for failures in (1, 2, 3, 4, 10_000)] == [1, 2, 4, 5, 5]
