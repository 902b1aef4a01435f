"""What Flux's annotations on an object, and its app's rules for single objects, ask of a sync."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reconciler.apps.app import App
from reconciler.apps.flux import models
from reconciler.apps.flux.kinds import KUSTOMIZATION, RELEASE, Found, find
from reconciler.apps.flux.targets import picks
from reconciler.apps.translation import Around, Translated
from reconciler.core import wellknown
from reconciler.core.objects import Manifest, ObjectRef, annotations_of, labels_of, with_value
from reconciler.core.problems import Failure
from reconciler.spec.documents import Document
from reconciler.spec.model import parse
from reconciler.spec.settings import Ignore

_HOOK = "helm.sh/hook"
_IDENTITY = ("apiVersion", "kind", "metadata", "status")
_NAMING = ("", "/apiVersion", "/kind", "/metadata/name", "/metadata/namespace")
_WHOLE = ("", "/", "/*")


def is_marked(body: Manifest, key: str, value: str, group: str = KUSTOMIZATION[0]) -> bool:
    marks = (each.get(f"{group}/{key}") or "" for each in (annotations_of(body), labels_of(body)))
    return value in map(str.casefold, marks)


def is_skipped(body: Manifest) -> bool:
    return is_marked(body, "reconcile", "disabled") or is_marked(body, "ssa", "ignore")


def is_kept(body: Manifest) -> bool:
    return is_marked(body, "prune", "disabled")


def applier_of(app: App, around: Around) -> Found | None:
    """Its Kustomization or HelmRelease."""
    if (own := app.spec.takes_over) is None:
        return None
    group_kind = RELEASE if own.kind == RELEASE[1] else KUSTOMIZATION
    return find(around, ObjectRef(*group_kind, own.namespace or "", own.name))


def heeded(app: App, documents: Sequence[Document], around: Around) -> Translated:
    found = applier_of(app, around)
    try:
        if found and found.ref.group_kind == RELEASE:
            return _of_release(app, documents, parse(models.HelmRelease, found.document, ("spec",)))
        spec = parse(models.Kustomization, found.document, ("spec",)) if found else None
    except Failure:
        # The root's own Kustomization has just been read, and the next walk says what is wrong with it.
        spec = None
    return _of_kustomization(app, documents, spec)


def _of_kustomization(
    app: App, documents: Sequence[Document], spec: models.Kustomization | None
) -> Translated:
    applied = [
        _in_our_words(each, force=bool(spec and spec.force))
        for each in documents
        if not is_skipped(each.body)
    ]
    ignore, unrepaired = _ignored(app, applied, spec.ignore if spec else ())
    for each in (each.body for each in applied if is_marked(each.body, "ssa", "ifnotpresent")):
        ignore += _rule(each, _all_of(each))
    spared = [ObjectRef.of(each.body) for each in documents if is_skipped(each.body)]
    return Translated(applied, ignore=ignore, spared=spared, unrepaired=unrepaired)


def _of_release(app: App, documents: Sequence[Document], spec: models.HelmRelease) -> Translated:
    actions = {
        "install": spec.install,
        "upgrade": spec.upgrade,
        "rollback": spec.rollback,
        "delete": spec.uninstall,
    }
    off = {
        f"{when}-{event}" for event, each in actions.items() if each.disable_hooks for when in ("pre", "post")
    }
    applied = [kept for each in documents if (kept := _without_hooks(each, off))]
    detection = spec.drift_detection
    # Without detection, Flux does not read the rules, and an upgrade sets those fields.
    ignore, unrepaired = _ignored(app, applied, detection.ignore if detection.mode == "enabled" else ())
    unrepaired += (
        ObjectRef.of(each.body)
        for each in applied
        if is_marked(each.body, "driftDetection", "disabled", RELEASE[0])
    )
    return Translated(applied, ignore=ignore, unrepaired=unrepaired)


def _in_our_words(document: Document, *, force: bool) -> Document:
    body, own = document.body, annotations_of(document.body)
    ours = {wellknown.REPLACE: "true"} if force or is_marked(body, "force", "enabled") else {}
    # As an annotation, the engine knows it.
    if is_kept(body) and f"{KUSTOMIZATION[0]}/prune" not in own:
        ours[wellknown.PRUNE] = "false"
    return _annotated(document, ours | dict(own)) if ours else document


def _without_hooks(document: Document, off: set[str]) -> Document | None:
    own = annotations_of(document.body)
    events = (own.get(_HOOK) or "").replace(",", " ").split()
    if off.isdisjoint(events):
        return document
    left = ",".join(each for each in events if each not in off)
    return _annotated(document, {**own, _HOOK: left}) if left else None


def _annotated(document: Document, annotations: dict[str, str]) -> Document:
    return replace(document, body=with_value(document.body, ("metadata", "annotations"), annotations))


def _ignored(
    app: App, documents: Sequence[Document], rules: Sequence[models.IgnoreRule]
) -> tuple[list[Ignore], list[ObjectRef]]:
    """The fields that are left to others, and the objects whose drift is left altogether."""
    ignore, whole = list[Ignore](), []
    for body in (each.body for each in documents if rules):
        paths = [
            path for rule in rules if picks(rule.target, body, app.settings.namespace) for path in rule.paths
        ]
        whole += [ObjectRef.of(body)] * any(each in _WHOLE for each in paths)
        for path in dict.fromkeys(each.rstrip("/") for each in paths if each not in _WHOLE):
            ignore += _rule(body, _marks_of(body) if path == "/metadata" else [path])
    return ignore, whole


def _rule(body: Manifest, paths: Iterable[str]) -> list[Ignore]:
    ref, kept = ObjectRef.of(body), [each for each in paths if each not in _NAMING]
    fields = {"kind": ref.kind, "name": ref.name, "namespace": ref.namespace or None, "paths": kept}
    return [Ignore.model_construct(None, **fields)] if kept else []


def _all_of(body: Manifest) -> Iterator[str]:
    keys = {"data" if key == "stringData" else key for key in body} - {*_IDENTITY}
    yield from (
        _pointer(key)
        for key in sorted(keys | ({"data"} if body["kind"] in ("Secret", "ConfigMap") else set()))
    )
    yield from _marks_of(body)


def _marks_of(body: Manifest) -> Iterator[str]:
    """One by one, since the label that makes it ours must be set."""
    yield from (_pointer("metadata", "labels", key) for key in labels_of(body))
    yield from (_pointer("metadata", "annotations", key) for key in annotations_of(body))


def _pointer(*steps: str) -> str:
    return "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in steps)
