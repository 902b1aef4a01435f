"""One rendering of an app: each source through its program and its overlays, then the finishing touches."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from reconciler.apps.app import Contents
from reconciler.build.helm import build_chart
from reconciler.build.kustomize import Overlay, build_kustomization, build_over
from reconciler.build.tree import Built, Cluster, Tree
from reconciler.core.objects import ObjectRef, annotations_of, dig
from reconciler.core.problems import Failure, raise_any
from reconciler.engine.chart_inputs import as_stated
from reconciler.engine.chart_values import release_of
from reconciler.engine.folders import has_kustomization, made_up_resources, read_directory
from reconciler.engine.reading import Reading
from reconciler.engine.sources import Form, each_source, located, own_source
from reconciler.engine.surroundings import VERSION
from reconciler.engine.variables import with_variables
from reconciler.kinds import PACKAGE_OF
from reconciler.plan.places import STAND_IN, blanked
from reconciler.spec.app import AppSpec, CommonMetadata
from reconciler.spec.checks import check_document
from reconciler.spec.documents import Document
from reconciler.spec.model import parse
from reconciler.spec.sources import Directory, Kustomize
from reconciler.spec.yaml_reader import decode

_AS_WRITTEN = {
    "namespace",
    "name_prefix",
    "name_suffix",
    "replicas",
    "labels",
    "common_annotations",
    "images",
}
_Own = tuple[Tree, str]


def rendered(reading: Reading, forms: Sequence[Form], plain: Contents | None, cluster: Cluster) -> Built:
    """`plain` is what a folder of specs and manifests holds."""
    if Form.CHART in forms and not cluster.instead:
        # This defers the build before anything is fetched for it.
        reading.ask(VERSION)
    if reading.is_veiled and (declaration := reading.app.declaration) and declaration.hidden:
        veiled = replace(declaration, body=blanked(declaration.body, declaration.hidden, STAND_IN))
        reading = reading.of(dict(parse(AppSpec, veiled, ("spec",))))
    spec = reading.app.spec
    parts = [
        _built(each, form, plain, cluster) for each, form in zip(each_source(reading), forms, strict=True)
    ]
    documents = [*_with_hooks_named([each for part in parts for each in part.documents])]
    if not spec.decrypt:
        documents = [replace(each, may_be_encrypted=True) for each in documents]
    if spec.substitute:
        documents = [*_without_unfit(reading, with_variables(reading, spec.substitute, documents))]
    raise_any(problem for each in documents for problem in check_document(each))
    if spec.sources or Form.DIRECTORY in forms:
        documents = _last_of_each(reading, documents)
    if spec.common_metadata:
        documents = [_marked(each, spec.common_metadata) for each in documents]
    return Built(documents, any(each.may_vary for each in parts), any(each.looks_up for each in parts))


def _without_unfit(reading: Reading, documents: Sequence[Document]) -> Iterator[Document]:
    """An object that a placeholder makes invalid does not take the app's others out of a preview."""
    for each in documents:
        problems = check_document(each) if reading.found.sealed and "${" in str(each.body) else []
        if not problems:
            yield each
        elif not reading.is_veiled:
            reading.found.is_partial = True
            reading.warn(f"an object is left out, since it is invalid with placeholders: {problems[0]}")


def _built(reading: Reading, form: Form, plain: Contents | None, cluster: Cluster) -> Built:
    spec, own = reading.app.spec, own_source(reading)
    cluster = as_stated(cluster, spec.helm)
    overlays = [_overlay(reading, each, own) for each in spec.overlays]
    match form:
        case Form.KUSTOMIZATION:
            first = overlays.pop(0) if overlays else Overlay(location=reading.app.location)
            listed = None if has_kustomization(*own) else made_up_resources(*own, _skipper(reading))
            result = build_kustomization(*own, first, cluster, listed)
        case Form.CHART:
            result = build_chart(*own, release_of(reading, own), cluster)
        case Form.DIRECTORY:
            result = Built(read_directory(*own, spec.directory or Directory.model_validate({})))
        case Form.PLAIN:
            result = Built(_given(reading, plain or Contents()))
    for overlay in (each for each in overlays if each.adds_something):
        documents = [*_with_hooks_named(result.documents)]
        raise_any(problem for each in documents if not spec.substitute for problem in check_document(each))
        over = build_over(documents, overlay, cluster)
        result = Built(over.documents, result.may_vary or over.may_vary, result.looks_up or over.looks_up)
    return result


