"""Runs a translator over each app as it loads, and keeps what the apps define for each other."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, Self

from pydantic import ValidationError

from reconciler.apps.allow import objection
from reconciler.apps.app import App, Contents
from reconciler.apps.translation import (
    Around,
    Declaration,
    Definition,
    Translated,
    Translator,
    with_secrets_marked,
)
from reconciler.build.helm.texts import render_texts
from reconciler.core.memo import Memo
from reconciler.core.objects import Manifest, ObjectRef, digest
from reconciler.core.problems import Failure, Location, Problem, failure, of_app
from reconciler.engine.reading import GitTree, Reading
from reconciler.engine.surroundings import Deferred, Surroundings
from reconciler.source.address import is_url, same_repository
from reconciler.source.mirrors import mirrored
from reconciler.spec.documents import Document
from reconciler.spec.settings import SETTINGS_FILE, Settings
from reconciler.spec.sources import Git, Oci
from reconciler.spec.yaml_reader import Text

_TOOLS = ("flux", "argocd")
"""Each is a setting, and a package under apps/ with a TRANSLATOR."""


@dataclass(frozen=True)
class _Files:
    tree: GitTree
    top: str

    def read(self, path: str) -> bytes | None:
        path = posixpath.normpath(f"{self.top}/{path}")
        return self.tree.stored(path, "file")[""] if self.tree.kind(path) == "file" else None

    def names(self, folder: str = ".") -> Sequence[str]:
        path = posixpath.normpath(f"{self.top}/{folder}")
        start = posixpath.normpath(folder)
        return [f"{start}/{name}".removeprefix("./") for name in self.tree.at(path, "paths").files]

    def commit(self) -> str:
        reading, snapshot = self.tree.reading, self.tree.reading.surroundings.snapshot
        if self.tree.origin:
            return next((each.commit for each in reading.found.revisions.values()), "")
        revision = (snapshot.checkout.with_revision(snapshot) if snapshot.checkout else snapshot).revision
        return revision.commit if revision else ""


class Translation:
    def __init__(
        self,
        translator: Translator,
        path: str,
        settings: Settings,
        target: str | None,
        surroundings: Surroundings,
        memo: Memo,
    ) -> None:
        self.translator, self._surroundings, self._memo = translator, surroundings, memo
        snapshot = surroundings.snapshot
        names, branches = (
            snapshot.checkout.source.identity if snapshot.checkout else (frozenset(), frozenset())
        )
        self._top = posixpath.relpath("/", f"/{snapshot.prefix}")
        self._definitions: dict[tuple[str, str], dict[tuple[str, str], Definition]] = defaultdict(dict)
        self._around = Around(
            path,
            self._top,
            snapshot.prefix,
            settings,
            target,
            partial(_is_ours, names, surroundings.mirrors),
            branches,
            self._files,
            self._templates,
            self._definitions,
        )
        self._defined: set[ObjectRef] = set()
        """In this walk of the apps. The rest of `_definitions` is from the last."""
        self._declared: dict[str, tuple[str, Declaration]] = {}
        self._failed_templates: dict[str, Failure] = {}
        self._state = ""

    @classmethod
    def of(
        cls, settings: Settings, target: str | None, surroundings: Surroundings, memo: Memo
    ) -> Self | None:
        for tool in _TOOLS:
            if entrance := getattr(settings, tool):
                translator = import_module(f"reconciler.apps.{tool}").TRANSLATOR
                return cls(translator, entrance.path, settings, target, surroundings, memo)
        return None

    def begin(self) -> None:
        self._defined.clear()
        self._declared.clear()

    def is_settled(self) -> bool:
        """Whether this walk has defined what the last did."""
        for group_kind, found in self._definitions.items():
            for key in [key for key in found if ObjectRef(*group_kind, *key) not in self._defined]:
                del found[key]
        bodies = [
            (each.app.name, each.app.account, each.document.body)
            for _, found in sorted(self._definitions.items())
            for _, each in sorted(found.items())
        ]
        before, self._state = self._state, digest(bodies)
        return before == self._state or not bodies

    def root(self) -> Declaration:
        place = Location(
            SETTINGS_FILE if SETTINGS_FILE in self._surroundings.snapshot.files else self._around.path
        )
        return self.translator.root(self._around, Document({}, place, Text(place.file, "{}", (place,)), 0))

    def bearing(self, app: App) -> object:
        return self.translator.bearing(app, self._around)

    def translated(self, app: App) -> App:
        contents = app.contents
        if contents.problems:
            return app
        own = [each for each in contents.manifests if self.translator.defines(each.body)]
        for each in own:
            ref = ObjectRef.of(each.body)
            ref = ref._replace(namespace=ref.namespace or app.settings.namespace)
            if app.allow and (why := objection(app.allow, ref.group_kind, ref.namespace)):
                raise Failure(each.problem((), f"{ref} is not allowed: {why}"))
            known = self._around.find(*ref)
            # The first counts, but a tenant's hides nobody else's.
            if ref not in self._defined or (known and known.app.is_restricted and not app.is_restricted):
                self._definitions[ref.group_kind][ref.namespace, ref.name] = Definition(each, app)
                self._defined.add(ref)
        result = self.translator.translate(app, self._around)
        children = [with_secrets_marked(each, contents) for each in result.children]
        result = result._replace(children=[*self._once_each(app, children)])
        said: list[object] = [
            (each.body, each.origin and each.origin.body, str(each.location), [*map(str, each.faults)])
            for each in result.children
        ]
        said += (*(each.model_dump() for each in result.ignore), result.spared, result.unrepaired)
        changed = [each.body for each in {*result.manifests} - {*contents.manifests}]
        key = (
            contents,
            digest([said, [*map(str, result.warnings)], len(result.manifests), sorted(map(digest, changed))]),
        )
        contents = self._memo.get(key, partial(_with, app, result, own))
        settings = app.settings.model_copy(update={"ignore": app.settings.ignore + contents.ignore})
        return replace(app, contents=contents, settings=settings if contents.ignore else app.settings)

    def _once_each(self, app: App, children: Sequence[Declaration]) -> Iterator[Declaration]:
        """A second one of the same name fails by itself, and not with its parent."""
        given: set[str] = set()
        for number, each in enumerate(children):
            name = each.body["metadata"]["name"]
            parent, first = self._declared.setdefault(name, (app.name, each))
            if parent == app.name and name not in given:
                given.add(name)
                yield each
            elif first.body != each.body:
                fault = each.problem((), f"{name} is declared twice: here and at {first.location}")
                other = f"{name}.{digest([app.name, number], 6)}"
                yield replace(each, body=each.body | {"metadata": {"name": other}}, faults=(fault,))

    def _templates(self, *batch: Any) -> list[list[str]]:
        """Each walk of the apps asks again. A failure lasts only for this load, since it may pass."""
        if (key := digest(batch)) not in self._failed_templates:
            try:
                return self._memo.get((render_texts, key), partial(render_texts, *batch))
            except Failure as error:
                self._failed_templates[key] = error
        raise self._failed_templates[key]

    def _files(self, app: App, git: Manifest | None) -> _Files:
        """The other tool's own rules say which repositories it may name."""
        # It reads for a child, which unlike the app itself may log in with one of the app's Secrets.
        free = replace(app, name=f"{app.label}/child", allow=None, account=None)
        reading = Reading(free, self._surroundings, self._memo)
        try:
            if not git:
                return _Files(reading.project, self._top)
            if str(git["url"]).startswith("oci://"):
                return _Files(reading.artifact(Oci.model_validate(git)), ".")
            named = Git.model_validate(git)
            return _Files(reading.of({"git": named}).repository(named.url, named.ref or ""), ".")
        except ValidationError:
            raise failure("the source's URL or revision is malformed") from None
        except Deferred:
            # Only the child waits, since its login may be among its parent's objects.
            raise Failure(Problem("its login is not read yet", transient=True)) from None


def _is_ours(names: frozenset[tuple[str, str]], mirrors: Mapping[str, str], url: str) -> bool:
    try:
        mirror = mirrored(url, mirrors)
        return is_url(url) and (same_repository(url) in names or bool(mirror and mirror.location == "."))
    except (Failure, ValueError):
        return False


def _with(app: App, result: Translated, definitions: list[Document]) -> Contents:
    def placed(refs: Sequence[ObjectRef]) -> frozenset[ObjectRef]:
        """Under both names, since it is not yet known which kinds have a namespace."""
        spaces = ("", app.settings.namespace)
        return frozenset(ref._replace(namespace=ref.namespace or each) for ref in refs for each in spaces)

    contents = app.contents
    return replace(
        contents,
        manifests=[*result.manifests],
        children=[*contents.children, *result.children],
        definitions=definitions,
        ignore=[*result.ignore],
        spared=placed(result.spared),
        unrepaired=placed(result.unrepaired),
        warnings=[*contents.warnings, *of_app(app.name, result.warnings)],
    )
