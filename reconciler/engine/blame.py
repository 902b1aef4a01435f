"""Which commit made a change: found as `git blame` does, but by rendered objects in place of lines."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from reconciler.core.memo import Memo
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.problems import Failure
from reconciler.core.state import ROOT, Revision
from reconciler.engine.project import Project, load_leniently, manifests_only
from reconciler.engine.resolve import resolve_offline
from reconciler.engine.result import Result
from reconciler.plan.change import Action, Change, describe_revision
from reconciler.source.history import History
from reconciler.source.snapshot import Snapshot, Unreadable

MOST_COMMITS = 100
MOST_SECONDS = 10.0

_UNKNOWN = object()


def blamed(result: Result, base: Revision | None) -> Result:
    """The planner says "in" the project's own revision; this names the commit since `base` instead."""
    snapshot = result.project.snapshot
    if not (snapshot.revision and snapshot.history):
        return result
    blame = Blame(result.project, snapshot.revision, base, snapshot.history)
    newest = f"in {describe_revision(snapshot.revision)}"

    def reworded(change: Change) -> Change:
        if newest not in change.reason or (
            change.app in result.project.apps and result.project.apps[change.app].newest
        ):
            return change
        phrase = blame(change.ref, change.spec, added=change.action is Action.CREATE)
        return replace(change, reason=change.reason.replace(newest, phrase, 1))

    result.changes = [reworded(change) for change in result.changes]
    return result


@dataclass(frozen=True)
class _Rendered:
    """What one commit gives with no cluster."""

    objects: Mapping[ObjectRef, Manifest] = field(default_factory=dict)
    specs: Mapping[str, Manifest] = field(default_factory=dict)
    """Those whose objects only a cluster could name. Each stands for its objects."""
    namespace: str = ""
    whole: bool = False

    def version(self, ref: ObjectRef, spec: str, added: bool) -> object:
        # With no cluster, a kind of unknown scope is taken to be namespaced.
        found = self.objects.get(ref) or self.objects.get(
            ref._replace(namespace=ref.namespace or self.namespace)
        )
        if found:
            return added or found
        return self.specs.get(spec, None if self.whole else _UNKNOWN)


def _render(project: Project, *, whole: bool) -> _Rendered:
    try:
        resolved = resolve_offline(project)
    except Failure:
        return _Rendered()
    desired = resolved.desired
    held = {part.owner for part in desired.resolution.holds}
    return _Rendered(
        {ref: each.steady(each.manifest) for ref, each in desired.objects.items()},
        {spec.key: spec.document.body for spec in project.specs if spec.key in held},
        project.settings.namespace,
        whole and not resolved.standing,
    )


class Blame:
    """Gives what follows "added", "changed" or "removed". It reads nothing until it is called."""

    def __init__(self, project: Project, head: Revision, base: Revision | None, history: History) -> None:
        self._project, self._head, self._base = project, head, base
        self._history = history.within(MOST_SECONDS)
        self._describe = cache(lambda commit: describe_revision(self._history.revision(commit)))
        self._rendered: dict[str, _Rendered] = {}
        self._memo = project.loader.memo.copy()
        self._last: tuple[Snapshot, _Rendered] | None = None

    def __call__(self, ref: ObjectRef, spec: str = "", *, added: bool = False) -> str:
        """`spec` renders the object. For one that is `added`, later edits do not count."""
        if self._is_one_step:
            return f"in {describe_revision(self._head)}"
        with suppress(Failure):
            return self._search(ref, spec, added)
        return self._since_base()

    def _search(self, ref: ObjectRef, spec: str, added: bool) -> str:
        def version(commit: str) -> object:
            return self._at(commit).version(ref, spec, added)

        def nearest_readable(commit: str) -> str:
            while version(commit) is _UNKNOWN and self._commits.get(commit):
                commit = self._commits[commit][0]
            return commit

        head, base, commit = self._head, self._base, self._head.commit
        if not (head.dirty or self._commits):
            return self._since_base()
        wanted = self._own.version(ref, spec, added)
        if wanted is _UNKNOWN or (head.dirty and version(commit) is _UNKNOWN):
            return self._since_base()
        if head.dirty and version(commit) != wanted:
            return f"in {describe_revision(head)}"
        while (parents := self._commits.get(commit)) is not None:
            same = next((each for each in map(nearest_readable, parents) if version(each) == wanted), None)
            if same is None:
                if broken := [each for each in parents if version(each) is _UNKNOWN]:
                    if version(older := nearest_readable(broken[0])) is not _UNKNOWN:
                        return f"between {older[:7]} and {commit[:7]}"
                    break
                if not (parents or wanted):
                    break
                return f"in {self._describe(commit)}"
            commit = same
        if base and commit == base.commit and not base.dirty:
            # An earlier sync left it undone, or it hangs on the cluster.
            return self._up_to_head()
        return self._since_base()

    def _since_base(self) -> str:
        head, base = self._head, self._base
        if base is None or (base.commit == head.commit and not base.dirty):
            return self._up_to_head()
        ends = ("the working tree on " * each.dirty + each.commit[:7] for each in (base, head))
        return f"between {' and '.join(ends)}"

    def _up_to_head(self) -> str:
        return f"in or before {describe_revision(self._head)}"

    @cached_property
    def _is_one_step(self) -> bool:
        head, base = self._head, self._base
        if head.dirty or (base and (base.dirty or base.commit == head.commit)):
            return head.dirty and base is not None and base.commit == head.commit
        with suppress(Failure):
            return self._history.parents(head.commit) == ([base.commit] if base else [])
        return False

    @cached_property
    def _commits(self) -> Mapping[str, list[str]]:
        base = self._base.commit if self._base else None
        with suppress(Failure):
            if base != self._head.commit:
                return self._history.commits(base, self._head.commit, MOST_COMMITS)
        return {}

    @cached_property
    def _own(self) -> _Rendered:
        # The project's own memo holds what the next pass needs.
        return _render(replace(self._project, renders=Memo()), whole=True)

    def _at(self, commit: str) -> _Rendered:
        if commit not in self._rendered and (checkout := self._project.snapshot.checkout):
            try:
                snapshot = checkout.source.snapshot_of(self._history, commit)
            except Unreadable:
                self._rendered[commit] = _Rendered()
            else:
                # Most commits of a shared repository leave the project as it is.
                known, rendered = self._last or (self._project.snapshot, self._own)
                asked = known.checkout.asked if known.checkout else {}
                is_same = snapshot.files == known.files and all(
                    snapshot.folder(place) == folder for place, folder in asked.items()
                )
                self._rendered[commit] = rendered if is_same else self._load(snapshot)
                self._last = snapshot, self._rendered[commit]
        return self._rendered[commit]

    def _load(self, snapshot: Snapshot) -> _Rendered:
        if not (snapshot.files or (snapshot.checkout and snapshot.checkout.source.terms.entrance)):
            return _Rendered(whole=True)
        reader = self._project.loader.surroundings.reader
        target, selection = self._project.target, self._project.loader.selection
        early, state = reader is not None, self._project.loader.surroundings.state
        project = load_leniently(snapshot, target, self._memo, early=early, selection=selection, state=state)
        project = project.with_cluster(reader) if reader else project
        # An app that is a shell on both sides is the same on both.
        project = project.roused(
            project.apps.keys() - {name for name, app in self._project.apps.items() if app.is_shell}
        )
        problems = project.apps[ROOT].problems
        return _render(manifests_only(project) if problems else project, whole=not problems)
