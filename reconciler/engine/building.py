"""An app that a program builds, rendered as often as it takes to tell what is generated or secret."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from reconciler.apps.app import Contents
from reconciler.apps.renderings import (
    SteadyNames,
    as_object,
    with_generated,
    with_hidden,
    without_secrets,
)
from reconciler.apps.translation import Declaration
from reconciler.build.sops import Damaged
from reconciler.build.tree import Built, Cluster
from reconciler.core import limits
from reconciler.core.objects import digest, git_id
from reconciler.core.problems import Failure, Problem, in_order, of_app, raise_any
from reconciler.engine.chart_inputs import Lookups
from reconciler.engine.reading import Findings, GitTree, Reading
from reconciler.engine.sources import Form
from reconciler.engine.surroundings import Data, Question, Surroundings
from reconciler.plan.places import STAND_IN, blanked
from reconciler.plan.sealed import is_named_in_full
from reconciler.programs.confined import Stopped, TooSlow, recording
from reconciler.spec.checks import check_identity
from reconciler.spec.documents import Document, documents_in
from reconciler.spec.yaml_reader import decode, read_documents

# Loading tries an app against fewer and more of the others' CRDs, and `run` does so for each commit.
_KEPT_BUILDS = 3
_REST_AFTER_HANGING = 600.0
_DECLARED: dict[str, Any] = {"chart": {"repo", "name", "version"}} | dict.fromkeys(
    ("helm", "kustomize", "directory", "sources", "assemble", "substitute", "common_metadata"), True
)
Load = Callable[[Sequence[Document]], Contents]


class Build(NamedTuple):
    found: Findings
    contents: Contents
    only_with: Surroundings | None = None
    """Set where another try may go better."""
    rests_until: float = 0.0
    """Nor is that made before this time, so that a build which hangs takes a small share of `run`'s."""


def built(
    reading: Reading,
    forms: Sequence[Form],
    plain: Contents | None,
    load: Load,
    earlier: list[Build],
    *,
    retries: bool,
) -> Build:
    """`plain` is what a folder of manifests holds. `earlier` are builds of the same declaration.

    One that `retries` does not take those of another load, if they may go better.
    """
    started = time.monotonic()
    for each in earlier:
        is_good = (
            each.only_with is None or each.only_with is reading.surroundings or started < each.rests_until
        )
        if (is_good or not retries) and reading.has_answers(each.found.answers):
            return each
    try:
        with recording(reading.found.programs):
            documents = _Renderings(reading, forms, plain).documents()
    except Failure as error:
        stands = isinstance(error, Stopped) or any(
            each.transient or each.message in reading.found.refusals for each in error.problems
        )
        if stands or not reading.found.sealed:
            return _kept(reading, Contents(problems=[*error.problems]), earlier, started)
        reading.warn(f"{reading.app.label} cannot be rendered without its secret values: {error.problems[0]}")
        documents, reading.found.is_partial = [], True
    inputs = _inputs(reading, plain)
    contents = load(
        [replace(each, inputs=inputs) if each.hidden or each.generated else each for each in documents]
    )
    contents.inputs = inputs
    contents.is_partial = reading.found.is_partial or not all(map(is_named_in_full, documents))
    contents.is_chart = Form.CHART in forms
    return _kept(reading, contents, earlier, started)


def decrypted(tree: GitTree, file: str, content: bytes) -> Contents:
    """The documents of one encrypted file of a plain folder."""
    path, reading = file.partition("/")[2] if tree.url else file, replace(tree.reading, found=Findings())

    def read(*, is_veiled: bool) -> list[Document]:
        text = decode(
            file, replace(tree, reading=replace(reading, is_veiled=is_veiled)).opened(path, content)
        )
        # Under a suffix that it does not know, sops encrypts a file as one value.
        parsed = (each._replace(value=as_object(each.value)) for each in read_documents(text))
        documents = documents_in(text, parsed)
        raise_any(problem for each in documents for problem in check_identity(each))
        return documents

    real, veiled = read(is_veiled=False), read(is_veiled=True)
    # The stand-ins are on the lines of the file, which sops does not keep.
    placed = [replace(theirs, body=ours.body) for ours, theirs in zip(real, veiled, strict=False)]
    documents = with_hidden(
        placed if len(real) == len(veiled) else real, veiled, is_sealed=bool(reading.found.sealed)
    )
    return Contents(
        [replace(each, inputs=git_id(content)) if each.hidden else each for each in documents],
        sealed=[*reading.found.sealed],
        is_partial=not all(map(is_named_in_full, documents)),
    )


def _kept(reading: Reading, contents: Contents, earlier: list[Build], started: float) -> Build:
    found, app = reading.found, reading.app
    placed = (each if each.location else replace(each, location=app.location) for each in contents.problems)
    contents.problems = in_order(of_app(app.name, placed))
    contents.files, contents.lacks_right = found.files, found.lacks_right
    contents.warnings, contents.sealed = [*found.warnings], [*found.sealed]
    may_pass = any(each.transient for each in (*contents.problems, *contents.sealed))
    rests_until = started + _REST_AFTER_HANGING * (time.monotonic() - started >= limits.BUILD_SECONDS)
    earlier.insert(0, Build(found, contents, reading.surroundings if may_pass else None, rests_until))
    del earlier[_KEPT_BUILDS:]
    return earlier[0]


