"""What an apply would do, from the server's dry run. Nothing is written."""

import re
from collections.abc import Collection
from dataclasses import replace

from reconciler.cluster.client import Client
from reconciler.cluster.errors import UNCONVERTIBLE, ApiError
from reconciler.core import wellknown
from reconciler.core.objects import NAMESPACE, Manifest, ObjectRef, Path, dig
from reconciler.plan import residue
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change
from reconciler.plan.fields import without
from reconciler.plan.normalize import without_nulls
from reconciler.spec.builtin_kinds import is_builtin
from reconciler.spec.settings import Prune

# The server has no reason code for this, so every cause must say it in one of its own wordings.
_IMMUTABLE = re.compile(
    r"(?:field is immutable|is immutable)(?: when `immutable` is set| after creation.*| for .*)?$"
    r"|: (?:may not change once set|cannot change roleRef|failed rule: self ?== ?oldSelf)$"
    r'|(?:can ?not|may not|must not) be (?:changed|modified)[^"]*$'
    r"|^Forbidden: (?:updates to .* forbidden|pod updates may not change|spec(?:\..*)? is immutable)",
    re.DOTALL,
)
_CONFLICT_ATTEMPTS = 5
NOT_REPLACED = "not replaced: "
_TO_REPLACE = f'annotate it {wellknown.REPLACE}: "true" to have it recreated'
_HEADLESS = "spec.clusterIP: git has dropped None, but a headless Service cannot be given an address"


def is_immutable_change(error: ApiError) -> bool:
    messages = (cause.get("message", "") for cause in error.causes)
    return error.status == 422 and not error.is_outdated and any(map(_IMMUTABLE.search, messages))


def refused(candidate: Candidate, error: ApiError) -> Change:
    problem = error.problems[0]
    if is_immutable_change(error):
        return candidate.failed(problem.message, _TO_REPLACE)
    if error.status == 404 and error.details.get("kind") == "namespaces":
        missing = f"namespace {candidate.ref.namespace} is neither in the cluster nor in the project"
        return candidate.failed(missing, "check its spelling, or commit a Namespace")
    return candidate.failed(problem.message, problem.hint)


def remedied(candidate: Candidate, live: Manifest | None, error: ApiError) -> Candidate | None:
    """The candidate with what may get it past that refusal, unless all of that has been tried."""
    remedy = candidate.remedy
    if error.status == 500 and live and UNCONVERTIBLE.search(error.raw_message):
        named = {entry["apiVersion"] for entry in live["metadata"].get("managedFields", ())}
        remedy = remedy._replace(one_version=bool(named - {candidate.resource.api_version}))
    elif error.status == 422 and not error.is_outdated and not is_immutable_change(error):
        if not remedy.no_nulls and without_nulls(candidate.desired.body) is not candidate.desired.body:
            remedy = remedy._replace(no_nulls=True)
        elif live:
            causes = (cause for cause in error.causes if cause.get("field"))
            clashing = residue.clashing(candidate.body(live), candidate.ownership(live), causes)
            remedy = remedy._replace(clashing=remedy.clashing | clashing)
    return None if remedy == candidate.remedy else replace(candidate, remedy=remedy)


def _node_ports_held(body: Manifest, live: Manifest | None) -> list[Path]:
    """Where a Service asks for ports that its live self holds, and that a dry run would find taken."""
    if (body["apiVersion"], body["kind"]) != ("v1", "Service"):
        return []
    held = [port["nodePort"] for port in dig(live, "spec", "ports", default=[]) if "nodePort" in port]
    ports = enumerate(dig(body, "spec", "ports", default=[]))
    return [("spec", "ports", index, "nodePort") for index, port in ports if dig(port, "nodePort") in held]


