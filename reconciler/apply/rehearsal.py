"""What an apply would do, from the server's dry run. Nothing is written."""

import re
from collections.abc import Collection
from dataclasses import replace

from reconciler.core import marks
from reconciler.core.objects import NAMESPACE, Manifest, ObjectRef, Path, dig
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change
from reconciler.plan.fields import without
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


def is_immutable_change(error: ApiError) -> bool:
    messages = (cause.get("message", "") for cause in error.causes)
    return error.status == 422 and not error.is_outdated and any(map(_IMMUTABLE.search, messages))


def refused(candidate: Candidate, error: ApiError) -> Change:
    problem = error.problems[0]
    if is_immutable_change(error):
        return candidate.failed(problem.message, f'annotate it {marks.REPLACE}: "true" to have it recreated')
    if error.status == 404 and error.details.get("kind") == "namespaces":
        missing = f"namespace {candidate.ref.namespace} is neither in the cluster nor in the project"
        return candidate.failed(missing, "check its spelling, or commit a Namespace")
    return candidate.failed(problem.message, problem.hint)


def _node_ports_held(body: Manifest, live: Manifest | None) -> list[Path]:
    """Where a Service asks for ports that its live self holds, and that a dry run would find taken."""
    if (body["apiVersion"], body["kind"]) != ("v1", "Service"):
        return []
    held = [port["nodePort"] for port in dig(live, "spec", "ports", default=[]) if "nodePort" in port]
    ports = enumerate(dig(body, "spec", "ports", default=[]))
    return [("spec", "ports", index, "nodePort") for index, port in ports if dig(port, "nodePort") in held]


class Rehearsal:
    """`arriving` is what the same plan creates or changes first, which a dry run cannot see yet."""

    def __init__(self, client: Client, prune: Prune, arriving: Collection[ObjectRef] = ()) -> None:
        self._client, self._prune = client, prune
        self._arriving = arriving
        self._read_only: set[tuple[str, str, str]] = set()

    def preview(self, candidate: Candidate) -> Change:
        ref = candidate.ref
        if candidate.has_run():
            return candidate.unchanged()
        try:
            if ref[:3] not in self._read_only:
                return self._dry_run(candidate)
        except ApiError as error:
            if error.lacks_right:
                self._read_only.add(ref[:3])
            elif is_immutable_change(error) and candidate.desired.is_marked(marks.REPLACE, "true"):
                return self._replacement(candidate)
            elif not self._will_pass_in_time(candidate, error):
                return refused(candidate, error)
        return replace(candidate.guess(), approximate=ref[:3] in self._read_only)

    def _dry_run(self, candidate: Candidate) -> Change:
        live, attempts = candidate.live, 0
        while True:
            try:
                after = self._client.apply(candidate.resource, candidate.body(live), dry_run=True)
                if live is None:
                    return candidate.created()
                return candidate.updated(candidate.difference(live, self._without_strays(candidate, after)))
            except ApiError as error:
                attempts += 1
                if not error.is_outdated or attempts == _CONFLICT_ATTEMPTS:
                    raise
            live = self._client.get(candidate.resource, candidate.ref.namespace, candidate.ref.name)

    def _without_strays(self, candidate: Candidate, after: Manifest) -> Manifest:
        """The object once its hand-set fields are gone and the server has put its defaults back."""
        strays = candidate.ownership(after).strays()
        if not strays:
            return after
        stripped = without(after, strays)
        # The version of that moment is carried over: custom resources need one, and ours may be stale.
        steps: list[Manifest] = [{"op": "move", "from": "/metadata/resourceVersion", "path": "/carried"}]
        steps += [{"op": "add", "path": f"/{key}", "value": value} for key, value in stripped.items()]
        steps += [{"op": "move", "from": "/carried", "path": "/metadata/resourceVersion"}]
        steps += [{"op": "remove", "path": f"/{key}"} for key in after.keys() - stripped.keys()]
        patched = self._client.patch(candidate.resource, after, steps, dry_run=True)
        # The server books this patch under a manager of its own, which would pass for a controller.
        patched["metadata"]["managedFields"] = after["metadata"]["managedFields"]
        return patched

    def _will_pass_in_time(self, candidate: Candidate, error: ApiError) -> bool:
        if error.status == 404 and error.details.get("kind") == "namespaces":
            return ObjectRef(*NAMESPACE, "", candidate.ref.namespace) in self._arriving
        if error.status in (403, 404):
            mentioned = set(
                re.findall(r"[\w.:-]*\w", error.raw_message.partition("is forbidden")[2] or error.raw_message)
            )
            return any(ref.name in mentioned for ref in self._arriving if ref != candidate.ref)
        if candidate.live is None or error.status != 422 or is_immutable_change(error):
            return False
        # A hand-set field or an obsolete default can clash with ours, and is removed first.
        return bool(candidate.ownership(candidate.live).strays()) and not self._refusal_as_new(candidate)

    def _refusal_as_new(self, candidate: Candidate) -> ApiError | None:
        """What the server would say against the object if the live one were gone."""
        body = candidate.body(None)
        try:
            self._client.create(
                candidate.resource, without(body, _node_ports_held(body, candidate.live)), dry_run=True
            )
        except ApiError as error:
            # The server validates first, so "it exists already" means that nothing else is wrong.
            return None if error.reason == "AlreadyExists" else error
        return None

    def _replacement(self, candidate: Candidate) -> Change:
        if self._prune.protects(candidate.ref.kind):
            reason = f"{NOT_REPLACED}an immutable field changed, but the kind is protected"
            return candidate.failed(
                reason, f"take {candidate.ref.kind} out of prune.protect to lose the old one"
            )
        if error := self._refusal_as_new(candidate):
            return candidate.failed(f"{NOT_REPLACED}its replacement is refused: {error.problems[0].message}")
        guess = candidate.guess()
        reason = "; ".join(filter(None, (guess.reason, "an immutable field differs")))
        return replace(guess, action=Action.REPLACE, reason=reason)
