"""Turns the inventories of Helm, Flux and Argo CD into entries, for what git no longer has."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from reconciler.apps.app import App
from reconciler.apps.planning import Resolved
from reconciler.apps.takeover import helm, rules
from reconciler.apps.takeover.argocd import Application, ApplicationSet
from reconciler.apps.takeover.owner import Owner, is_named
from reconciler.cluster.client import SECRETS
from reconciler.cluster.reader import Reader
from reconciler.core.facts import Found, Unknown
from reconciler.core.objects import SECRET, Manifest, ObjectRef, Resource, digest
from reconciler.core.problems import Failure, Problem, of_app
from reconciler.core.selectors import Selector
from reconciler.core.state import HELM_OBJECT, HELM_RECORD, TAKEN_FROM, AppRecord, Entry
from reconciler.core.text import count, some
from reconciler.engine.owners import Owners


class Takeover:
    def __init__(
        self, resolved: Resolved, live: Mapping[ObjectRef, Found], reader: Reader, owners: Owners, prefix: str
    ) -> None:
        """`prefix` leads from the repository's top to the project's."""
        self.entries: dict[ObjectRef, Entry] = {}
        """For Helm's Secrets, and for what an inventory has and no app does."""
        self.warnings: list[Problem] = []
        self.failures: dict[str, tuple[Problem, ...]] = {}
        self.done: dict[str, str] = {}
        """Each app's new `took_over`."""
        self.resolved, self.reader, self.owners, self.prefix = resolved, reader, owners, prefix
        state, walks = resolved.ownership.state, []
        unfinished = {entry.app for entry in state.entries.values() if entry.part == HELM_RECORD}
        helms, strangers = set(), defaultdict[str, set[ObjectRef]](set)
        for ref, each in resolved.desired.objects.items():
            app, entry = resolved.apps[each.app], state.entries.get(ref)
            if app.contents.is_chart and helm.bears_marks(live[ref], app):
                helms.add(each.app)
            if app.spec.takes_over and not (each.hook or (entry and entry.sent)):
                strangers[each.app].update(rules.owners_named(live[ref]))
        for name, app in resolved.apps.items():
            if name in resolved.standing or name in resolved.dormant or app.is_removed:
                continue
            walk, record = _Walk(self, app), state.apps.get(name, AppRecord())
            try:
                self._hand_over(walk, record, strangers[name])
                if app.contents.is_chart and (name in helms or name in unfinished or not record.history):
                    walk.release(helm.Release.of(app), HELM_OBJECT, is_known=name in helms)
            except Failure as error:
                self.failures[name] = of_app(name, error.problems)
            else:
                walks.append(walk)
        self._collect(walks)

    @cached_property
    def _wanted(self) -> set[ObjectRef]:
        """All that git is known to have, whether or not its app is applied now."""
        resolved, apps = self.resolved, self.resolved.apps.values()
        return {
            *resolved.desired.objects,
            *(key for key in resolved.ownership.declared if isinstance(key, ObjectRef)),
            *resolved.spared,
            *(ref for app in apps for ref in rules.stands_for(app)),
        }

    def is_wanted(self, ref: ObjectRef) -> bool:
        is_owner = ref.group_kind in rules.OWNER_KINDS
        return ref in self._wanted or (is_owner and ref._replace(namespace="") in self._wanted)

    def _hand_over(self, walk: "_Walk", record: AppRecord, named: Iterable[ObjectRef]) -> None:
        """Until the app has been applied in full, and again when an object that is not ours `named` one."""
        app = walk.app
        name, sets = rules.predecessor(app), rules.sets_of(app)
        if not (name or sets):
            return
        stamp = digest([name, [each.ref for each in sets]], 8)
        is_marked = name is not None and any(is_named(name, each) or is_named(each, name) for each in named)
        if record.took_over == stamp and not is_marked and not all(each.is_open for each in record.history):
            return
        if name:
            walk.predecessor(name, is_known=is_marked)
        for each in sets:
            walk.generated(each, follows=each.prunes)
        self.done[app.name] = "" if walk.is_pending else stamp

    def _collect(self, walks: list["_Walk"]) -> None:
        recorded, apps = self.resolved.ownership.state.entries, self.resolved.apps
        visited = {each for walk in walks for each in walk.visited}

        def others(ref: ObjectRef) -> list[Owner]:
            """Those that list it, and are not being taken over."""
            listing = (each for each in self.owners.listing.get(ref, ()) if each.ref not in visited)
            return [each for each in listing if each.is_active or not self.is_wanted(each.ref)]

        def is_anothers(ref: ObjectRef, live: Manifest) -> bool:
            return any(each.manages(live) for each in others(ref))

        for walk in walks:
            walk.taken = {ref: each for ref, each in walk.taken.items() if not is_anothers(ref, each[1])}
        taken = {ref for walk in walks for ref in walk.taken}
        theirs = filter(others, self.owners.listing) if taken else ()
        left = {ref for walk in walks for ref in walk.left}.union(theirs) - taken
        staying = {*left, *self._wanted, *self.owners.seen} if taken else ()
        for walk in walks:
            app = walk.app
            self.warnings += walk.warnings
            if unseen := len(walk.unseen - taken):
                message = f"of the inventory that is taken over, {count(unseen, 'object')} may not be read"
                self.warnings.append(app.problem("", message, "what git has dropped of those stays"))
            for ref, (resource, live, part) in walk.taken.items():
                if inside := rules.held_by(live, staying):
                    message = f"{ref} is not in git, and stays since deleting it would delete {some(inside)}"
                    self.warnings.append(app.problem("", message, "delete it by hand, once that is meant"))
                elif not ((entry := recorded.get(ref)) and (entry.uid or entry.app != app.name)):
                    self.entries[ref] = Entry(
                        resource.api_version,
                        resource.plural,
                        live["metadata"]["uid"],
                        source=str(app.location or ""),
                        part=part,
                        app=app.name,
                        held_for="" if part == HELM_RECORD else rules.possible_heirs(apps, app, ref),
                    )