def _inputs(reading: Reading, plain: Contents | None) -> str:
    """What git says, which charts that gave, and which values the cluster gave.

    Capabilities are no change.
    """
    found, app = reading.found, reading.app
    declared = app.spec.model_dump(mode="json", include=_DECLARED, exclude_defaults=True)
    # What follows from secret values counts by the names of those.
    secret = app.declaration if app.declaration and app.declaration.hidden else None
    declared = blanked({"spec": declared}, secret.hidden if secret else (), STAND_IN)
    own = {
        file: git_id(content) for file, content in found.files.items() if not (plain and file in plain.files)
    }
    if app.location and not isinstance(app.declaration, Declaration):
        own.pop(app.location.file, None)
    in_git = [declared, app.settings.namespace, plain and plain.digest, [*own.values()]]
    data = [
        answer.id
        for question, answer in found.answers.items()
        if isinstance(answer, Data) and _gives_values(reading, question)
    ]
    data += [secret.inputs] if secret else []
    return ".".join((digest(in_git, 12), digest([pin.digest for pin in found.pins], 8), digest(data, 8)))


def _gives_values(reading: Reading, question: Question) -> bool:
    """A new login changes nothing."""
    ref = getattr(question, "ref", None)
    return any(ref and (each.kind, each.name) == (ref.kind, ref.name) for _, each in reading.app.spec.data)


class _Renderings:
    def __init__(self, reading: Reading, forms: Sequence[Form], plain: Contents | None) -> None:
        self._reading, self._forms, self._plain, self._lookups = reading, forms, plain, Lookups(reading)

    def documents(self) -> list[Document]:
        reading, lookups, found = self._reading, self._lookups, self._reading.found
        if self._plain and any(each.hidden for each in self._plain.manifests):
            found.has_secrets = True
        found.has_secrets |= bool(reading.app.declaration and reading.app.declaration.hidden)
        try:
            final = self._final()
        except Failure as error:
            # What it looked for may arrive, and a busy machine may calm down.
            may_pass = isinstance(error, TooSlow) or (lookups.were_made and not found.sealed)
            raise (Stopped if isinstance(error, Stopped) else Failure)(
                *(replace(each, transient=each.transient or may_pass) for each in error.problems)
            ) from None
        documents, cluster = final.documents, lookups.cluster(blind=True)
        blind = cluster
        first: list[Document] | None = documents
        if lookups.were_made and (final.may_vary or lookups.found_secrets or lookups.own):
            if (first := self._tried(reading, cluster)) is None:
                # It cannot do without `lookup`, but it must have done without its own objects.
                first = self._render(reading, cluster := lookups.cluster(as_new=True)).documents
            # A chart that makes an object only while it is absent must not lose it at the next sync.
            absent = lookups.own - {(each.body["kind"], each.body["metadata"]["name"]) for each in documents}
            documents = documents + [
                each for each in first if (each.body["kind"], each.body["metadata"]["name"]) in absent
            ]
        named: Callable[[Sequence[Document]], list[Document]] = list
        if final.may_vary:
            samples = first or [], self._render(reading, cluster).documents
            named = SteadyNames(*samples, reading.app.release_name, _inputs(reading, self._plain)).given_to
            documents = with_generated(named(documents), *map(named, samples))
        if found.has_secrets or lookups.found_secrets:
            is_public = cluster is blind and not found.has_secrets
            veiled = first if is_public else self._tried(replace(reading, is_veiled=True), blind)
            documents = with_hidden(documents, veiled and named(veiled), is_sealed=bool(found.sealed))
        return documents

    def _final(self) -> Built:
        """A template can put a secret value into its error, in any encoding."""
        reading, lookups = self._reading, self._lookups
        try:
            return self._render(reading, lookups.cluster())
        except (Damaged, Stopped):
            raise
        except Failure as error:
            terms, has_secrets = (
                reading.surroundings.terms,
                reading.found.has_secrets or lookups.found_secrets,
            )
            if not has_secrets or not terms.secrets or terms.shows_secrets:
                raise
            veiled: Sequence[Problem] = ()
            try:
                self._render(replace(reading, is_veiled=True), lookups.cluster(blind=True))
            except Failure as other:
                veiled = other.problems
            raise Failure(*(without_secrets(each, veiled) for each in error.problems)) from None

    def _tried(self, reading: Reading, cluster: Cluster) -> list[Document] | None:
        try:
            return self._render(reading, cluster).documents
        except Failure as error:
            if isinstance(error, TooSlow) or any(each.transient for each in error.problems):
                raise Failure(*(replace(each, transient=True) for each in error.problems)) from None
        return None

    def _render(self, reading: Reading, cluster: Cluster) -> Built:
        from reconciler.engine.rendering import rendered

        return rendered(reading, self._forms, self._plain, cluster)
