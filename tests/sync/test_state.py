"""The inventory: where it lives, when it is written, and what happens when it is lost."""

import base64
import gzip

import pytest

from reconciler.core import wellknown
from reconciler.inventory import formats
from tests.support.manifests import config_map, deployment, uid
from tests.support.proxy import Answer, Drop, ForwardThen
from tests.support.samples import secret

A, B, C = map(config_map, "abc")


@pytest.fixture
def parent(live, namespace):
    return lambda: live("ConfigMap", f"reconciler.{namespace}")


@pytest.fixture
def state_objects(cluster, namespace):
    return lambda: cluster.list("ConfigMap", namespace, wellknown.STATE_OF)


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(formats, "_SHARD_BYTES", 150)


def test_members_point_at_the_applyset_parent_from_their_own_metadata_only(repo, live, parent):
    repo.put(deployment())
    repo.sync()
    web, metadata = live("Deployment", "web"), parent()["metadata"]
    assert web["metadata"]["labels"] == {wellknown.PART_OF: metadata["labels"]["applyset.kubernetes.io/id"]}
    assert wellknown.PART_OF not in str(web["spec"])
    assert metadata["annotations"]["applyset.kubernetes.io/contains-group-kinds"] == "Deployment.apps"


def test_a_sync_with_nothing_to_do_writes_only_the_lease(repo, cluster):
    repo.put(A, secret(pw="1"), deployment())
    repo.commit()
    repo.sync("--wait")
    repo.commit()
    with cluster.requests() as events:
        repo.sync()
    assert {each["objectRef"]["resource"] for each in events if each["verb"] not in ("get", "list")} == {
        "leases"
    }


def test_nothing_stored_depends_on_a_secrets_values(repo, parent):
    def recorded(value):
        repo.put(secret(pw=value, annotations={"copy": value}))
        repo.sync()
        [entry] = formats.decode_state(parent(), {})[0].entries.values()
        assert value.encode() not in gzip.decompress(base64.b64decode(parent()["binaryData"]["state.gz"]))
        return entry._replace(version="")

    assert recorded("first-value") == recorded("second-value")


@pytest.mark.parametrize(
    "command", [["plan"], ["sync"], ["status"], ["destroy", "--confirm"]], ids=lambda c: c[0]
)
def test_state_from_a_newer_release_is_refused_untouched(repo, cluster, parent, names, command):
    repo.put(A)
    repo.sync()
    newer = cluster.patch(parent(), {"data": {"format": str(formats.FORMAT + 1)}})
    repo.put(B)
    assert "upgrade reconciler" in repo.run(*command, *[repo.name] * (len(command) - 1), code=1).err
    assert (parent(), names()) == (newer, {"a"})


def test_someone_elses_config_map_under_the_states_name_is_not_overwritten(repo, cluster, namespace, parent):
    theirs = cluster.create(config_map(f"reconciler.{namespace}", namespace))
    repo.put(A)
    assert "is not our state" in repo.sync(code=1).err
    assert parent() == theirs


def test_large_state_is_sharded_and_old_shards_go(repo, small_shards, parent, state_objects, names):
    for documents in ([A, B, C], [A]):
        repo.put(*documents)
        repo.sync()
        assert len(state_objects()) == 1 + len(parent()["data"]["shards"].split()) > 1
    assert names() == {"a"}
    repo.run("destroy", "--confirm", repo.name)
    assert state_objects() == []


def test_a_failed_switch_leaves_the_old_shards_readable(proxied, proxy, small_shards, names):
    proxied.put(A, B)
    proxied.sync()
    proxied.put(A, C)
    proxy.rule = lambda r: Answer(403) if r.method == "PUT" and "/configmaps/" in r.path else None
    proxied.sync(code=1)
    assert names() == {"a", "b"}
    proxy.rule = lambda request: None
    assert proxied.sync().actions == {"ConfigMap/c": "create", "ConfigMap/b": "delete"}


