"""The specs that the kinds see: git's where an app is applied, and the stored ones where it is not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from reconciler.apps.app import Halt
from reconciler.apps.ownership import Ownership
from reconciler.core.problems import Failure, Problem, of_app, raise_any
from reconciler.core.state import KeptSpec, State
from reconciler.engine.documents import stored_spec
from reconciler.engine.project import Project
from reconciler.kinds import PACKAGE_OF, kind_named
from reconciler.kinds.base import Spec


class Specs(NamedTuple):
    in_effect: list[Spec[Any]]
    kept: dict[str, KeptSpec]
    shared: set[str]
    """Of apps that --app leaves out, where the chosen ones use the same kinds."""
    unapplied: set[str]
    """Whatever these hold, they keep."""


def specs_in_effect(project: Project, ownership: Ownership, unusable: Collection[str]) -> Specs:
    problems: list[Problem] = []
    state, standing = ownership.state, ownership.standing
    chosen, staying = ownership.choose_specs(problems)
    raise_any(problems)
    shared, left_out = (
        set(),
        {name for name, each in standing.items() if each.halt is Halt.LEFT_OUT and not each.why},
    )
    if left_out := left_out - {*unusable}:
        keys = {spec.key for spec in chosen}
        packages = {
            PACKAGE_OF.get(key.partition("/")[0])
            for key in (*keys, *(key for key, each in state.specs.items() if each.app not in standing))
        } - {None}
        # One that has never been applied has nothing stored.
        fresh = (
            project.apps[name]
            for name in left_out
            if name in project.apps and not ownership.has_history(name)
        )
        borrowed = [
            spec
            for app in fresh
            if not app.problems
            for spec in app.contents.specs
            if PACKAGE_OF.get(spec.kind) in packages
            and spec.kind in kind_named(spec.kind).pools
            and spec.key not in keys
        ]
        staying = ownership.to_keep(borrowed) | staying
        shared = {
            key
            for key, each in staying.items()
            if each.app in left_out and each.app in project.apps and PACKAGE_OF[each.body["kind"]] in packages
        }
    specs = sorted(
        [
            *chosen,
            *(_parsed(project, key, each) for key, each in staying.items() if each.app not in unusable),
        ],
        key=lambda spec: spec.key,
    )
    if project.has_apps or staying:
        raise_any(project.renders.get(tuple(specs), lambda: list(_mistakes(project, specs, state.specs))))
    owners = {entry.owner for entry in state.entries.values() if entry.app in standing} if standing else set()
    return Specs(specs, ownership.to_keep(chosen) | staying, shared, (owners | staying.keys()) - shared)


def stored_for_broken(project: Project, state: State) -> list[Spec[Any]]:
    """The project's specs, with the stored ones of the apps that do not load."""
    broken = {name for name, app in project.apps.items() if app.problems}
    return [
        *project.specs,
        *(
            _parsed(project, key, each)
            for key, each in (state.specs.items() if broken else ())
            if each.app in broken
        ),
    ]


def _parsed(project: Project, key: str, kept: KeptSpec) -> Spec[Any]:
    def parse() -> tuple[object, Spec[Any]]:
        try:
            # The body stays referred to, so that its id is not used again.
            return kept.body, stored_spec(key, kept)
        except Failure as error:
            raise Failure(*of_app(kept.app, error.problems)) from None

    return project.renders.get((key, kept.app, id(kept.body)), parse)[1]


def _mistakes(
    project: Project, specs: Sequence[Spec[Any]], stored: Mapping[str, KeptSpec]
) -> Iterator[Problem]:
    """One that shows in a spec which has not changed is the fault of the app whose change causes it."""

    def check(specs: Sequence[Spec[Any]]) -> list[Problem]:
        return [problem for kind, members in project.kinds(specs) for problem in kind.check(members)]

    @cache
    def without_changes_of(app: str) -> list[Problem]:
        others = {spec.key: spec for spec in specs if spec.document.app != app}
        before = {key: _parsed(project, key, each) for key, each in stored.items() if each.app == app}
        return check([spec for _, spec in sorted((before | others).items())])

    problems, present = check(specs), {spec.key: spec.document for spec in specs if spec.kind in PACKAGE_OF}
    changed = {
        each.app for key, each in present.items() if key not in stored or stored[key].body != each.body
    }
    changed |= {each.app for key, each in stored.items() if key not in present and each.app in project.apps}
    for problem in problems:
        culprits = (
            ()
            if problem.app in changed
            else sorted(app for app in changed if problem not in without_changes_of(app))
        )
        yield from (each for app in culprits for each in of_app(app, [problem])) if culprits else [problem]