class DryRun:
    """`arriving` is what the same plan creates or changes first, which a dry run cannot see yet."""

    def __init__(
        self, client: Client, prune: Prune | None = None, arriving: Collection[ObjectRef] = ()
    ) -> None:
        self._client, self._prune = client, prune
        self._arriving = arriving
        self._read_only: set[tuple[str, str, str]] = set()

    def preview(self, candidate: Candidate) -> Change:
        ref, may_replace = candidate.ref, candidate.desired.is_marked(wellknown.REPLACE, "true")
        if candidate.has_run():
            return candidate.unchanged()
        if candidate.needs_replacing and not may_replace:
            return candidate.failed(_HEADLESS, _TO_REPLACE)
        try:
            if ref[:3] not in self._read_only:
                return self._replacement(candidate) if candidate.needs_replacing else self._dry_run(candidate)
        except ApiError as error:
            if error.lacks_right:
                self._read_only.add(ref[:3])
            elif not self._will_pass_in_time(candidate, error):
                if not self.is_frozen(candidate, error):
                    return refused(candidate, error)
                if may_replace:
                    return self._replacement(candidate)
                return candidate.failed(error.problems[0].message, _TO_REPLACE)
        return replace(candidate.guess(), approximate=ref[:3] in self._read_only)

    def is_frozen(self, candidate: Candidate, error: ApiError) -> bool:
        """A CRD words its rules freely, but only one about the old value lets the same object pass as new."""
        by_schema = error.status == 422 and not error.is_denied_by_admission and not error.is_outdated
        is_custom = candidate.live is not None and not is_builtin(candidate.ref.group)
        return is_immutable_change(error) or (by_schema and is_custom and not self._refusal_as_new(candidate))

    def _dry_run(self, candidate: Candidate) -> Change:
        live, conflicts, first = candidate.live, 0, None
        while True:
            try:
                if live is None:
                    self._client.apply(candidate.resource, candidate.body(None), dry_run=True)
                    return candidate.created()
                return candidate.updated(candidate.difference(live, self.outcome(candidate, live)))
            except ApiError as error:
                conflicts += error.is_outdated
                if error.is_outdated and conflicts < _CONFLICT_ATTEMPTS:
                    live = self._client.get(candidate.resource, candidate.ref.namespace, candidate.ref.name)
                    continue
                # A refusal of what we tried to clear away would only mislead.
                first = first if candidate.remedy.clashing else error
                if not (mended := remedied(candidate, live, error)):
                    raise first or error from None
                candidate = mended

    def outcome(self, candidate: Candidate, live: Manifest) -> Manifest:
        """The object as the write would leave it."""
        if foreseen := candidate.foreseen(live):
            return self._judged(candidate, live, foreseen)
        after = self._client.apply(candidate.resource, candidate.body(live), dry_run=True)
        strays = candidate.ownership(after).strays()
        return self._judged(candidate, after, without(after, strays)) if strays else after

    def _judged(self, candidate: Candidate, live: Manifest, new: Manifest) -> Manifest:
        """`new`, once the server has checked it and put its defaults in."""
        # The version of that moment is carried over: custom resources need one, and ours may be stale.
        steps: list[Manifest] = [{"op": "move", "from": "/metadata/resourceVersion", "path": "/carried"}]
        steps += [{"op": "add", "path": f"/{key}", "value": value} for key, value in new.items()]
        steps += [{"op": "move", "from": "/carried", "path": "/metadata/resourceVersion"}]
        steps += [{"op": "remove", "path": f"/{key}"} for key in live.keys() - new.keys()]
        patched = self._client.patch(candidate.resource, live, steps, dry_run=True)
        # The server books this patch under a manager of its own, which would pass for a controller.
        patched["metadata"]["managedFields"] = new["metadata"]["managedFields"]
        return patched

    def _will_pass_in_time(self, candidate: Candidate, error: ApiError) -> bool:
        if error.status == 404 and error.details.get("kind") == "namespaces":
            return ObjectRef(*NAMESPACE, "", candidate.ref.namespace) in self._arriving
        if error.status in (403, 404):
            mentioned = set(
                re.findall(r"[\w.:-]*\w", error.raw_message.partition("is forbidden")[2] or error.raw_message)
            )
            awaited = (ref for ref in self._arriving if ref != candidate.ref and ref.group_kind != NAMESPACE)
            lacks = re.search("not found|was found|not exist", error.raw_message)
            return bool(lacks) and any(ref.name in mentioned for ref in awaited)
        if candidate.live is None or error.status != 422 or is_immutable_change(error):
            return False
        # A hand-set field or an obsolete default can clash with ours, and is removed first.
        return bool(candidate.ownership(candidate.live).strays()) and not self._refusal_as_new(candidate)

    def _refusal_as_new(self, candidate: Candidate) -> ApiError | None:
        """What the server would say against the object if the live one were gone."""
        body = without_nulls(candidate.body(None))
        try:
            self._client.create(
                candidate.resource, without(body, _node_ports_held(body, candidate.live)), dry_run=True
            )
        except ApiError as error:
            # The server validates first, so "it exists already" means that nothing else is wrong.
            return None if error.reason == "AlreadyExists" else error
        return None

    def _replacement(self, candidate: Candidate) -> Change:
        if self._prune and self._prune.protects(candidate.ref.kind):
            reason = f"{NOT_REPLACED}an immutable field changed, but the kind is protected"
            return candidate.failed(
                reason, f"take {candidate.ref.kind} out of prune.protect to lose the old one"
            )
        if error := self._refusal_as_new(candidate):
            if error.lacks_right and candidate.needs_replacing:
                raise error
            return candidate.failed(f"{NOT_REPLACED}its replacement is refused: {error.problems[0].message}")
        guess = candidate.guess()
        reason = "; ".join(filter(None, (guess.reason, "an immutable field differs")))
        return replace(guess, action=Action.REPLACE, reason=reason)
