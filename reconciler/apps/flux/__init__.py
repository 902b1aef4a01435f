"""Flux's Kustomizations and HelmReleases as apps. Its sources are looked up, and nothing of it is applied."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reconciler.apps.app import App
from reconciler.apps.clues import Clue
from reconciler.apps.flux import accounts, bootstrap, kustomizations, marks, releases
from reconciler.apps.flux.kinds import (
    KUSTOMIZATION,
    RELEASE,
    RESOURCE_SET,
    SOURCES,
    Found,
    app_name,
    is_of_flux,
)
from reconciler.apps.flux.lockdown import Lockdown, lockdown_of
from reconciler.apps.flux.subject import Subject
from reconciler.apps.translation import Around, Declaration, Translated, Translator, declaration, in_the_clear
from reconciler.core.names import derived_name
from reconciler.core.objects import Manifest, ObjectRef, digest
from reconciler.core.problems import Failure, Problem, raise_any
from reconciler.core.state import ROOT
from reconciler.core.text import count, some
from reconciler.spec.checks import check_dns_name
from reconciler.spec.documents import Document

_SPECS = {KUSTOMIZATION: kustomizations.spec_of, RELEASE: releases.spec_of}


class _Flux:
    clues: Sequence[Clue] = (
        Clue((r"fluxcd\.(controlplane\.)?io/v\d",)),
        Clue((r"part-of\W+flux\b",)),
        Clue(("RoleBinding", r"name\W+(cluster-admin|admin|edit)\b"), is_vital=True, fetches=False),
    )

    def defines(self, body: Manifest) -> bool:
        return is_of_flux(body) or bootstrap.is_component(body) or accounts.is_grant(body)

    def root(self, around: Around, origin: Document) -> Declaration:
        own = bootstrap.root_kustomization(around)
        document = own.document if own else replace(origin, body=bootstrap.implied_root())
        found = Found(document, bootstrap.bare_root(around))
        try:
            spec = kustomizations.root_spec(Subject(found, around, lockdown_of(around)))
        except Failure as error:
            return declaration(ROOT, {}, found.document, error.problems)
        return declaration(ROOT, spec, found.document)

    def bearing(self, app: App, around: Around) -> object:
        found = marks.applier_of(app, around)
        return found and in_the_clear(found.document)

    def translate(self, app: App, around: Around) -> Translated:
        plain: list[Document] = []
        declaring: list[Found] = []
        own: list[Found] = []
        unserved: list[Found] = []
        for each in (Found(document, app) for document in app.contents.manifests):
            if bootstrap.is_installation(each, around):
                own.append(each)
            elif not is_of_flux(each.body):
                plain.append(each.document)
            elif each.ref.group_kind in (*_SPECS, RESOURCE_SET):
                declaring.append(each)
            elif each.ref.group_kind not in SOURCES:
                unserved.append(each)
        raise_any(problem for each in unserved for problem in _miswritten(each))
        lockdown = lockdown_of(around) if declaring else Lockdown()
        root = bootstrap.root_kustomization(around) if declaring else None
        subjects = [
            Subject(each, around, lockdown, root)
            for each in declaring
            if app_name(each.ref) != app.name and not (root and root.ref == each.ref)
        ]
        children = [*map(_declared, subjects)]
        result = marks.heeded(app, plain, around)
        warnings = [*_notes(own, unserved), *(each for subject in subjects for each in subject.warnings)]
        spared = [*result.spared, *(ObjectRef.of(each.body) for each in own)]
        return result._replace(children=children, warnings=warnings, spared=spared)


def _miswritten(found: Found) -> Iterator[Problem]:
    """Left out, it would look dropped, and its objects would be pruned."""
    for group, kind in _SPECS:
        if found.ref.group == group or found.ref.kind.casefold() == kind.casefold():
            message = f"{found.ref.group} has no kind {found.ref.kind}"
            yield found.document.problem(("kind",), message, f"did you mean {kind} of {group}?")


def _declared(subject: Subject) -> Declaration:
    found, name = subject.found, app_name(subject.found.ref)
    if faults := check_dns_name(found.document):
        return declaration(derived_name(name), {}, found.document, faults)
    if trespass := accounts.trespass(found, subject.around):
        # Under another name, or it would keep the rightful app from loading.
        return declaration(f"{name}.{digest(found.app.name, 6)}", {}, found.document, [trespass])
    if found.ref.group_kind == RESOURCE_SET:
        fault = found.document.problem(("kind",), "a ResourceSet is not supported", "commit what it gives")
        return declaration(name, {}, found.document, [fault])
    try:
        return declaration(name, _SPECS[found.ref.group_kind](subject), found.document)
    except Failure as error:
        return declaration(name, {}, found.document, error.problems)


def _notes(own: list[Found], unserved: list[Found]) -> Iterator[Problem]:
    if own:
        message = f"Flux itself is left out: {count(len(own), 'object')}, such as {own[0].written}"
        yield Problem(message, own[0].document.location)
    for each in filter(bootstrap.patches_root, own):
        message = "its patches to the root's Kustomization are not applied"
        yield each.document.problem((), message, "commit that Kustomization in the root's folder")
    if unserved:
        message = f"left out, since only Flux acts on them: {some(each.written for each in unserved)}"
        yield Problem(message, unserved[0].document.location)


TRANSLATOR: Translator = _Flux()
