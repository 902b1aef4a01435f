"""From the root's files to the tree of apps. An app that does not load spoils no other."""

import json
import posixpath
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from reconciler.apps import allow
from reconciler.apps.app import App, Contents, git_id
from reconciler.build.renderer import Renderer, Scope
from reconciler.core import limits, wellknown
from reconciler.core.memo import Memo
from reconciler.core.objects import digest
from reconciler.core.paths import is_inside
from reconciler.core.problems import Failure, Location, Problem, in_order, of_app
from reconciler.core.state import ROOT, Identity
from reconciler.engine.documents import FolderLoader, file_name
from reconciler.kinds import kinds_of
from reconciler.kinds.base import Context
from reconciler.source.address import is_url, parse_address
from reconciler.source.snapshot import Folder, Place, Snapshot
from reconciler.spec.app import AppSpec
from reconciler.spec.documents import Document
from reconciler.spec.model import parse
from reconciler.spec.settings import Settings, overlay

_SPECS = "specs"


class Loader:
    def __init__(self, snapshot: Snapshot, settings: Settings, target: str | None, memo: Memo) -> None:
        self.snapshot, self.settings, self.target, self.memo = snapshot, settings, target, memo
        self.renderer = Renderer(snapshot.files)
        self.context = Context(
            Identity(settings.name or "", target, settings.state_namespace), settings.image, settings.prune
        )
        self.earlier: dict[tuple[str, str, str], tuple[App, float]] = {}
        """Versions from other commits, by app, commit and the commit of its other repository.

        Each until a time.
        """
        self._children: dict[tuple[Document, Contents], App] = {}
        self.disputed: set[str] = set()
        """Names that two apps give to a child."""
        self.older: dict[str, Any] = {}
        """The project at other commits."""
        self._claimed: set[str] = set()

    def bare_root(self) -> App:
        return App(ROOT, self.settings, Contents(), self.snapshot.revision)

    def load(self, problems: Sequence[Problem] = ()) -> dict[str, App]:
        """`problems` are those of the settings."""
        self.memo.turn()
        apps = self.tree(self._root(problems))
        # An app may have its folder inside that of an app which did not declare it.
        local = [
            app
            for app in apps.values()
            if app.name and not app.spec.git and not apps[app.parent].is_restricted
        ]
        folders = {
            app.spec.path
            for app in local
            if app.parent and not is_inside(app.spec.path, apps[app.parent].spec.path)
        }
        if any(is_inside(folder, _SPECS) for folder in folders):
            self._claimed = folders
            apps = self.tree(self._root(problems))
        if checkout := self.snapshot.checkout:
            self.snapshot = checkout.with_revision(self.snapshot)
        revision = self.snapshot.revision
        return {
            name: app if app.revision == revision else replace(app, revision=revision)
            for name, app in apps.items()
        }

    def tree(
        self, root: App, choose: Callable[[App], App] = lambda app: app, parents: Mapping[str, str] = {}
    ) -> dict[str, App]:
        """`choose` may put another version in an app's place.

        A name in dispute goes to its recorded parent.
        """
        apps: dict[str, App] = {}
        taken, queue = {self.settings.name or "root"}, deque([(root, 0)])
        try:
            while queue:
                app, depth = queue.popleft()
                app = choose(self._without_clashes(app, taken, depth, parents))
                apps[app.name] = app
                # A rollback is of the app's own objects. Its children, and what restricts them, stay git's.
                app = app.newest if app.rollback and app.newest else app
                for declaration in () if app.problems else app.contents.children:
                    if (name := declaration.body["metadata"]["name"]) not in taken:
                        taken.add(name)
                        key = declaration, app.contents
                        child = self._children[key] = self._children.get(key) or self.app(declaration, app)
                        queue.append(
                            (
                                child
                                if child.revision == self.snapshot.revision
                                else replace(child, revision=self.snapshot.revision),
                                depth + 1,
                            )
                        )
        finally:
            self.renderer.rest()
        return apps

    def _without_clashes(
        self, app: App, taken: Collection[str], depth: int, parents: Mapping[str, str]
    ) -> App:
        children, problems = () if app.problems else app.contents.children, []
        for each in children:
            name = each.body["metadata"]["name"]
            is_theirs = app.name != ROOT and name in self.disputed and parents.get(name, app.name) != app.name
            if name in taken or is_theirs:
                self.disputed.add(name)
                problems.append(
                    each.problem(("metadata", "name"), f"the project, or another app, is called {name}")
                )
        if children and (depth >= limits.KIND_DEPTH or len(taken) + len(children) > limits.APPS):
            problems.append(
                Problem(
                    f"apps number more than {limits.APPS:,}, or nest more than {limits.KIND_DEPTH} deep",
                    children[0].location,
                )
            )
        return (
            replace(app, contents=replace(app.contents, problems=[*of_app(app.name, problems)]))
            if problems
            else app
        )

    def _root(self, problems: Sequence[Problem]) -> App:
        files = {file: text for file, text in self.snapshot.files.items() if file.startswith(f"{_SPECS}/")}
        contents = FolderLoader(
            ROOT, _SPECS, files, self.settings, self.target, self.renderer, self.memo
        ).load(self._claimed, templates=not problems)
        contents.problems[:0] = [
            *problems,
            *[Problem("must be a folder", Location(_SPECS))] * (_SPECS in self.snapshot.files),
        ]
        # A spec that did not load would look missing to these checks, and so would one of another app.
        for kind, specs in (
            () if contents.problems or contents.children else kinds_of(contents.specs, self.context)
        ):
            contents.problems += kind.check(specs)
        contents.problems = in_order(of_app(ROOT, contents.problems))
        return replace(self.bare_root(), contents=contents)

    def app(self, declaration: Document, parent: App, governor: App | None = None, ref: str = "") -> App:
        """The `governor`'s restrictions hold in place of the declared ones, and `ref` in place of its ref."""
        name = declaration.body["metadata"]["name"]
        app = App(
            name,
            parent.settings,
            Contents(),
            self.snapshot.revision,
            declaration=declaration,
            parent=parent.name,
            allow=parent.allow,
            account=parent.account,
        )
        try:
            app = self._declared(app, parse(AppSpec, declaration, ("spec",)), declaration, parent)
            if governor:
                app = replace(app, allow=governor.allow, account=governor.account)
            return self._read(app, ref)
        except Failure as error:
            files = {"": json.dumps([each.message for each in error.problems]).encode()}
            return replace(
                app, contents=Contents(problems=in_order(of_app(name, error.problems)), files=files)
            )

    def _declared(self, app: App, spec: AppSpec, declaration: Document, parent: App) -> App:
        faults = list(allow.widenings(spec, parent))
        try:
            if spec.git and not (is_url(spec.git.url) and parse_address(spec.git.url).url == spec.git.url):
                faults.append(("git.url", "must be a git URL, with no login or query"))
        except Failure as error:
            faults.append(("git.url", str(error)))
        if faults:
            raise Failure(*(app.problem(*fault) for fault in faults))
        inherited, own = parent.settings, spec.prune.model_dump(exclude_unset=True)
        if parent.name and "protect" in own:
            own["protect"] += inherited.prune.protect
        namespace = spec.namespace or inherited.namespace
        settings = inherited.model_copy(
            update={
                "namespace": namespace,
                "vars": overlay(self.settings.vars, spec.vars),
                "prune": inherited.prune.model_copy(update=own),
                "ignore": inherited.ignore + spec.ignore,
                "drift": spec.drift or inherited.drift,
            }
        )
        made = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": namespace, "annotations": {wellknown.PRUNE: "false"}},
        }
        return replace(
            app,
            settings=settings,
            spec=spec,
            is_declared=True,
            allow=allow.inherited(spec, parent, namespace),
            account=spec.service_account or parent.account,
            made_namespace=replace(declaration, body=made, app=app.name, owners=())
            if spec.create_namespace
            else None,
            vars_id=git_id(parent.contents.files.get(declaration.location.file, b"")) if spec.vars else "",
        )

    def _read(self, app: App, ref: str) -> App:
        spec, git = app.spec, app.spec.git
        sources = allow.readable_folders(app) if app.is_restricted else ()
        within = (spec.path, *(() if git else sources)) if app.is_restricted else None
        url = git.url if git else ""
        folder = self._folder(app, Place(spec.path, url, ref or (git and git.ref) or "", within))
        files = {file_name(url, f"{spec.path}/{file}"): text for file, text in folder.files.items()}
        # A declaration inside the folder that it declares is the parent's.
        files.pop(app.location.file if app.location else "", None)
        visible: dict[str, bytes] = {}
        for source in sources if any(file.lower().endswith(".j2") for file in files) else ():
            found = self.snapshot.folder(Place(source, within=(spec.path, *sources))).files
            visible |= {posixpath.normpath(f"{source}/{file}"): text for file, text in found.items()}
        scope = Scope(visible | files, sees_project=not app.is_restricted)
        inputs = (
            app.settings.model_dump(mode="json", exclude={"targets"}),
            app.allow and app.allow.model_dump(),
            self.target,
            spec.path,
            url,
            scope.sees_project,
        )
        key = (app.name, digest(inputs), tuple(scope.files.items()), self._shared_files(scope))

        def read() -> Contents:
            self.renderer.renew()
            contents = FolderLoader(
                app.name,
                file_name(url, spec.path),
                files,
                app.settings,
                self.target,
                self.renderer,
                self.memo,
                scope,
                url,
            ).load()
            contents.problems = in_order(
                of_app(app.name, [*contents.problems, *self._violations(app, contents)])
            )
            if any(each.transient for each in contents.problems):
                raise Failure(*contents.problems)
            return contents

        return replace(app, contents=self.memo.get(key, read), source_revision=folder.revision)

    def _folder(self, app: App, place: Place) -> Folder:
        folder = self.snapshot.folder(place)
        if folder.problems:
            raise Failure(
                *(
                    replace(
                        each, location=Location(file_name(place.url, f"{place.path}/{each.location.file}"))
                    )
                    if each.location
                    else replace(
                        app.problem("git" if place.url else "path", each.message, each.hint),
                        transient=each.transient,
                    )
                    for each in folder.problems
                )
            )
        return folder

    def _violations(self, app: App, contents: Contents) -> Iterator[Problem]:
        for spec in contents.specs if app.allow else ():
            for kind, alone in kinds_of([spec], self.context):
                yield from (
                    allow.spec_violations(app.allow, spec, kind.needs(alone), kind.sweeps(alone))
                    if app.allow
                    else ()
                )

    def _shared_files(self, scope: Scope) -> str:
        """Any app may use the project's kinds; only a template of its own can include the rest."""
        has_templates = any(file.lower().endswith(".j2") for file in scope.files)
        return self._file_ids[has_templates and scope.sees_project]

    @cached_property
    def _file_ids(self) -> tuple[str, str]:
        ids = {file: git_id(text) for file, text in self.snapshot.files.items()}
        return digest(
            {file: each for file, each in ids.items() if not file.startswith(f"{_SPECS}/")}
        ), digest(ids)
