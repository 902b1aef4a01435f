"""An app whose basis is that of its receipt is loaded as a shell: its files are read, and no more."""

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from reconciler.apps.app import App, Contents
from reconciler.core.memo import Memo
from reconciler.core.objects import digest
from reconciler.core.problems import Failure
from reconciler.core.receipts import Basis, Receipt, SpecStub
from reconciler.core.state import KeptSpec, State
from reconciler.core.wellknown import API_VERSION
from reconciler.engine.basis import (
    FETCHES,
    ProjectFiles,
    Survey,
    asked_by,
    context_of,
    covers,
    inherited_by,
    survey,
)
from reconciler.engine.documents import stored_spec
from reconciler.engine.reading import Findings, Reading
from reconciler.engine.surroundings import Deferred, Question, Surroundings
from reconciler.kinds.base import Spec
from reconciler.programs import fingerprints
from reconciler.spec.documents import Document


class _Known(NamedTuple):
    """A shell, and what has to hold for it to stand in a later load."""

    shell: App
    answers: Mapping[Question, Any]
    reaches_specs: bool
    files: str


class Shells:
    def __init__(
        self,
        state: State,
        surroundings: Surroundings,
        memo: Memo,
        files: ProjectFiles,
        bearing: Callable[[App], object],
    ) -> None:
        """`bearing` gives what the load of an app goes by beside its declaration and what it reads."""
        self._state, self._surroundings, self._memo = state, surroundings, memo
        self._files, self._bearing = files, bearing
        self._is_current = cache(fingerprints.is_current)
        self._bequest = cache(self._bequest_of)

    def of(self, app: App, parent: App | None = None) -> App | None:
        """`app` is declared, and not loaded. With its `parent`, it will be `known` to later loads."""
        if (receipt := self._receipt(app.name)) is None:
            return None
        try:
            surveyed = self._survey(app, receipt.basis.asked)
        except Failure:
            return None
        if surveyed.digest != receipt.basis.digest:
            return None
        found = surveyed.found
        key = Contents, app.name, receipt.basis, app.location, *found.warnings
        contents = self._memo.get(key, partial(self._contents, app, receipt, found))
        shell = replace(with_sources(app, found, self._surroundings), contents=contents, basis=receipt.basis)
        if parent and app.declaration:
            files = self._files.seen_by(reaching_specs=surveyed.reaches_specs)
            self._cell(app.declaration, parent)[:] = [
                _Known(shell, found.answers, surveyed.reaches_specs, files)
            ]
        return shell

    def known(self, declaration: Document, parent: App) -> App | None:
        """That of an earlier load, at a fraction of a survey's cost."""
        for shell, answers, reaches_specs, files in self._cell(declaration, parent):
            receipt, answer = self._receipt(shell.name), self._surroundings.answer
            with suppress(Deferred):
                if (
                    receipt
                    and receipt.basis == shell.basis
                    and files == self._files.seen_by(reaching_specs=reaches_specs)
                    and all((now := answer(each)) is was or now == was for each, was in answers.items())
                ):
                    return shell
        return None

    def with_basis(self, app: App, loaded: App, built: Findings) -> App:
        """`loaded` gets none unless a survey of `app` meets all that the build has read."""
        contents, asked = loaded.contents, asked_by(loaded, built)
        if contents.problems or contents.sealed or contents.is_partial:
            return loaded
        with suppress(Failure, Deferred):
            for each in (asked, asked | {FETCHES}):
                if covers((surveyed := self._survey(app, each)).found, built):
                    tools = (
                        (name, fingerprints.of_program(name)) for name in sorted(built.programs - {"sops"})
                    )
                    needed = contents.children or contents.definitions or contents.spared
                    return replace(
                        loaded,
                        basis=Basis(surveyed.digest, tuple(sorted(each)), tuple(tools)),
                        is_leaf=not needed and contents.warnings == [*surveyed.found.warnings],
                    )
        return loaded

    def _receipt(self, name: str) -> Receipt | None:
        receipt = self._state.receipts.get(name)
        if receipt and receipt.is_leaf and all(self._is_current(*each) for each in receipt.basis.tools):
            return receipt
        return None

    def _survey(self, app: App, asked: Collection[str]) -> Survey:
        return survey(Reading(app, self._surroundings, self._memo), self._files, self._bearing(app), asked)

    def _cell(self, declaration: Document, parent: App) -> list[_Known]:
        return self._memo.get((_Known, declaration, self._bequest(parent)), list)

    def _bequest_of(self, parent: App) -> Hashable:
        context = context_of(Reading(parent, self._surroundings, self._memo))
        return digest([context, parent.name, parent.places, parent.keeps, inherited_by(parent)])

    def _contents(self, app: App, receipt: Receipt, found: Findings) -> Contents:
        return Contents(
            specs=[self._spec(app, each, receipt) for each in receipt.specs],
            warnings=[*found.warnings],
            inputs=self._state.apps[app.name].history[0].digest,
            receipt=receipt,
        )

    def _spec(self, app: App, stub: SpecStub, receipt: Receipt) -> Spec[Any]:
        kind, *_, name = stub.key.split("/")
        kept = self._state.specs.get(stub.key)
        body = kept.body if kept else {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}}
        source = receipt.placed(stub.source, app.location)
        return stored_spec(stub.key, KeptSpec(app.name, body, source), stub.owners)


def with_sources(app: App, found: Findings, surroundings: Surroundings) -> App:
    """With the versions at which its charts and repositories were read."""
    git = app.spec.git
    return replace(
        app,
        source_revision=found.revisions.get((git.url, git.ref or "")) if git else None,
        pins=tuple(found.pins),
        is_locked=all(each in (surroundings.lock or ()) for each in found.pins if each.digest),
    )
