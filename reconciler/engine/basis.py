"""The digest of all that an app is rendered from, found without rendering it."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from reconciler.apps.app import App
from reconciler.apps.translation import in_the_clear
from reconciler.build import sops
from reconciler.core.facts import Unknown
from reconciler.core.objects import digest, git_id
from reconciler.core.problems import failure
from reconciler.engine.documents import is_document_file
from reconciler.engine.reading import Findings, Reading
from reconciler.engine.sketching import sketched
from reconciler.engine.sources import MARKERS, Form, forms_of, has_templates, scope_of
from reconciler.engine.surroundings import SECRETS, VERSION, Data, DataOf, HolderOf, Question, ServedTo
from reconciler.programs import fingerprints
from reconciler.source.charts import Wanted
from reconciler.source.snapshot import Folder, Place
from reconciler.spec.lock import LOCK_FILE

FETCHES = "the charts themselves"
_KINDS, _VARS = "the cluster's kinds", "the file of its vars"
_SPECS = "specs/"
_AFTER_THE_NAME = rb"(?:[-+]?%\}|(?:as|import|ignore|with|without)\b)"
# An include by anything but a plain name may reach any file.
_INCLUDE = re.compile(
    rb"""\{%%[-+]?\s*(?:include|import|from|extends)\b\s*(?:(["'])([\w./-]+)\1\s*%b)?""" % _AFTER_THE_NAME
)


class ProjectFiles:
    """What apps can see of a snapshot's own files."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files

    def _id(self, *, of_specs: bool) -> str:
        """The lock goes with the specs, as a new pin for one app is no change to the others."""
        own = (file for file in self.files if file.startswith((_SPECS, LOCK_FILE)) == of_specs)
        return digest({file: git_id(self.files[file]) for file in own})

    @cached_property
    def shared(self) -> str:
        """Names the settings, templates and schemas."""
        return self._id(of_specs=False)

    @cached_property
    def everything(self) -> str:
        return self.shared + self._id(of_specs=True)

    @cached_property
    def _kinds_reach_specs(self) -> bool:
        return reaches_specs(text for file, text in self.files.items() if not file.startswith(_SPECS))

    def seen_by(self, *, reaching_specs: bool) -> str:
        return self.everything if reaching_specs or self._kinds_reach_specs else self.shared


def reaches_specs(templates: Iterable[bytes]) -> bool:
    """Whether one of them may include the lock, or a file under specs/."""
    return any(
        b"\0" in text
        or (
            b"{%" in text
            and any(
                not name or b"specs" in name or LOCK_FILE.encode() in name
                for _, name in _INCLUDE.findall(text)
            )
        )
        for text in templates
    )


class Survey(NamedTuple):
    digest: str
    found: Findings
    reaches_specs: bool


def survey(reading: Reading, files: ProjectFiles, bearing: object, asked: Collection[str]) -> Survey:
    """`bearing` is what else its load goes by. Raises if any input cannot be had."""
    app, found = reading.app, reading.found
    # This comes first, since it may defer the app.
    for question in (each for each in (VERSION, SECRETS) if each in asked):
        reading.ask(question)
    if _KINDS in asked:
        reading.ask(ServedTo(app.name))
    reaching = _gather(replace(reading, fetches=FETCHES in asked))
    if not all(reading.has_key(*each) for each in found.encrypted.items()):
        raise failure("it cannot be decrypted")
    for data in [each for each in found.answers if isinstance(each, DataOf)]:
        if reading.ask(HolderOf(data)) is None:
            raise failure("nothing names what its values are made from")
    context = [context_of(reading), files.seen_by(reaching_specs=reaching), bearing]
    declared = [app.name, app.places, app.keeps, app.vars_id * (_VARS in asked), inherited_by(app)]
    answers = [_named(*each) for each in found.answers.items()]
    stated = app.declaration and in_the_clear(app.declaration)
    return Survey(digest([context, declared, stated, answers]), found, reaching)


def context_of(reading: Reading) -> object:
    surroundings, terms = reading.surroundings, reading.surroundings.terms
    signers = terms.signers and sorted(terms.signers.files)
    return fingerprints.own(), surroundings.identity.applyset, terms.entrance, signers


def inherited_by(app: App) -> object:
    """What its parent has a say in, and it has in its children."""
    return [
        [app.parent, app.account, app.allow and app.allow.model_dump_json()],
        app.settings.model_dump_json(include={"namespace", "prune", "ignore", "health", "drift"}),
    ]


def asked_by(loaded: App, built: Findings) -> set[str]:
    """What a survey has to ask that the app's files alone do not call for."""
    asked = {each for each in (VERSION, SECRETS) if each in built.answers}
    asked |= {_KINDS} if ServedTo(loaded.name) in built.answers else set()
    return asked | ({_VARS} if loaded.unseen else set())


def covers(surveyed: Findings, built: Findings) -> bool:
    """Whether it has met all that the build read. A locked chart is known by its digest."""
    missed = (each for each in built.answers if each not in surveyed.answers)
    return [*surveyed.pins] == [*built.pins] and all(
        isinstance(each, Place) and isinstance(each.origin, Wanted) and each.origin.digest for each in missed
    )


def _gather(reading: Reading) -> bool:
    """Asks what a build would. Returns whether it can include the root's files."""
    app, found, own = reading.app, reading.found, reading.surroundings.snapshot.files
    is_root = not (app.name or app.is_declared)
    forms = [Form.PLAIN]
    if not is_root or any(_SPECS + marker in own for marker in MARKERS):
        forms = forms_of(reading)
    reaching, plain = is_root, dict[str, bytes]()
    if Form.PLAIN in forms and is_root:
        plain = {
            file: own[file] for file in app.settings.included(each for each in own if each.startswith(_SPECS))
        }
    elif Form.PLAIN in forms:
        _, plain, scope = scope_of(reading)
        reaching = has_templates(plain) and scope.sees_project and reaches_specs(scope.files.values())
    found.encrypted |= {
        file: text for file, text in plain.items() if sops.is_encrypted(file, text) and is_document_file(file)
    }
    if Form.PLAIN not in forms or app.spec.kustomize:
        dry = sketched(reading, forms, None, (), fetches=reading.fetches).found
        for name in ("answers", "pins", "revisions", "warnings", "encrypted"):
            getattr(found, name).update(getattr(dry, name))
    return reaching


def _named(question: Question, answer: Any) -> object:
    """With no login in it, no secret value, and no path of this machine."""
    if isinstance(answer, Folder):
        return answer.id
    if isinstance(answer, Data):
        return answer.id, answer.is_secret, isinstance(answer.values, Unknown)
    return _id_of_kinds(answer) if isinstance(question, ServedTo) else answer


_id_of_kinds = lru_cache(maxsize=16)(digest)
