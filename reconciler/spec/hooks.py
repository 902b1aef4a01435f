"""Hooks and waves, as we, Helm and Argo CD annotate them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.core import wellknown
from reconciler.core.objects import Manifest, annotations_of
from reconciler.core.problems import did_you_mean

BEFORE, DURING, AFTER, ON_FAILURE = "before", "during", "after", "on-failure"
ON_DELETE, AFTER_DELETE = "on-delete", "after-delete"
_CHANGE = ("install", "upgrade")
# For each word: the phase, and the events on which it runs. A word without events is never run.
_WORDS: dict[str, dict[str, tuple[str, tuple[str, ...]]]] = {
    wellknown.HOOK: {
        BEFORE: (BEFORE, _CHANGE),
        AFTER: (AFTER, _CHANGE),
        ON_FAILURE: (ON_FAILURE, _CHANGE),
        ON_DELETE: (ON_DELETE, ("delete",)),
    },
    "helm.sh/hook": {
        **{f"pre-{event}": (BEFORE, (event,)) for event in (*_CHANGE, "rollback")},
        **{f"post-{event}": (AFTER, (event,)) for event in (*_CHANGE, "rollback")},
        "pre-delete": (ON_DELETE, ("delete",)),
        "post-delete": (AFTER_DELETE, ("delete",)),
        **dict.fromkeys(("test", "test-success", "test-failure"), (AFTER, ())),
    },
    "argocd.argoproj.io/hook": {
        "presync": (BEFORE, _CHANGE),
        "sync": (DURING, _CHANGE),
        "postsync": (AFTER, _CHANGE),
        "syncfail": (ON_FAILURE, _CHANGE),
        "predelete": (ON_DELETE, ("delete",)),
        "postdelete": (AFTER_DELETE, ("delete",)),
        "skip": (AFTER, ()),
    },
}
_WAVES = (wellknown.WAVE, "argocd.argoproj.io/sync-wave", "helm.sh/hook-weight")
_DELETE_POLICIES = ("helm.sh/hook-delete-policy", "argocd.argoproj.io/hook-delete-policy")
_NUMBER = re.compile(r"\s*[-+]?[0-9]{1,9}\s*")
# Helm 2's word for a CRD, which has been an ordinary object since.
_ORDINARY = "crd-install"


class Hook(NamedTuple):
    runs: frozenset[tuple[str, str]]
    """Each a phase and an event."""
    annotation: str
    goes_on_success: bool


def hook_of(manifest: Manifest) -> Hook | None:
    """Where several tools' annotations stand, ours counts, and then Argo CD's."""
    if not (annotations := annotations_of(manifest)):
        return None
    for key in sorted(_WORDS, key=lambda key: (key != wellknown.HOOK, key)):
        if words := _words(annotations.get(key)) - {_ORDINARY}:
            meant = (_WORDS[key][word] for word in words & _WORDS[key].keys())
            policies = {
                word.replace("-", "") for each in _DELETE_POLICIES for word in _words(annotations.get(each))
            }
            runs = frozenset((phase, event) for phase, events in meant for event in events)
            return Hook(runs, key, "hooksucceeded" in policies)
    return None


def wave_of(manifest: Manifest) -> int | None:
    annotations = annotations_of(manifest)
    keys = _WAVES if "helm.sh/hook" in annotations else _WAVES[:2]
    return next(
        (int(annotations[key]) for key in keys if _NUMBER.fullmatch(annotations.get(key) or "")), None
    )


def mistakes(key: str, value: str) -> Iterator[tuple[str, str]]:
    """In one of our own two annotations. Other tools' are read as leniently as those tools do."""
    if key == wellknown.WAVE and not _NUMBER.fullmatch(value):
        yield "must be a whole number", 'write "-1" or "2"'
    if key == wellknown.HOOK:
        for word in sorted((_words(value) or {""}) - _WORDS[key].keys()):
            yield f"must be {', '.join(_WORDS[key])}", did_you_mean(word, _WORDS[key])


def _words(text: str | None) -> set[str]:
    return set(text.casefold().replace(",", " ").split()) if text else set()
