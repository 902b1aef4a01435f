"""A source that is read again and again gives what a fresh one gives."""

import gc
import os
import random
import shutil
import weakref

import pytest

from reconciler.core import limits
from reconciler.core.problems import Failure
from reconciler.source import repository
from reconciler.source.charts import Wanted
from reconciler.source.snapshot import GitSource, Place
from reconciler.source.source import Source

NAMES = ("a", "b", "a.b", ".hidden")
FOLDERS = ("specs", "a", "b", "a/a", "a/b", "b/a")
PLACES = [
    Place(path, within=within, read=read)
    for path in (".", *FOLDERS, "a/a/a", "b/a.b", "../a")
    for read in ("folder", "all", "file", "kind", "names", "paths")
    for within in (None, ("a",))
]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def cleared(top, chance):
    """A path with nothing at it, and real folders on the way."""
    path = top
    for step in chance.choice(FOLDERS).split("/")[: chance.randint(1, 2)]:
        path /= step
        if path.is_symlink() or not path.is_dir():
            remove(path)
            path.mkdir(parents=True)
    remove(path := path / chance.choice(NAMES) if chance.random() < 0.85 else path)
    return path


def change(repo, top, chance):
    path, moved = cleared(top, chance), top / chance.choice(("a", "b")) / chance.choice(NAMES)
    match chance.choices(("file", "large", "link", "rename", "submodule", "remove"), (12, 1, 3, 2, 1, 2))[0]:
        case "file":
            path.write_text(str(chance.randrange(50)))
            path.chmod(chance.choice((0o644, 0o755)))
        case "large":
            path.write_text("x" * (limits.FILE_BYTES + 1))
        case "link":
            path.symlink_to(chance.choice(("a", "b", "..", "../a", "../b/a", "../../b", "/a")))
        case "rename" if os.path.exists(moved) and not path.resolve().is_relative_to(moved.resolve()):  # noqa: PTH110
            moved.rename(path)
        case "submodule":
            name = path.relative_to(repo.folder).as_posix()
            repo.write(".gitmodules", f'[submodule "it"]\npath = {name}\nignore = all\n')
            path.mkdir()
            repo.git("add", "--all")
            repo.git("update-index", "--add", "--cacheinfo", f"160000,{chance.getrandbits(160):040x},{name}")


def read(source, places):
    try:
        snapshot = source.read()
    except Failure as error:
        return error.problems, {}
    folders = {place: snapshot.folder(place) for place in places}
    return snapshot.checkout.with_revision(snapshot), folders


@pytest.mark.parametrize("kind", ["url", "ref", "working tree", "elsewhere"])
@pytest.mark.parametrize("seed, prefix, most", [(1, "", 10**6), (2, "in/side", 10**6), (3, "", 150)])
def test_what_is_inherited_equals_what_is_read_afresh(offline, monkeypatch, kind, seed, prefix, most):
    monkeypatch.setattr(limits, "FILE_BYTES", 100)
    monkeypatch.setattr(limits, "FILES", 14)
    monkeypatch.setattr(limits, "FOLDERS_BYTES", most)
    chance, top, url = random.Random(f"{kind} {seed}"), offline.folder / prefix, offline.folder.as_uri()
    offline.write(f"{prefix or '.'}/reconciler.yaml", "name: it")
    offline.commit()
    places = [each._replace(origin=GitSource(url)) for each in PLACES] if kind == "elsewhere" else PLACES
    arguments = {"url": (url, "main"), "working tree": (str(offline.folder), None)}.get(
        kind, (str(offline.folder), "main")
    )
    before, kept = {}, 0
    with Source(*arguments, prefix) as source:
        for _ in range(25):
            for _ in range(chance.randint(0, 3)):
                change(offline, top, chance)
            offline.commit()
            if chance.random() < 0.2:
                offline.git("commit", "--amend", "--allow-empty", "-m", str(chance.random()))
            snapshot, folders = read(source, places)
            with Source(*arguments, prefix) as fresh:
                assert (snapshot, folders) == read(fresh, places)
            same = [place for place, folder in folders.items() if before.get(place) == folder]
            assert all(folders[place] is before[place] for place in same)
            before, kept = folders or before, kept + len(same)
    assert kept


@pytest.fixture
def apps(offline):
    for number in range(40):
        offline.write(f"apps/{number}/a.yaml", f"number: {number}")
    offline.commit()
    return [Place(f"apps/{number}") for number in range(40)]


def test_a_push_reads_what_it_changes_and_keeps_no_earlier_tree(offline, apps, monkeypatch):
    with Source(offline.folder.as_uri()) as source:
        first, before = read(source, apps)
        earlier = [weakref.ref(each) for each in (first, first.checkout, first.checkout.commit_tree)]
        asked, contents = [], repository.Repository.contents
        monkeypatch.delattr(repository.Repository, "entries")
        monkeypatch.setattr(
            repository.Repository, "contents", lambda self, ids: asked.extend(ids) or contents(self, ids)
        )
        # Nobody loads the first snapshots.
        for number in range(3):
            offline.write("apps/7/a.yaml", f"changed: {number}")
            offline.commit()
            source.read()
        after = read(source, apps)[1]
        assert [place.path for place in apps if after[place] is not before[place]] == ["apps/7"]
        assert (after[apps[7]].files, {*asked}) == ({"a.yaml": b"changed: 2"}, {"a.yaml"})
        del first
        gc.collect()
        assert not any(each() for each in earlier)


def test_a_commit_is_read_though_git_has_dropped_the_last(offline, apps):
    with Source(str(offline.folder), "main") as source:
        read(source, apps)
        offline.write("apps/7/a.yaml", "changed: 1")
        offline.git("commit", "--all", "--amend", "-m", "rewritten")
        offline.git("reflog", "expire", "--expire=now", "--all")
        offline.git("gc", "--prune=now")
        assert read(source, apps)[1][apps[7]].files == {"a.yaml": b"changed: 1"}


def test_each_chart_of_a_mirror_sees_a_new_version(offline):
    places = [Place("mirror", read=Wanted("https://example.invalid", name, "")) for name in "ab"]
    with Source(str(offline.folder), "main") as source:
        for version in ("1.0.0", "2.0.0"):
            for name in "ab":
                offline.write(f"mirror/{name}-{version}/Chart.yaml", {"name": name, "version": version})
            offline.commit()
            assert [each.chart.version for each in read(source, places)[1].values()] == [version] * 2


@pytest.mark.parametrize(
    "path, is_dirty",
    [("apps/7/a.yaml", True), ("apps/7/new/b", True), ("apps/7/.hidden", False), ("apps/70/a", False)],
)
def test_among_many_folders_only_those_that_were_read_make_a_tree_dirty(offline, apps, path, is_dirty):
    offline.write(path, "changed: 1")
    with Source(str(offline.folder)) as source:
        assert read(source, apps)[0].revision.dirty == is_dirty
