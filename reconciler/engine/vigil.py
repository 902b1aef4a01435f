"""Keeps an eye on the live objects of dormant apps, which no Plan compares."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.apps.app import App
from reconciler.apps.dormancy import Dormant
from reconciler.apps.intact import is_intact
from reconciler.cluster.holding import Holding, Listing
from reconciler.cluster.reader import Reader
from reconciler.core import seen
from reconciler.core.facts import Unknown
from reconciler.core.health import Health, Status
from reconciler.core.objects import SECRET, Manifest, ObjectRef, Resource
from reconciler.core.receipts import Receipt, ScaleTarget
from reconciler.core.state import NO_ENTRIES, Shard
from reconciler.engine.observe import read_sources, scaled_by_others
from reconciler.health.assessor import Assessor
from reconciler.kinds import traits_of
from reconciler.plan.restart import version_of

CLEANED_UP = Health(Status.READY, "completed and cleaned up")
_Listings = Mapping[Resource, Listing]


@dataclass(eq=False)
class Healths:
    """Of one app's objects, with no pod read to explain them. It stays the same one while none changes."""

    of: Mapping[ObjectRef, Health] = field(default_factory=dict)
    unready: Collection[ObjectRef] = ()


@dataclass
class _Watch:
    """What is known of one app, for as long as its entries and its receipt are the same."""

    shard: Shard
    receipt: Receipt
    unchecked: set[ObjectRef] | Shard
    unassessed: set[ObjectRef] | Shard
    secrets: dict[ObjectRef, Manifest] = field(default_factory=dict)
    healths: Healths = field(default_factory=Healths)

    def doubt(self, ref: ObjectRef) -> None:
        for each in (self.unchecked, self.unassessed):
            if isinstance(each, set):
                each.add(ref)


