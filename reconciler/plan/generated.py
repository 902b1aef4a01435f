"""A value that a chart generates is set once, and then taken from the cluster."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from reconciler.core.facts import Found
from reconciler.core.objects import CONFIG_MAP, SECRET, ObjectRef, dig
from reconciler.core.state import Entry, without_live_values
from reconciler.plan.desired import Desired
from reconciler.plan.fields import replaced
from reconciler.plan.generated_fields import Field
from reconciler.plan.patterns import is_hash, is_pem
from reconciler.plan.places import find

_REGENERATE = (
    "`reconciler sync --regenerate` sets a new one, which whatever knows the old one must then learn"
)
_LONGEST_PASSWORD = 72
_Known = Mapping[str, list[str]]
"""By sample, what the cluster has in its place."""


@dataclass(frozen=True)
class Keeping:
    """For the objects of one app."""

    live: Mapping[ObjectRef, Found]
    entries: Mapping[ObjectRef, Entry]
    now: float
    regenerates: bool = False
    repairs: bool = True
    """Otherwise what is lost stays lost, and so nothing may be renewed for it."""

    def kept(self, objects: Sequence[Desired]) -> dict[ObjectRef, Desired]:
        fields = [
            Field(each, path, at, self.live[each.ref], self.entries.get(each.ref))
            for each in objects
            for path in each.document.generated
            if (at := find(each.manifest, path)) and dig(each.manifest, *at) is not None
        ]
        result = {each.ref: each for each in objects}
        self._keep_values([field for field in fields if not field.is_checksum], result)
        self._keep_checksums([field for field in fields if field.is_checksum and field.text], result)
        return result

    def _keep_values(self, fields: list[Field], result: dict[ObjectRef, Desired]) -> None:
        # One value may stand in several fields, and a field that is new or lost gets it from the others.
        known: dict[str, list[str]] = defaultdict(list)
        for field in fields:
            for sample, part in zip(field.samples, field.live or (), strict=False):
                known[sample] += [part] * (part not in known[sample])
        matched = dict((*self._certificates(fields, known), *self._hashes(fields, known)))
        for field in fields:
            parts, new = _parts(field, known, matched)
            value, each = field.made_of(parts), result[field.each.ref]
            is_renewed = field.live or (new and (field.text or (field.is_lost and self.repairs)))
            if new and (why := self._objection(field, new)):
                each = replace(each, obstacle=each.obstacle or (why, _REGENERATE))
            elif value != field.stored and is_renewed:
                each = replace(each, cause=_cause(field, new))
            result[each.ref] = replace(
                each,
                manifest=replaced(each.manifest, field.at, value),
                expires=min([each.expires, *_ends([*filter(is_pem, parts)])]),
            )

    def _keep_checksums(self, fields: list[Field], result: dict[ObjectRef, Desired]) -> None:
        is_renewed = any(each.cause for each in result.values())
        has_other_data = bool(fields) and any(map(self._has_other_data, result.values()))
        for field in fields:
            each, before = result[field.each.ref], field.recorded_inputs
            is_committed = bool(before) and without_live_values(before) != without_live_values(
                each.document.inputs
            )
            if is_renewed and field.value != field.stored:
                each = replace(each, cause=each.cause or "a generated value that it reads is renewed")
            # At a takeover no inputs are on record, and a write to a Secret of values need not change any.
            elif not (is_committed or (before != each.document.inputs and has_other_data)):
                each = replace(each, manifest=replaced(each.manifest, field.at, field.stored))
            result[each.ref] = each

    def _has_other_data(self, each: Desired) -> bool:
        live = self.live[each.ref]
        if each.hook or each.ref.group_kind not in (SECRET, CONFIG_MAP) or not isinstance(live, dict):
            return False
        return any(
            dig(live, "data", key) != value for key, value in dig(each.manifest, "data", default={}).items()
        )

    def _objection(self, field: Field, new: Sequence[str]) -> str:
        if self.regenerates or field.live or field.is_unseen:
            return ""
        if field.text:
            return f"{field.path} holds a generated value beside other text, and that text has changed"
        is_renewable = all(is_pem(part) or is_hash(part) for part in new)
        return f"its generated value {field.path} is lost" * (field.is_lost and not is_renewable)

    def _certificates(self, fields: list[Field], known: _Known) -> Iterator[tuple[str, str]]:
        """For each sample of a key or certificate, the text to use wherever it stands."""
        pems = {
            sample: (second, fresh, field)
            for field in fields
            for sample, second, fresh in zip(field.samples, field.second_samples, field.fresh, strict=True)
            if is_pem(sample)
        }
        if not pems:
            return
        from reconciler.plan import certificates

        def is_open(field: Field) -> bool:
            is_stuck = field.text and not field.live and not self.regenerates
            return bool(field.is_unseen or is_stuck or (field.is_lost and not self.repairs))

        def candidates(sample: str) -> list[str]:
            second, fresh, field = pems[sample]
            had = known.get(sample, [])
            return [
                each for each in had if not field.has_new_inputs or certificates.is_like(each, sample, second)
            ] or [fresh]

        untouchable = {sample for field in fields if is_open(field) for sample in field.samples}
        needed = {
            sample for field in fields if field.text or not field.is_passing for sample in field.samples
        }
        for members, links in certificates.groups(pems):
            if untouchable.isdisjoint(members):
                tries = (
                    {each: candidates(each) for each in members if each in needed},
                    {each: [pems[each][1]] for each in members},
                )
                chosen = next(
                    filter(None, (certificates.matching(each, links, self.now) for each in tries)), None
                )
                # A `lookup` may have mixed old ones with new. Those of a rendering without it fit.
                yield from (chosen.items() if chosen else zip(members, members, strict=True))

    def _hashes(self, fields: list[Field], known: _Known) -> Iterator[tuple[str, str]]:
        """A salted hash follows its password: one that is generated and kept, or one from the values."""
        parts = [(field, *pair) for field in fields for pair in zip(field.samples, field.fresh, strict=True)]
        passwords = {
            sample.encode(): next(iter(known.get(sample, ())), fresh).encode()
            for _, sample, fresh in parts
            if len(sample) <= _LONGEST_PASSWORD and not is_hash(sample)
        }
        for field, sample, fresh in parts:
            if is_hash(sample) and (
                field.has_new_inputs or self.regenerates or not (field.live or field.is_unseen)
            ):
                yield (
                    sample,
                    _hash_for(sample, fresh, known.get(sample, []), passwords, is_stale=field.has_new_inputs),
                )


def _ends(pems: Sequence[str]) -> list[float]:
    if not pems:
        return []
    from reconciler.plan import certificates

    return certificates.ends_of(pems)


def _hash_for(
    sample: str, fresh: str, had: list[str], passwords: Mapping[bytes, bytes], *, is_stale: bool
) -> str:
    import bcrypt

    def fits(password: bytes, hashed: str) -> bool:
        return is_hash(hashed) and bcrypt.checkpw(password[:_LONGEST_PASSWORD], hashed.encode())

    password = next((kept for generated, kept in passwords.items() if fits(generated, sample)), None)
    if password is None:
        return fresh if is_stale or not had else had[0]
    fitting = next((each for each in (*had, fresh) if fits(password, each)), None)
    return fitting or bcrypt.hashpw(password[:_LONGEST_PASSWORD], bcrypt.gensalt(10, b"2a")).decode()


def _parts(field: Field, known: _Known, matched: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Its parts, and those among them that the cluster has never had."""
    parts, new = [], []
    for at, (sample, fresh) in enumerate(zip(field.samples, field.fresh, strict=True)):
        had = [field.live[at]] if field.live else known.get(sample, [])
        parts.append(part := matched.get(sample) or next(iter(had), fresh))
        if part not in known.get(sample, ()) and part not in field.text:
            new.append(part)
    return parts, new


def _cause(field: Field, new: Sequence[str]) -> str:
    if all(map(is_pem, new)):
        return "its certificates are renewed, as one that belongs with them is lost, expired or different"
    return f"{field.path} is " + (
        "hashed again" if all(map(is_hash, new)) else "generated anew, because of --regenerate"
    )