@pytest.mark.parametrize("harm", ["deleted", "garbled", "emptied", "shard deleted"])
def test_lost_or_damaged_state_is_rebuilt_and_deletes_nothing(
    repo, cluster, namespace, small_shards, parent, live, names, harm
):
    repo.put(A, B, C)
    repo.sync()
    before = uid(live("ConfigMap", "a"))
    if harm.endswith("deleted"):
        name = parent()["metadata"]["name"] if harm == "deleted" else parent()["data"]["shards"].split()[0]
        cluster.delete("ConfigMap", name, namespace)
    else:
        emptied = {"data": None, "binaryData": None}
        cluster.patch(parent(), emptied if harm == "emptied" else {"binaryData": {"state.gz": "AAAA"}})
    repo.put(A, C)
    said = repo.sync().err
    assert f"not in its inventory: ConfigMap/{namespace}/b" in said
    assert f"state is {'lost' if harm == 'deleted' else 'damaged'}" in said
    assert (names(), uid(live("ConfigMap", "a"))) == ({"a", "b", "c"}, before)
    repo.put(A)
    assert repo.sync().actions == {"ConfigMap/c": "delete"}


@pytest.mark.parametrize("landed", [True, False], ids=["ours", "a stranger's"])
def test_an_entry_without_a_uid_is_pruned_only_if_we_made_the_object(
    proxied, proxy, cluster, namespace, live, landed
):
    proxied.put(A, B)
    fault = ForwardThen(Answer(400)) if landed else Answer(400)
    proxy.rule = lambda request: fault if request.method == "PATCH" and "/b?" in request.path else None
    proxied.sync(code=1)
    if not landed:
        cluster.create(config_map("b", namespace, labels=live("ConfigMap", "a")["metadata"]["labels"]))
    proxied.put(A)
    proxied.sync()
    assert (live("ConfigMap", "b") is None) == landed


def test_every_write_may_lose_its_answer_once(proxied, proxy, names):
    lost = set()

    def lose_first_answer(request):
        if request.method != "GET" and (request.method, request.path) not in lost:
            lost.add((request.method, request.path))
            return ForwardThen(Drop())
        return None

    proxy.rule = lose_first_answer
    for documents in ([A, B], [A, C]):
        lost.clear()
        proxied.put(*documents)
        proxied.sync()
    assert names() == {"a", "c"}


def test_state_changed_behind_a_syncs_back_is_not_overwritten(proxied, proxy, cluster, parent):
    def interfere(request):
        if request.method == "PATCH":
            cluster.patch(parent(), {"data": {"theirs": "1"}})

    proxied.put(A)
    proxy.rule = interfere
    assert "someone else changed" in proxied.sync(code=1).err
    assert parent()["data"]["theirs"] == "1"


def test_each_target_has_its_own_inventory(repo, names):
    repo.configure(targets={"one": {"exclude": ["b.yaml"]}, "two": {"exclude": ["a.yaml"]}})
    repo.write("specs/a.yaml", A)
    repo.write("specs/b.yaml", B)
    assert "--target one or two" in repo.sync(code=1).err
    assert [repo.sync("--target", name).json["target"] for name in ("one", "two")] == ["one", "two"]
    assert names() == {"a", "b"}
    repo.assert_clean("--target", "one")


@pytest.mark.parametrize("fetched", [True, False], ids=["checked out", "never fetched"])
def test_a_checkout_that_is_behind_is_refused_unless_its_ref_is_asked_for(repo, other, names, fetched):
    repo.put(A)
    old = repo.commit()
    repo.git("clone", "--quiet", ".", other.folder / "clone")
    repo.put(A, B)
    repo.commit()
    repo.sync()
    source = "." if fetched else other.folder / "clone"
    repo.git("checkout", "--quiet", old)
    assert f"--ref {old[:12]}" in repo.sync(source, code=1).err
    assert names() == {"a", "b"}
    repo.sync(source, "--ref", old[:12])
    assert names() == {"a"}


def test_of_two_shallow_clones_the_older_is_behind(repo, tmp_path, names, monkeypatch):
    for day, documents in ((1, [A]), (2, [A, B])):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2025-03-0{day}T00:00:00Z")
        repo.put(*documents)
        repo.commit()
        repo.git("clone", "--quiet", "--depth=1", repo.folder.as_uri(), tmp_path / f"day-{day}")
    repo.sync(tmp_path / "day-1")
    repo.sync(tmp_path / "day-2")
    assert "is behind" in repo.sync(tmp_path / "day-1", code=1).err
    assert names() == {"a", "b"}