class _Walk:
    """Through the inventories of one app, as its account."""

    def __init__(self, takeover: Takeover, app: App) -> None:
        self.app, self._takeover = app, takeover
        self.taken: dict[ObjectRef, tuple[Resource, Manifest, str]] = {}
        self.left: set[ObjectRef] = set()
        """Listed and not in git, and yet not to be pruned."""
        self.unseen: set[ObjectRef] = set()
        self.warnings: list[Problem] = []
        self.is_pending = False
        """An owner is still at work or may not be read, so a later pass has to look again."""
        self.visited: set[object] = set()

    @cached_property
    def _reader(self) -> Reader:
        """With no informers, as none of this is read for long."""
        return Reader(self._takeover.reader.client.acting_as(self.app.account))

    def predecessor(self, name: ObjectRef, *, is_known: bool) -> None:
        """It `is_known` to have existed where an object bears its marks."""
        found = self._owners(name)
        if found and len(found) > 1:
            message = f"there are several: {some(each.ref for each in found)}"
            raise Failure(self.app.problem("takesOver", message, "give the namespace"))
        for owner in found or ():
            if rules.is_wider(owner, self.app, self._takeover.prefix):
                message = (
                    f"{owner.ref} applies another path than the root's, so its inventory is not taken over"
                )
                self._warn(message, "what git has dropped of the root's own objects stays")
                continue
            self._owner(owner)
            if owner.disarming and not owner.is_active:
                message = f"{owner.ref} still has a finalizer, by which its deletion can delete this app"
                chain = self._takeover.owners.chain(owner)
                self._warn(message, f"after the sync, remove it thus: {rules.removal(chain)}")
        if found == [] and is_known and name.kind != "HelmRelease":
            hint = f"what stays bears {rules.OWNER_KINDS[name.group_kind].MARK}; delete it by hand"
            self._warn(f"{name} is gone with its inventory, so what git dropped of that is not pruned", hint)

    def generated(self, applications: ApplicationSet, *, follows: bool) -> None:
        every = ObjectRef(*Application.GROUP_KIND, applications.ref.namespace, "")
        for each in self._owners(every) or ():
            if applications.has_marked(each.live) and not self._takeover.is_wanted(each.ref):
                self._dropped(each, follows=follows)

    def release(self, release: helm.Release, part: str, *, is_known: bool) -> None:
        if release in self.visited:
            return
        self.visited.add(release)
        labels = Selector.parse({"owner": "helm", "name": release.name})
        is_allowed = rules.is_allowed(self.app, ObjectRef(*SECRET, release.storage, ""))
        records = self._reader.collection(SECRETS, release.storage, labels) if is_allowed else _OUTSIDE
        if isinstance(records, Unknown):
            _raise_unless_forbidden(records, "Helm's records")
            if is_known:
                message = f"Helm's Secrets for the release {release.name} may not be read, so they stay"
                self._warn(
                    message, "until a sync may read and delete them, `helm uninstall` would delete the app"
                )
            return
        records = [each for each in records if each.get("type") == helm.RECORD_TYPE]
        for each in filter(rules.is_free, records):
            self.taken[ObjectRef.of(each)] = SECRETS, each, HELM_RECORD
        listed, scope = {}, self._takeover.reader.discovery().is_namespaced
        for ref, is_kept in helm.released(records).items():
            namespace = (ref.namespace or release.namespace) if scope(ref.group_kind) else ""
            listed[ref._replace(namespace=namespace)] = is_kept
        self._take(listed, lambda live: release.may_prune(live) and not listed[ObjectRef.of(live)], part)

    def _owner(self, owner: Owner) -> None:
        self.visited.add(owner.ref)
        self.is_pending |= owner.is_active
        if isinstance(owner, ApplicationSet):
            self.generated(owner, follows=True)
        elif release := owner.release:
            self.release(release, f"{TAKEN_FROM}{owner.ref}", is_known=True)
        else:
            self._take(owner.listed or (), owner.may_prune, f"{TAKEN_FROM}{owner.ref}")

    def _take(self, listed: Iterable[ObjectRef], may_prune: Callable[[Manifest], bool], part: str) -> None:
        """Whoever can write a Secret or a status can write an inventory, so that alone proves nothing."""
        discovery, asked = self._takeover.reader.discovery(), defaultdict(list)
        # What stands in for secret values may have cost the app objects that git has.
        for ref in () if self.app.contents.is_partial else sorted(listed):
            if self._takeover.is_wanted(ref) or not (
                ref.name and (resource := discovery.preferred(ref.group_kind))
            ):
                continue
            self.left.add(ref)
            if not rules.is_allowed(self.app, ref):
                self.unseen.add(ref)
            elif resource.namespaced == bool(ref.namespace):
                asked[resource].append(ref)
        found = self._reader.outsiders(asked) if asked else {}
        for resource, ref in ((resource, ref) for resource, refs in asked.items() for ref in refs):
            if (live := found.get(ref)) is None:
                self.left.remove(ref)
            elif isinstance(live, Unknown):
                _raise_unless_forbidden(live, f"{ref} of the inventory that is taken over")
                self.unseen.add(ref)
            elif may_prune(live) and rules.is_free(live):
                if kind := rules.OWNER_KINDS.get(ref.group_kind):
                    self._dropped(kind(live), follows=True)
                elif not rules.is_tools_own(live):
                    self.taken[ref] = resource, live, part

    def _dropped(self, owner: Owner, *, follows: bool) -> None:
        """Git no longer has this owner. It stays, and its objects go if they would have gone with it."""
        if owner.ref in self.visited or not owner.cascades:
            return
        if not (follows and rules.follows_drops(self.app)):
            hint = "if they are to go, delete it while it is not suspended"
            self._warn(f"no app takes over {owner.ref}, so its objects stay", hint)
        elif owner.is_active:
            self.is_pending = True
            message = f"git has dropped {owner.ref}, whose objects stay until it is suspended"
            self._warn(message, owner.suspension)
        else:
            self._owner(owner)

    def _owners(self, name: ObjectRef) -> list[Owner] | None:
        """None if they may not be read. Where that matters, the app is refused for its objects' marks."""
        if isinstance(found := self._takeover.owners.named(name), Unknown):
            _raise_unless_forbidden(found, str(name))
            self.is_pending = True
            return None
        return found

    def _warn(self, message: str, hint: str) -> None:
        self.warnings.append(self.app.problem("", message, hint))


_OUTSIDE = Unknown("outside allow", forbidden=True)


def _raise_unless_forbidden(fact: Unknown, what: str) -> None:
    if not fact.forbidden:
        raise Failure(Problem(f"{what} cannot be read: {fact.why}", transient=True))