class Vigil:
    """Over informers, it looks again only at the objects that have changed."""

    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}
        self._listings: dict[str | None, _Listings] = {}
        """By account."""

    def stirred(
        self,
        dormant: Dormant,
        apps: Mapping[str, App],
        reader: Reader,
        applysets: tuple[str, ...],
        now: float,
    ) -> set[str]:
        """Those of the dormant apps for which the cluster may no longer be as their receipts have it."""
        names, state = dormant.resting, dormant.state
        if not names:
            self._watches, self._listings = {}, {}
            return set()
        self._watches = {name: self._watch_of(name, dormant) for name in names}
        before, self._listings, found = self._listings, {}, set[str]()
        by_account = defaultdict(list)
        for name in names:
            by_account[apps[name].account].append(name)
        for account, theirs in by_account.items():
            own = reader.acting_as(account)
            # The Plans of the other apps will read the same lists.
            places = dormant.listed.get(account, {})
            discovery = own.discovery()
            served = {
                each: at for each, at in places.items() if discovery.find(each.api_version, each.kind) == each
            }
            self._listings[account] = listings = own.labelled(applysets, served)
            self._hear(listings, before.get(account, {}), theirs, dormant)
            found.update(self._unreadable(theirs, places.keys(), listings))
            found.update(name for name in theirs if name not in found and not self._is_intact(apps[name]))
            found.update(self._with_strangers(theirs, own))
            found.update(self._with_new_sources(theirs, own, listings))
            found.update(self._rescaled(theirs, own, dormant, apps))
        return found | {name for name in names if (end := state.receipts[name].expires) and now >= end}

    def secrets(self) -> list[Manifest]:
        return [secret for each in self._watches.values() for secret in each.secrets.values()]

    def live(self, app: App, ref: ObjectRef) -> Manifest | None:
        """Of an app that was not stirred."""
        return self._holding(app, ref).get(ref)

    def healths(self, app: App, reader: Reader) -> Healths:
        """Of an app that was not stirred."""
        watch = self._watches[app.name]
        if refs := [ref for ref in watch.unassessed if not watch.shard[ref].hook]:
            assessor = assessor_of(app, reader)
            objects = (live for ref in refs if (live := self.live(app, ref)))
            found = dict.fromkeys(refs, CLEANED_UP) | assessor.assess(objects, explain=False)
            # No change is heard of what those verdicts hang on.
            watch.unassessed = assessor.dependent
            if any(watch.healths.of.get(ref) != health for ref, health in found.items()):
                every = {**watch.healths.of, **found}
                watch.healths = Healths(
                    every, [ref for ref in every if every[ref].status is not Status.READY]
                )
        return watch.healths

    def _watch_of(self, name: str, dormant: Dormant) -> _Watch:
        shard, receipt = dormant.state.shards.get(name, NO_ENTRIES), dormant.state.receipts[name]
        known = self._watches.get(name)
        is_same = known and known.shard is shard and known.receipt is receipt
        return known if known and is_same else _Watch(shard, receipt, shard, shard)

    def _holding(self, app: App, ref: ObjectRef) -> Holding:
        resource = self._watches[app.name].shard[ref].resource(ref)
        holding = self._listings[app.account][resource].of(ref.namespace)
        assert not isinstance(holding, Unknown)
        return holding

    def _hear(self, listings: _Listings, before: _Listings, names: Collection[str], dormant: Dormant) -> None:
        lost = before.keys() - listings.keys()
        for resource, listing in listings.items():
            heard = [each.take_changes() for each in listing]
            if listing != before.get(resource) or None in heard:
                lost.add(resource)
            for ref in (ref for refs in heard for ref in refs or ()):
                if (entry := dormant.state.entries.get(ref)) and (watch := self._watches.get(entry.app)):
                    watch.doubt(ref)
        for watch in map(self._watches.__getitem__, names) if lost else ():
            if not lost.isdisjoint(watch.shard.places):
                watch.unchecked = watch.unassessed = watch.shard

    def _unreadable(
        self, names: Iterable[str], kinds: Iterable[Resource], listings: _Listings
    ) -> Iterator[str]:
        if lacking := {each for each in kinds if not (each in listings and listings[each].is_whole)}:
            yield from (name for name in names if not lacking.isdisjoint(self._watches[name].shard.places))

    def _is_intact(self, app: App) -> bool:
        watch = self._watches[app.name]
        for ref in watch.unchecked:
            holding = self._holding(app, ref)
            if not is_intact(app, watch.receipt, ref, watch.shard[ref], holding.stamp(ref), holding.get):
                return False
            if ref.group_kind == SECRET and (secret := holding.get(ref)):
                watch.secrets[ref] = secret
                seen.remember([secret])
        watch.unchecked = set()
        return True

    def _with_strangers(self, names: Iterable[str], reader: Reader) -> Iterator[str]:
        """What is rightly absent may be there without our label."""
        absent, owners = defaultdict(list), {}
        for name in names:
            watch = self._watches[name]
            for ref in (
                ref for ref, stamp in watch.receipt.versions.items() if not stamp and ref in watch.shard
            ):
                absent[watch.shard[ref].resource(ref)].append(ref)
                owners[ref] = name
        return (owners[ref] for ref, found in reader.outsiders(absent).items() if found is not None)

    def _with_new_sources(self, names: Iterable[str], reader: Reader, listings: _Listings) -> Iterator[str]:
        recorded = {name: own for name in names if (own := self._watches[name].receipt.sources)}
        refs = {ref for own in recorded.values() for ref in own}
        parts = [part for kind, listing in listings.items() if not kind.group_kind[0] for part in listing]
        managed = {ref: live for ref in refs for part in parts if (live := part.get(ref))}
        found = read_sources(refs - managed.keys(), reader) | managed
        now = {
            ref: None if isinstance(live, Unknown) else version_of(ref, live) for ref, live in found.items()
        }
        return (name for name, own in recorded.items() if not own.items() <= now.items())

    def _rescaled(
        self, names: Sequence[str], reader: Reader, dormant: Dormant, apps: Mapping[str, App]
    ) -> Iterator[str]:
        """`names` have one account, to which another's autoscalers are other people's."""
        receipts, account = {name: self._watches[name].receipt for name in names}, apps[names[0]].account

        def is_recorded(ref: ObjectRef) -> bool:
            entry = dormant.state.entries.get(ref)
            return entry is not None and entry.app in apps and apps[entry.app].account == account

        namespaces = set[str]().union(*(each.scalable for each in receipts.values()))
        targets, unreadable = scaled_by_others(namespaces, is_recorded, reader)
        targets.update(*(each.scales for each in receipts.values()))
        scaled: dict[str | None, set[ScaleTarget]] = defaultdict(set)
        groups = {(kind.kind, kind.group_kind[0]) for kind in self._listings[account]}
        for target in targets:
            for group in (group for kind, group in groups if kind == target[0]):
                scaled[dormant.owner_of(ObjectRef(group, *target))].add(target)
        for name, receipt in receipts.items():
            if receipt.scaled != scaled.get(name, frozenset()) or not receipt.scalable.isdisjoint(unreadable):
                yield name


def assessor_of(app: App, reader: Reader) -> Assessor:
    own = reader.acting_as(app.account)
    return Assessor(own.passive(), own.discovery(), app.settings.health, lambda key: traits_of(key).health)
