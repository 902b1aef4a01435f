"""Which recorded objects go, which stay although git dropped them, and when all of it is refused."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from reconciler.core import wellknown
from reconciler.core.facts import Unknown
from reconciler.core.intent import EVERY_PART, Hold, Part, Removal
from reconciler.core.objects import (
    CRD,
    NAMESPACE,
    SECRET,
    Manifest,
    ObjectRef,
    Resource,
    digest,
    is_kept,
    is_terminating,
    labels_of,
    our_fields,
)
from reconciler.core.problems import Location, Problem
from reconciler.core.state import Entry
from reconciler.core.text import count, some
from reconciler.plan.change import Action, Change
from reconciler.plan.diff import FieldChange
from reconciler.plan.drain import in_use, is_wound_down
from reconciler.spec.settings import Prune


class PruneAction(Enum):
    DELETE = auto()
    RELEASE = auto()
    """Take our label off and forget it, so that another project can adopt it."""
    FORGET = auto()
    """It is gone, or is not the object that we made."""
    DRAIN = auto()
    """It is in use: wind it down now, and delete it in a later pass."""
    FOREIGN = auto()
    TERMINATING = auto()


def fate_of(entry: Entry, live: Manifest | None, applysets: Sequence[str]) -> PruneAction:
    if live is None:
        return PruneAction.FORGET
    member_of = labels_of(live).get(wellknown.PART_OF)
    if entry.uid:
        if entry.uid != live["metadata"]["uid"]:
            return PruneAction.FORGET
    elif member_of not in applysets or not our_fields(live):
        return PruneAction.FORGET
    if member_of is not None and member_of not in applysets:
        return PruneAction.FOREIGN
    if is_terminating(live):
        return PruneAction.TERMINATING
    if entry.keep or is_kept(live):
        return PruneAction.RELEASE
    return PruneAction.DRAIN if in_use(live) else PruneAction.DELETE


@dataclass(frozen=True)
class Leftover:
    """A recorded object that nothing renders any more."""

    ref: ObjectRef
    entry: Entry
    resource: Resource
    live: Manifest
    removal: Removal

    def change(self, fate: PruneAction) -> Change:
        if fate is PruneAction.DELETE:
            return recorded_change(Action.DELETE, self.ref, self.entry, self.removal.reason)
        if fate is PruneAction.DRAIN and is_wound_down(self.live):
            return recorded_change(Action.UNCHANGED, self.ref, self.entry)
        if fate is PruneAction.DRAIN:
            players = count(in_use(self.live), "allocated server")
            reason = (
                f"draining: scaled to zero, and deleted after the end of {players}; {self.removal.reason}"
            )
            replicas = FieldChange("spec.replicas", self.live["spec"]["replicas"], 0)
            return recorded_change(Action.UPDATE, self.ref, self.entry, reason, replicas)
        if fate is PruneAction.RELEASE:
            label = FieldChange(
                f'metadata.labels["{wellknown.PART_OF}"]', labels_of(self.live).get(wellknown.PART_OF), None
            )
            return recorded_change(
                Action.UPDATE, self.ref, self.entry, f"released, not deleted: {self.removal.reason}", label
            )
        return recorded_change(
            Action.FAILED, self.ref, self.entry, "belongs to another project now, so it is left alone"
        )


def recorded_change(
    action: Action, ref: ObjectRef, entry: Entry, reason: str = "", *diff: FieldChange
) -> Change:
    return Change(action, ref, entry.api_version, entry.source, reason, diff, entry.owner)


@dataclass
class Pruning:
    steps: list[tuple[Leftover, PruneAction]] = field(default_factory=list)
    forgotten: list[ObjectRef] = field(default_factory=list)
    untouched: list[Change] = field(default_factory=list)
    """Held objects, and those that could not be read."""
    warnings: list[Problem] = field(default_factory=list)
    spared: list[Leftover] = field(default_factory=list)
    """Unwanted, but protected or not empty. They stay in the inventory."""
    maybe_in_use: list[Leftover] = field(default_factory=list)
    """Those of `untouched` that are held only from deletion."""

    def deletions(self) -> list[Leftover]:
        return [leftover for leftover, fate in self.steps if fate is PruneAction.DELETE]

    def doomed(self) -> list[Leftover]:
        """What is deleted now, or starts on its way there."""
        return [leftover for leftover, fate in self.steps if fate in (PruneAction.DELETE, PruneAction.DRAIN)]


@dataclass(frozen=True)
class PruneRules:
    settings: Prune
    applysets: Sequence[str]
    state_namespace: str
    revision: str
    holds: Mapping[Part, Hold]
    removals: Mapping[Part, Removal]
    maybe_in_use: Mapping[ObjectRef, str] = field(default_factory=dict)
    """Why it cannot be told whether an object is in use."""


def plan_pruning(
    recorded: Mapping[ObjectRef, Entry],
    desired: Collection[ObjectRef],
    live: Mapping[ObjectRef, Manifest | Unknown | None],
    resources: Mapping[ObjectRef, Resource],
    rules: PruneRules,
) -> Pruning:
    pruning = Pruning()
    dropped = sorted(ref for ref in recorded if ref not in desired)
    # An object that moved to another API group is one object under two names.
    wanted_uids = {
        found["metadata"]["uid"]
        for ref in (desired if dropped else ())
        if isinstance(found := live.get(ref), dict)
    }
    for ref in dropped:
        entry, found = recorded[ref], live[ref]
        part = Part(entry.owner, entry.part)
        if hold := rules.holds.get(part) or rules.holds.get(Part(entry.owner, EVERY_PART)):
            action = Action.UNDETERMINED if hold.undetermined else Action.UNCHANGED
            pruning.untouched.append(recorded_change(action, ref, entry, f"held: {hold.reason}"))
        elif isinstance(found, Unknown):
            action = Action.UNDETERMINED if found.forbidden and ref.group_kind == SECRET else Action.FAILED
            pruning.untouched.append(recorded_change(action, ref, entry, f"cannot be pruned: {found.why}"))
        elif (
            (fate := fate_of(entry, found, rules.applysets)) is PruneAction.FORGET
            or found is None
            or found["metadata"]["uid"] in wanted_uids
        ):
            pruning.forgotten.append(ref)
        elif fate is PruneAction.TERMINATING:
            waits = some(found["metadata"].get("finalizers") or ["its contents"])
            pruning.warnings.append(Problem(f"{ref} is still terminating; it waits for {waits}"))
        else:
            removal = rules.removals.get(part) or Removal(_dropped_because(entry, rules.revision))
            leftover = Leftover(ref, entry, resources[ref], found, removal)
            if fate in (PruneAction.DELETE, PruneAction.DRAIN) and rules.settings.protects(ref.kind):
                pruning.spared.append(leftover)
                pruning.warnings.append(protected(ref))
            elif fate is PruneAction.DELETE and (why := rules.maybe_in_use.get(ref)):
                pruning.maybe_in_use.append(leftover)
                pruning.untouched.append(recorded_change(Action.UNDETERMINED, ref, entry, f"held: {why}"))
            else:
                pruning.steps.append((leftover, fate))
                if fate is PruneAction.DRAIN and is_wound_down(found):
                    players = count(in_use(found), "allocated server")
                    pruning.warnings.append(Problem(f"{ref} is draining; it is held for {players}"))
    _spare_containers(pruning, {*recorded, *desired}, rules.state_namespace)
    return pruning


def protected(ref: ObjectRef) -> Problem:
    hint = f"delete it by hand, take {ref.kind} out of prune.protect, or annotate it {wellknown.PRUNE}=false"
    return Problem(f"{ref} is no longer wanted but is protected, so it stays", hint=hint)


def _dropped_because(entry: Entry, revision: str) -> str:
    return f"no longer rendered by {entry.owner} in {revision}" if entry.owner else f"removed in {revision}"


def _spare_containers(pruning: Pruning, known: set[ObjectRef], state_namespace: str) -> None:
    """Deleting a Namespace or a CRD deletes all that is in it, so it waits until nothing of ours is."""
    doomed = pruning.deletions()
    containers = [each for each in doomed if each.ref.group_kind in (NAMESPACE, CRD)]
    staying = sorted(known - {each.ref for each in doomed} - set(pruning.forgotten)) if containers else []
    released = {each.ref for each, fate in pruning.steps if fate is PruneAction.RELEASE}
    for container in containers:
        inside: list[object]
        if container.ref.group_kind == NAMESPACE:
            inside = [ref for ref in staying if ref.namespace == container.ref.name]
            inside += ["the project's state"] * (container.ref.name == state_namespace)
        else:
            spec = container.live["spec"]
            inside = [ref for ref in staying if ref.group_kind == (spec["group"], spec["names"]["kind"])]
        if released.intersection(inside):
            # Nothing will remember what is released, so a later pass would delete it with its container.
            pruning.steps[pruning.steps.index((container, PruneAction.DELETE))] = (
                container,
                PruneAction.RELEASE,
            )
        elif inside:
            pruning.steps.remove((container, PruneAction.DELETE))
            pruning.spared.append(container)
            pruning.warnings.append(
                Problem(f"{container.ref} stays, since deleting it would delete {some(inside)}")
            )


def deletion_digest(doomed: Iterable[object]) -> str:
    # The letter keeps YAML from reading it as a number.
    return "d" + digest(sorted(map(str, doomed)), 15)


def refusal(doomed: Collection[object], settings: Prune, *, source_is_empty: bool) -> Problem | None:
    """`doomed` is what a change in git deletes."""
    if settings.approve == deletion_digest(doomed) or not (source_is_empty or len(doomed) > settings.limit):
        return None
    deletions = count(len(doomed), "deletion")
    message = (
        f"refused: the source has no documents under specs/, which would cause {deletions}"
        if source_is_empty
        else f"refused: {deletions}, and prune.limit is {settings.limit}"
    )
    hint = f"if that is meant, set `prune.approve: {deletion_digest(doomed)}`, or pass --allow-mass-delete"
    return Problem(message, Location("reconciler.yaml"), hint)
