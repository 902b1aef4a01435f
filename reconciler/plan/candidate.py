"""A desired object beside its live one and its inventory entry: does it need a request, and why?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from reconciler.core import wellknown
from reconciler.core.objects import (
    JOB,
    SECRET,
    Manifest,
    ObjectRef,
    Path,
    Resource,
    annotations_of,
    dig,
    digest,
    is_kept,
    is_terminating,
    labels_of,
    our_fields,
    with_value,
)
from reconciler.core.state import Entry
from reconciler.core.text import some
from reconciler.plan import residue, secret_values
from reconciler.plan.change import Action, Change
from reconciler.plan.desired import Desired, without_secret_values
from reconciler.plan.diff import FieldChange, approximate_diff, diff
from reconciler.plan.extensions import with_additions
from reconciler.plan.fields import (
    FieldPath,
    locate,
    only,
    pointer,
    starts_with,
    tree_of,
    with_parents,
    without,
)
from reconciler.plan.ignore import Pointer, ignored_paths, yield_to_live
from reconciler.plan.normalize import without_nulls
from reconciler.plan.ownership import Ownership
from reconciler.plan.restart import changed_sources, stamp_path

_NOT_ROLLING = (("Deployment", "strategy", "Recreate"), ("StatefulSet", "updateStrategy", "OnDelete"))


class Remedy(NamedTuple):
    """What a refusal has shown to be needed beside the apply."""

    clashing: frozenset[FieldPath] = frozenset()
    one_version: bool = False
    """The server cannot convert to a version that a field manager names."""
    no_nulls: bool = False


@dataclass(frozen=True, eq=False)
class Candidate:
    desired: Desired
    resource: Resource
    live: Manifest | None
    entry: Entry | None
    ignored: tuple[Pointer, ...]
    revision: str
    """How a reason names the source's revision."""
    cause: str = ""
    """The kind's own account of why the object is new or different."""
    stamp: str = ""
    """The versions of what the object restarts on."""
    remedy: Remedy = Remedy()  # noqa: RUF009 (a tuple)

    @property
    def ref(self) -> ObjectRef:
        return self.desired.ref

    @cached_property
    def sent(self) -> str:
        return digest((self.desired.digest, self.ignored)) if self.ignored else self.desired.digest

    @property
    def is_recorded(self) -> bool:
        """Whether the live object is the one that the inventory knows."""
        return bool(self.live and self.entry and self.entry.uid == self.live["metadata"]["uid"])

    @cached_property
    def is_settled(self) -> bool:
        """The fast path: true only where an apply is known to change nothing."""
        live, entry = self.live, self.entry
        if entry is None or entry.sent != self.sent:
            return False
        if live is None or self.has_run():
            return self.has_run()
        if not self.is_recorded or not self._same_secret_values() or self._restart_causes():
            return False
        if self.needs_replacing or self._stale_aliases(live):
            return False
        if entry.version == live["metadata"]["resourceVersion"]:
            return True
        return entry.answered == self.fingerprint(live) and not self.ownership(live).strays()

    @property
    def is_changed_in_git(self) -> bool:
        """Since our last write."""
        if self.entry is None or not self.entry.uid or self.entry.sent != self.sent:
            return True
        if self.ref.group_kind != SECRET or self.live is None:
            return False
        return secret_values.changed_in_git(self.desired.body, self.live, self._ignored_in(self.live))

    @property
    def needs_replacing(self) -> bool:
        """The server would accept the apply, and keep what git has dropped."""
        if self.live is None or not residue.stays_headless(self.desired.body, self.live):
            return False
        return not {("spec",), ("spec", "clusterIP")} & set(self._ignored_in(self.live))

    @property
    def may_vanish(self) -> bool:
        expires = dig(self.desired.manifest, "spec", "ttlSecondsAfterFinished") is not None
        return self.ref.group_kind == JOB and (expires or self.desired.run_once)

    def has_run(self) -> bool:
        """Whether this very object existed and was cleaned up, as it is meant to be."""
        recorded = self.entry is not None and bool(self.entry.uid) and self.entry.sent == self.sent
        return recorded and self.may_vanish and (not self.live or is_terminating(self.live))

    def fingerprint(self, live: Manifest) -> str:
        """A hash of the live values of the fields that we own. Controllers' writes leave it alone."""
        comparable = without(without_secret_values(live), self._ignored_in(live))
        return digest(only(comparable, our_fields(live) or {"f:unmanaged": {}}))

    def ownership(self, live: Manifest) -> Ownership:
        # The server refuses its own earlier default beside these types.
        obsolete: list[FieldPath] = [
            ("f:spec", f"f:{field}", "f:rollingUpdate")
            for kind, field, strategy in _NOT_ROLLING
            if self.ref.kind == kind
            and dig(self.desired.manifest, "spec", field) == {"type": strategy}
            and dig(live, "spec", field, "rollingUpdate")
        ]
        obsolete += [*self._stale_aliases(live), *self.remedy.clashing]
        return Ownership(live, self._ignored_in(live), adopting=not self.is_recorded, obsolete=obsolete)

    def preparation(self, live: Manifest) -> list[Manifest]:
        """The JSON patch that must come before the apply, if one must."""
        ownership = self.ownership(live)
        emptied = residue.emptied(self.body(live), ownership)
        if not (ownership.takeable or emptied or self.remedy.one_version):
            return []
        return [
            {"op": "add", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
            {"op": "add", "path": "/metadata/managedFields", "value": self._managers(ownership)},
            *({"op": "remove", "path": pointer(path)} for path in sorted(emptied, reverse=True)),
        ]

    def foreseen(self, live: Manifest) -> Manifest | None:
        """The object after its preparation and the apply, where a dry run of the apply would not show it."""
        ownership, body = self.ownership(live), self.body(live)
        is_remedied = self.remedy.clashing or self.remedy.one_version
        if not (is_remedied or self._stale_aliases(live) or residue.emptied(body, ownership)):
            return None
        managed, theirs = tree_of(ownership.ours | ownership.takeable), tree_of(ownership.of_controllers())
        after = residue.foreseen(body, live, managed, theirs)
        return dict(with_value(after, ("metadata", "managedFields"), self._managers(ownership)))

    def _managers(self, ownership: Ownership) -> list[Manifest]:
        return ownership.after_takeover(self.resource.api_version if self.remedy.one_version else "")

    def _stale_aliases(self, live: Manifest) -> list[FieldPath]:
        paths = residue.stale_aliases(self.desired.body, live)
        ignored = self._ignored_in(live) if paths else ()
        is_ignored = any(starts_with(locate(live, path) or (), each) for path in paths for each in ignored)
        return [] if is_ignored else paths

    def obstacle(self, applysets: Sequence[str]) -> Change | None:
        """Why the live object must not be written at all."""
        if self.live is None:
            return None
        if labels_of(self.live).get(wellknown.PART_OF, applysets[0]) not in applysets:
            hint = f'drop it from that project under {wellknown.PRUNE}: "false"; or, after a rename, set movedFrom'
            return self.failed(
                f"belongs to another project ({labels_of(self.live)[wellknown.PART_OF]})", hint
            )
        if wellknown.STATE_OF in labels_of(self.live):
            return self.failed("is a project's own state", "give it another name")
        if is_terminating(self.live) and not self.has_run():
            waits = ", ".join(self.live["metadata"].get("finalizers") or ["its contents"])
            return self.failed(f"is being deleted (it waits for {waits})", "sync again once it is gone")
        adopting = self.ref.group_kind == SECRET and not (self.entry and self.entry.uid)
        if adopting and not self.desired.is_marked(wellknown.REPLACE, "true"):
            lost = secret_values.lost_by_adoption(self.body(self.live), self.ownership(self.live))
            if lost:
                hint = (
                    f"commit the live values, or keep them with an `ignore` rule for /data/{lost[0]}; "
                    f'to overwrite them, annotate it {wellknown.REPLACE}: "true"'
                )
                return self.failed(f"not adopted: that would lose the generated value of {some(lost)}", hint)
        return None

    def body(self, live: Manifest | None) -> Manifest:
        """What to apply over `live`, and over that object alone."""
        manifest = without_nulls(self.desired.body) if self.remedy.no_nulls else self.desired.body
        if self.stamp:
            manifest = with_value(manifest, stamp_path(self.ref), self.stamp)
        if self.ref.group_kind == SECRET:
            manifest = secret_values.stamped(manifest, live if self.is_recorded else None)
        if live is None:
            return dict(manifest)
        left_out = manifest
        manifest = with_additions(manifest, live, unchanged_in_git=not self.is_changed_in_git)
        if self.ignored:
            needs_echo = Ownership(live).needs_echo
            for each in self.ignored:
                manifest = yield_to_live(manifest, live, each, needs_echo)
                left_out = yield_to_live(left_out, live, each, lambda _: False)
        # An echoed value must not overwrite a newer one.
        pins = ("uid",) if manifest == left_out else ("uid", "resourceVersion")
        return dict(manifest, metadata=manifest["metadata"] | {key: live["metadata"][key] for key in pins})

    def intent(self) -> Entry:
        """The entry to record before the object is created or adopted."""
        desired = self.desired
        return Entry(
            self.resource.api_version,
            self.resource.plural,
            source=str(desired.document.location),
            owner=desired.part.owner,
            part=desired.part.name,
            keep=is_kept(desired.manifest),
        )

    def record(self, answer: Manifest) -> Entry:
        metadata = answer["metadata"]
        return self.intent()._replace(
            uid=metadata["uid"],
            version=metadata["resourceVersion"],
            sent=self.sent,
            answered=self.fingerprint(answer),
        )

    def refreshed(self, entry: Entry) -> Entry:
        """A settled object's entry, after its document may have moved to another file or spec."""
        source, part = str(self.desired.document.location), self.desired.part
        if (entry.source, entry.owner, entry.part, entry.approved) == (source, *part, ""):
            return entry
        return entry._replace(source=source, owner=part.owner, part=part.name, approved="")

    def difference(self, before: Manifest, after: Manifest) -> list[FieldChange]:
        """What our apply changed, leaving out what controllers did in the meantime."""
        if not diff(before, after):
            return []
        old, new = self.ownership(before), self.ownership(after)
        theirs = (old.of_controllers() | new.of_controllers()) - with_parents(
            old.ours | new.ours | old.takeable
        )
        before, after = (
            without(side, filter(None, (locate(side, p) for p in theirs))) for side in (before, after)
        )
        return diff(before, after)

    def guess(self) -> Change:
        """The change as far as it can be told without the server."""
        if self.live is None:
            return self.created()
        ownership = self.ownership(self.live)
        managed = tree_of(ownership.ours | ownership.takeable)
        changes = approximate_diff(self.live, self.body(self.live), managed)
        headless = FieldChange("spec.clusterIP", "None", None, ("spec", "clusterIP"))
        return self.updated(changes + [headless] * (self.needs_replacing and headless not in changes))

    def created(self, *, with_contents: bool = True) -> Change:
        vanished = bool(self.entry and self.entry.uid and self.entry.sent == self.sent)
        reason = "drift: deleted from the cluster" if vanished else self.cause or f"added in {self.revision}"
        contents = self.desired.contents() if with_contents else ()
        return replace(self.desired.change(Action.CREATE, reason, contents), drift=vanished)

    def updated(self, changes: list[FieldChange]) -> Change:
        if not changes or self.live is None:
            return self.unchanged()
        reason, drift = self._why(self.live, changes)
        return replace(self.desired.change(Action.UPDATE, reason, changes), drift=drift)

    def unchanged(self) -> Change:
        return self.desired.change(Action.UNCHANGED)

    def failed(self, reason: str, hint: str = "") -> Change:
        return replace(self.desired.change(Action.FAILED, reason), hint=hint)

    def _why(self, live: Manifest, changes: list[FieldChange]) -> tuple[str, bool]:
        """The reason for an update, and whether that is drift alone."""
        entry = self.entry
        if entry is None or not entry.uid:
            return "adopted: it exists already", False
        if not self.is_recorded:
            return "drift: recreated by someone else", True
        authors = self.ownership(live).authors_of([change.at for change in changes])
        untouched = entry.version == live["metadata"]["resourceVersion"] or (
            entry.answered == self.fingerprint(live) and not authors
        )
        # A Secret's values are in no hash, so there an untouched live object points to git.
        in_git = self.is_changed_in_git or (untouched and self.ref.group_kind == SECRET)
        reasons = [self.cause or f"changed in {self.revision}"] if in_git else []
        if restarts := self._restart_causes():
            reasons.append(f"{', '.join(restarts)} changed")
        drift_alone = not reasons and not untouched
        if not untouched:
            reasons.append(
                f"drift by {', '.join(authors)}" if authors else "drift (the server recorded no author)"
            )
        return "; ".join(reasons) or "the cluster's admission rules have changed", drift_alone

    def _ignored_in(self, live: Manifest) -> list[Path]:
        return [path for each in self.ignored for path in ignored_paths(self.desired.manifest, live, each)]

    def _restart_causes(self) -> list[str]:
        return (
            changed_sources(self.stamp, dig(self.live, *stamp_path(self.ref), default=""))
            if self.stamp
            else []
        )

    def _same_secret_values(self) -> bool:
        if self.ref.group_kind != SECRET or self.live is None:
            return True
        body = self.body(self.live)
        return dig(body, "data", default={}).items() <= dig(self.live, "data", default={}).items() and all(
            value == annotations_of(self.live).get(key) or key == wellknown.VALUES_STAMP
            for key, value in annotations_of(body).items()
        )
