"""A build up to where helm or kustomize would start: what an app reads, with no program run."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reconciler.apps.app import Contents
from reconciler.apps.clues import Clue, Texts
from reconciler.build.tree import Cluster
from reconciler.core.problems import Failure
from reconciler.core.state import ROOT
from reconciler.engine.reading import Findings, Reading
from reconciler.engine.sources import Form

_KEPT = 4


@dataclass(frozen=True, eq=False)
class Sketch:
    """Two loads that share a memo get the very same one if the app's declaration and inputs are equal."""

    found: Findings
    texts: Texts
    must_build: bool
    """It needs no program, or may declare apps or specs, or only a build can say what is wrong with it."""
    contents: Contents = field(default_factory=lambda: Contents(is_unbuilt=True))


@dataclass
class Selection:
    """What a load builds beside the apps that it must. The others stay empty."""

    built: set[str] = field(default_factory=lambda: {ROOT})
    fetched: set[str] = field(default_factory=set)
    """Their sketches have the charts that only a host can give."""
    is_everything: bool = False

    def builds(self, name: str) -> bool:
        return name in self.built

    def fetches(self, name: str) -> bool:
        return self.builds(name) or name in self.fetched


def sketched(
    reading: Reading,
    forms: Sequence[Form],
    plain: Contents | None,
    declaring: Sequence[Clue],
    *,
    fetches: bool,
) -> Sketch:
    """An app that one of the `declaring` clues fits must be built."""
    sketch = _sketched(replace(reading, fetches=fetches), forms, plain, declaring)
    is_whole = not (sketch.must_build and sketch.found.lacks_charts)
    return sketch if is_whole else _sketched(reading, forms, plain, declaring)


def _sketched(
    reading: Reading, forms: Sequence[Form], plain: Contents | None, declaring: Sequence[Clue]
) -> Sketch:
    from reconciler.engine.rendering import rendered

    app = reading.app
    key = (
        Sketch,
        (app.name, app.label, app.parent, app.settings.namespace, app.account, app.places, app.keeps),
        (app.spec.model_dump_json(), app.allow and app.allow.model_dump_json(), bool(reading.found.sealed)),
        (*reading.surroundings.mirrors.items(), *forms, plain, reading.fetches, *declaring),
    )
    earlier: list[Sketch] = reading.memo.get(key, list)
    for each in earlier:
        if reading.has_answers(each.found.answers):
            return each
    found, texts = Findings(dict(reading.found.answers)), list[bytes]()
    try:
        # Stand-ins spare a run of sops, and what is encrypted counts as it is stored.
        dry = replace(reading, found=found, is_veiled=True)
        must_build = bool(rendered(dry, forms, plain, Cluster(instead=texts.extend)).documents)
    except Failure:
        must_build = True
    finishing = (each.model_dump_json().encode() for each in (app.spec.common_metadata,) if each)
    given = Texts(app.settings.namespace, (*texts, *finishing))
    must_build = must_build or not texts or any(each.fits(given) for each in declaring)
    earlier.insert(0, Sketch(found, given, must_build))
    del earlier[_KEPT:]
    return earlier[0]
