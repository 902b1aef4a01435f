"""Which apps are not applied in a pass, and why."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from reconciler.apps.app import App, Halt, Standing
from reconciler.core.controls import EVERY_APP, Controls
from reconciler.core.problems import Problem, did_you_mean
from reconciler.core.state import ROOT, AppRecord, State
from reconciler.spec.app import APP

Apps = Mapping[str, App]
MANUAL = "applied only by hand"


def dependencies(app: App, apps: Apps) -> list[str]:
    """`dependsOn` calls the root by the project's name. A rollback waits for nobody."""
    if app.rollback or app.is_removed or not app.spec.depends_on:
        return []
    names = dict.fromkeys(ROOT if name == apps[ROOT].label else name for name in app.spec.depends_on)
    fresh = [*names]
    while fresh := [each for name in fresh for each in _awaited_with(name, apps) if each not in names]:
        if app.name in fresh:
            break
        names |= dict.fromkeys(fresh)
    return [*names]


def _awaited_with(name: str, apps: Apps) -> list[str]:
    """The apps without which this one is not ready."""
    if (app := apps.get(name)) is None:
        return []
    named = [each.name for each in app.spec.ready_when if each.kind == APP]
    children = (
        each.body["metadata"]["name"] for each in app.contents.children * (app.spec.ready == "WithChildren")
    )
    return [each for each in (*named, *children) if each in apps and not apps[each].spec.elsewhere]


def in_order(apps: Apps) -> tuple[list[str], dict[str, Problem]]:
    """Each after those that it depends on; and what is wrong with `dependsOn`."""
    needs, problems = {name: dependencies(app, apps) for name, app in apps.items()}, dict[str, Problem]()
    if not any(needs.values()):
        return [*apps], problems
    for name, wanted in needs.items():
        if unknown := next((each for each in wanted if each not in apps or apps[each].is_removed), None):
            hint = did_you_mean(unknown, apps, "the app that declares it may not load")
            problems[name], needs[name] = (
                apps[name].problem("dependsOn", f"there is no app {unknown}", hint),
                [],
            )
    while True:
        try:
            return list(TopologicalSorter(needs).static_order()), problems
        except CycleError as error:
            cycle = error.args[1][::-1]
            for name in cycle:
                problems[name], needs[name] = (
                    apps[name].problem("dependsOn", f"a cycle: {' needs '.join(cycle)}"),
                    [],
                )


def is_applied(app: App, state: State) -> bool:
    """Whether this very version has been applied in full."""
    history = state.apps[app.name].history if app.name in state.apps else ()
    return bool(history) and not app.problems and history[0].digest == app.digest and not history[0].is_open


def standing_of(
    apps: Apps,
    state: State,
    controls: Controls,
    only: frozenset[str] | None,
    now: float,
    *,
    suspended: bool = False,
    gated: Mapping[str, Standing] = {},
) -> dict[str, Standing]:
    """`suspended` is the project's own setting."""
    standing, suspensions, (_, miswired) = {}, controls.in_force(now), in_order(apps)
    for name, app in apps.items():
        problems = (
            *app.problems,
            *([miswired[name]] if name in miswired else ()),
            *_usurping(app, apps, state),
        )
        in_git = (
            "suspended: nothing is applied or deleted" if suspended else "suspended in git" * app.spec.suspend
        )
        ordered = max(
            filter(None, map(suspensions.get, (name, EVERY_APP))), key=lambda each: each.since, default=None
        )
        suspension = in_git or ordered or (_by_hand(app, apps, state) if only is None else "")
        # A rollback passes the suspensions that it found, until it has been applied.
        passes = (
            app.rollback
            and not is_applied(app, state)
            and not (ordered and ordered.since > app.rollback.since)
        )
        if app.spec.elsewhere:
            standing[name] = Standing(Halt.LEFT_OUT, f"it is for the cluster {app.spec.elsewhere}")
        elif only is not None and name not in only:
            standing[name] = Standing(Halt.LEFT_OUT)
        elif suspension and not passes:
            standing[name] = Standing(Halt.SUSPENDED, str(suspension), problems)
        elif problems:
            standing[name] = Standing(Halt.BROKEN, "it does not load", problems)
    for name in (suspensions.keys() & state.apps.keys()) - apps.keys():
        standing[name] = Standing(Halt.SUSPENDED, str(suspensions[name]))
    return {**gated, **standing}


def _by_hand(app: App, apps: Apps, state: State) -> str:
    """Nor does anything follow from a manual app until that has been applied once."""
    if app.spec.manual:
        return MANUAL
    while app.name != ROOT and (parent := apps.get(app.parent)):
        if parent.spec.manual and not state.apps.get(parent.name, AppRecord()).history:
            return f"not applied before {parent.label}, which is {MANUAL}"
        app = parent
    return ""


def leaves_objects(name: str, apps: Apps, state: State) -> bool:
    """Whether an app that git has dropped is let go, by its own word or that of one above it."""
    for _ in state.apps:
        if name in apps and not apps[name].is_removed:
            return apps[name].spec.keeps_dropped
        record = state.apps.get(name, AppRecord())
        if record.keeps_on_removal:
            return True
        name = record.parent
    return False


def _usurping(app: App, apps: Apps, state: State) -> Iterator[Problem]:
    """Whoever declared the name of a broken app's child would get to prune its objects."""
    record = state.apps.get(app.name)
    if (
        record
        and app.parent not in (ROOT, record.parent)
        and (former := _declarer(record.parent, apps, state)).problems
    ):
        yield app.problem(
            "", f"{app.name} is a child of {former.label}, which does not load", "choose another name"
        )


def _declarer(name: str, apps: Apps, state: State) -> App:
    """That app, or its nearest ancestor that the project still has."""
    for _ in state.apps:
        if name not in apps or apps[name].is_removed:
            name = state.apps[name].parent if name in state.apps else ROOT
    return apps.get(name, apps[ROOT])


def with_dependants(
    apps: Apps, state: State, standing: Mapping[str, Standing], *, waits: bool = True
) -> dict[str, Standing]:
    """Adds those whose change has to wait, and the missing children of those that are not applied."""
    standing, root = dict(standing), apps[ROOT]
    for name in in_order(apps)[0] if waits else ():
        for need in (apps[each] for each in dependencies(apps[name], apps) if each in apps):
            halted = standing.get(need.name) or need.setback
            is_met = not halted or (not halted.problems and not need.setback and is_applied(need, state))
            is_met |= need.name in apps[name].met and need.name not in standing
            if halted and not (is_met or name in standing or is_applied(apps[name], state)):
                why = f"it depends on {need.label}, which is " + (
                    "left out, with changes" if halted.halt is Halt.LEFT_OUT else halted.halt
                )
                is_failure = halted.problems or halted.halt is Halt.LEFT_OUT
                standing[name] = Standing(
                    Halt.WAITING,
                    why,
                    (apps[name].problem("dependsOn", f"not applied: {why}"),) * bool(is_failure),
                )
    for name in {*state.apps, *state.shards}:
        if name != ROOT and (name not in apps or apps[name].is_removed):
            parent = _declarer(name, apps, state)
            unknown = (
                Standing(Halt.BROKEN)
                if parent.rollback and parent.newest and parent.newest.problems
                else None
            )
            if halted := (own := standing.get(parent.name) or unknown) or standing.get(ROOT):
                why = f"it stays while {(parent if own else root).label} is not applied"
                standing.setdefault(
                    name, Standing(Halt.LEFT_OUT if halted.halt is Halt.LEFT_OUT else Halt.WAITING, why)
                )
    return standing