def _given(reading: Reading, plain: Contents) -> list[Document]:
    specs = (spec.document for spec in plain.specs if spec.kind in PACKAGE_OF)
    return [
        replace(each, body=blanked(each.body, each.hidden, STAND_IN)) if reading.is_veiled else each
        for each in (*plain.manifests, *specs, *plain.children)
    ]


def _skipper(reading: Reading) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    spec = reading.app.spec
    top = "" if spec.git or spec.oci or spec.assemble else reading.surroundings.snapshot.prefix
    try:
        patterns = GitIgnoreSpec.from_lines(spec.skip)
    except ValueError:
        raise Failure(reading.app.problem("skip", "holds a line that is no pattern")) from None
    return lambda path: patterns.match_file(posixpath.normpath(posixpath.join(top, path)))


def _overlay(reading: Reading, asked: Kustomize, own: _Own) -> Overlay:
    def find(path: str, field: str, *, optional: bool = False) -> _Own | None:
        return located(
            reading, path, own, f"kustomize.{field}", optional=optional, inside_only=asked.in_place
        )

    patches = []
    for each in asked.patches:
        tree, path = (each.path and find(each.path, "patches")) or (None, "")
        text = decode(tree.name(path), tree.read(path)).content if tree else each.patch
        patches.append(
            {"patch": text} | each.model_dump(include={"target", "options"}, exclude_defaults=True)
        )
    fields = asked.model_dump(include=_AS_WRITTEN, exclude_defaults=True) | (
        {"patches": patches} if patches else {}
    )
    components = (
        find(each, "components", optional=asked.ignore_missing_components) for each in asked.components
    )
    return Overlay(
        fields,
        [*filter(None, components)],
        reading.app.location,
        asked.in_place,
        asked.loads_anywhere,
        asked.remote_bases,
    )


def _with_hooks_named(documents: Sequence[Document]) -> Iterator[Document]:
    """A hook with only a generateName gets a steady name. Like any hook, it is made anew for each run."""
    taken = Counter((dig(each.body, "kind"), str(dig(each.body, "metadata", "name"))) for each in documents)
    for each in documents:
        metadata = dig(each.body, "metadata")
        start, marks = dig(metadata, "generateName"), dig(metadata, "annotations")
        is_hook = isinstance(marks, dict) and any(key.endswith("/hook") for key in marks)
        if not (is_hook and isinstance(start, str)) or metadata.get("name"):
            yield each
            continue
        key = each.body.get("kind"), start.rstrip("-.")
        taken[key] += 1
        named = {key: value for key, value in metadata.items() if key != "generateName"}
        named["name"] = key[1] + f"-{taken[key]}" * (taken[key] > 1)
        yield replace(each, body=each.body | {"metadata": named})


def _last_of_each(reading: Reading, documents: Sequence[Document]) -> list[Document]:
    last: dict[ObjectRef, Document] = {}
    for each in documents:
        ref = ObjectRef.of(each.body)
        ref = ref._replace(namespace=ref.namespace or reading.app.settings.namespace)
        if ref in last and not (reading.app.spec.sources or reading.is_veiled):
            reading.warn(f"{ref.kind}/{ref.name} at {each.location} replaces the one at {last[ref].location}")
        last[ref] = each
    return [*last.values()]


def _marked(document: Document, common: CommonMetadata) -> Document:
    metadata = document.body["metadata"]
    marks = {
        "labels": (metadata.get("labels") or {}) | common.labels,
        "annotations": {**annotations_of(document.body), **common.annotations},
    }
    metadata = metadata | {key: value for key, value in marks.items() if value}
    return replace(document, body=document.body | {"metadata": metadata})
