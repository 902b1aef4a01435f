"""One writer at a time, and a writer that is told to stop."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest

from reconciler.cluster.client import CONFIG_MAPS, Client
from reconciler.cluster.credentials import Access
from reconciler.cluster.errors import Halted
from reconciler.cluster.lease import Lease
from reconciler.core.objects import format_time
from reconciler.core.state import Identity
from tests.support.cluster import eventually
from tests.support.manifests import config_map, manifest
from tests.support.proxy import Answer, Drop, ForwardThen
from tests.support.samples import job

A, B, C = map(config_map, "abc")


@pytest.fixture
def lease_held_by(cluster, namespace):
    def hold(holder, age=0):
        body = {"holderIdentity": holder, "leaseDurationSeconds": 600}
        body["renewTime"] = format_time(time.time() - age, "microseconds")
        cluster.apply(
            manifest("coordination.k8s.io/v1", "Lease", f"reconciler.{namespace}", namespace, spec=body)
        )

    return hold


@contextmanager
def running(repo, *arguments):
    with repo.spawn(*arguments) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def sync_held_at_its_first_apply(repo, proxy, *arguments):
    """Gives the process, and the function that lets it go on."""
    reached, opened = threading.Event(), threading.Event()

    def hold(request):
        if request.method == "PATCH" and not reached.is_set():
            reached.set()
            opened.wait(60)

    proxy.rule = hold
    with running(repo, "sync", *arguments) as process:
        assert reached.wait(60)
        yield process, opened.set


def test_a_second_sync_waits_for_the_first(proxied, proxy, names):
    proxied.put(A, B)
    with sync_held_at_its_first_apply(proxied, proxy) as (first, go_on):
        proxied.put(A, C)
        with running(proxied, "sync") as second:
            assert "writing to" in second.stderr.readline()
            assert "waiting for sync@" in second.stderr.readline()
            assert "c" not in names()
            go_on()
            assert (first.wait(60), second.wait(60)) == (0, 0)
    assert names() == {"a", "c"}


@pytest.mark.parametrize(("holder", "said"), [("sync@ci", "raise --timeout"), ("run@pod", "push the change")])
def test_a_sync_that_cannot_have_the_lease_says_who_has_it(repo, lease_held_by, names, holder, said):
    lease_held_by(holder)
    repo.put(A)
    refusal = repo.sync("--timeout", "0", code=1).err
    assert holder in refusal and said in refusal
    assert repo.plan().actions == {"ConfigMap/a": "create"}


def test_an_expired_lease_is_taken_over(repo, lease_held_by):
    lease_held_by("run@pod", age=601)
    repo.put(A)
    assert repo.sync().actions == {"ConfigMap/a": "create"}


def test_a_writer_that_loses_its_lease_writes_no_more(sandbox, namespace, lease_held_by, live):
    with Client(Access(str(sandbox.user_kubeconfig))) as client:
        lease = Lease(client, Identity(namespace, None, namespace), "sync@here")
        assert lease.try_acquire() is None
        lease_held_by("sync@elsewhere")
        eventually(lambda: not lease.is_held)
        with pytest.raises(Halted, match="lost the Lease"):
            lease.writer.apply(CONFIG_MAPS, config_map("a", namespace))
        lease.release()
    assert live("ConfigMap", "a") is None
    assert live("Lease", f"reconciler.{namespace}")["spec"]["holderIdentity"] == "sync@elsewhere"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_stops_a_sync_cleanly_and_the_next_goes_on(proxied, proxy, names, number):
    proxied.put(C)
    proxied.sync()
    proxied.put(A, B)
    with sync_held_at_its_first_apply(proxied, proxy, "--batch-size", 1) as (process, go_on):
        process.send_signal(number)
        assert "writing to" in process.stderr.readline()
        assert "stopping" in process.stderr.readline()
        go_on()
        assert process.wait(60) == 1
        assert "the next sync goes on from here" in process.stderr.read()
    assert names() == {"a", "c"}
    assert proxied.sync("--timeout", "0").actions == {"ConfigMap/b": "create", "ConfigMap/c": "delete"}


def test_a_second_signal_ends_a_sync_at_once(proxied, proxy):
    proxied.put(A)
    with sync_held_at_its_first_apply(proxied, proxy) as (process, go_on):
        process.terminate()
        assert "writing to" in process.stderr.readline()
        assert "stopping" in process.stderr.readline()
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
        go_on()


def test_a_signal_ends_the_wait_for_health(repo):
    repo.put(job(outcome="hang"))
    with running(repo, "sync", "--wait") as process:
        assert "writing to" in process.stderr.readline()
        assert "waiting for Job/" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1


def test_the_lease_is_taken_although_every_write_loses_its_first_answer(proxied, proxy, names):
    lost = set()

    def lose_first_answer(request):
        if request.method != "GET" and request.body not in lost:
            lost.add(request.body)
            return ForwardThen(Drop())
        return None

    proxy.rule = lose_first_answer
    for documents in ([A], [B]):
        proxied.put(*documents)
        proxied.sync()
    assert names() == {"b"}


def test_a_lease_whose_every_write_conflicts_is_given_up(proxied, proxy, names):
    proxy.rule = lambda request: Answer(409) if request.method != "GET" else None
    proxied.put(A)
    assert "cannot take the Lease" in proxied.sync(code=1).err
    assert names() == set()
