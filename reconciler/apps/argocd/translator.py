"""Sorts one app's objects into those that it applies and the apps that it declares."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from reconciler.apps.app import App
from reconciler.apps.argocd import sets
from reconciler.apps.argocd.application import declared, remarks, valid_name
from reconciler.apps.argocd.differences import ignored, rules_of
from reconciler.apps.argocd.installation import describes_it, settings_of
from reconciler.apps.argocd.models import APPLICATION, APPLICATION_SET, GROUP, PROJECT, kind_of
from reconciler.apps.argocd.objects import annotated
from reconciler.apps.argocd.root import left_to_root, root_spec
from reconciler.apps.argocd.subject import Subject
from reconciler.apps.argocd.waves import in_waves
from reconciler.apps.clues import Clue
from reconciler.apps.translation import Around, Declaration, Translated, declaration, in_the_clear
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.core.problems import Failure, Problem, raise_any
from reconciler.core.state import ROOT
from reconciler.spec.documents import Document
from reconciler.spec.hooks import hook_of, wave_of


class ArgoCD:
    clues: Sequence[Clue] = (
        Clue((r"argoproj\.io/v\d", "Application|AppProject")),
        Clue((r"argoproj\.io/secret-type|argocd-cm",)),
    )

    def defines(self, body: Manifest) -> bool:
        return bool(kind_of(body)) or describes_it(body)

    def root(self, around: Around, origin: Document) -> Declaration:
        try:
            return declaration(ROOT, root_spec(around), origin)
        except Failure as error:
            return declaration(ROOT, {}, origin, error.problems)

    def bearing(self, app: App, around: Around) -> object:
        origin = app.declaration.origin if isinstance(app.declaration, Declaration) else None
        if not (app.name and origin):
            return None
        own = Subject(origin, app, around)
        settings = settings_of(around, own.namespace)
        return in_the_clear(origin), own.cluster.is_target, settings and in_the_clear(settings)

    def translate(self, app: App, around: Around) -> Translated:
        origin = app.declaration.origin if isinstance(app.declaration, Declaration) else None
        if app.name and not origin:
            return Translated(app.contents.manifests)
        own = Subject(origin, app, around) if app.name and origin else None
        documents = app.contents.manifests if own else left_to_root(app, around)
        raise_any(problem for each in documents for problem in _miswritten(each))
        options = own.spec.sync_policy.sync_options if own else []
        is_for_target = not own or own.cluster.is_target
        manifests = [
            annotated(each, options) for each in documents if is_for_target and not kind_of(each.body)
        ]
        rules = rules_of(own) if own else []
        children, warnings = list[tuple[int, Declaration]](), [*_rival_projects(documents, app, around)]
        for holder in (each for each in documents if not _is_skipped(each)):
            wave = wave_of(holder.body) or 0
            try:
                subjects = [Subject(each, app, around) for each in _applications(holder, app, around)]
            except Failure as error:
                name = valid_name(f"applicationset.{holder.body['metadata']['name']}")
                children.append((wave, declaration(name, {}, holder, error.problems)))
                continue
            if not subjects and kind_of(holder.body) == APPLICATION_SET:
                warnings += sets.doubts(holder, app, around)
            for subject in subjects:
                if own and _is_same(subject, own):
                    warnings += _other_self(subject, own)
                else:
                    children.append((wave, child := declared(subject, holder)))
                    warnings += () if child.faults else remarks(subject)
        return Translated(
            manifests,
            [*in_waves(children, manifests, app, around)],
            [*dict.fromkeys(warnings)],
            [rule for each in manifests for rule in ignored(rules, each.body, app.settings.namespace)],
        )


def _miswritten(document: Document) -> Iterator[Problem]:
    """Taken for a manifest, it would look dropped, and its objects would be pruned."""
    ref = ObjectRef.of(document.body)
    if ref.group == GROUP and not kind_of(document.body):
        kinds = {each.casefold(): each for each in (APPLICATION, APPLICATION_SET, PROJECT)}
        for meant in get_close_matches(ref.kind.casefold(), kinds, n=1, cutoff=0.85):
            yield document.problem(
                ("kind",), f"{GROUP} has no kind {ref.kind}", f"did you mean {kinds[meant]}?"
            )


def _is_skipped(document: Document) -> bool:
    return bool((hook := hook_of(document.body)) and not hook.runs)


def _applications(document: Document, app: App, around: Around) -> Sequence[Document]:
    kind = kind_of(document.body)
    return (
        sets.expand(document, app, around) if kind == APPLICATION_SET else [document] * (kind == APPLICATION)
    )


def _is_same(inner: Subject, outer: Subject) -> bool:
    stated = {each.document.body["metadata"].get("namespace") for each in (inner, outer)}
    return inner.name == outer.name and len({*filter(None, stated)}) < 2


def _other_self(inner: Subject, outer: Subject) -> Iterator[Problem]:
    if inner.document.body.get("spec") != outer.document.body.get("spec"):
        yield inner.problem(
            (), f"differs from that at {outer.document.location}, which counts", "make them the same"
        )


def _rival_projects(documents: Sequence[Document], app: App, around: Around) -> Iterator[Problem]:
    for each in (each for each in documents if kind_of(each.body) == PROJECT):
        ref = ObjectRef.of(each.body)
        first = around.find(GROUP, PROJECT, ref.namespace or app.settings.namespace, ref.name)
        if first and first.document.body.get("spec") != each.body.get("spec"):
            yield each.problem(("spec",), f"differs from that at {first.document.location}, which counts")
