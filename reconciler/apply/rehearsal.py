"""What an apply would do, from the server's dry run. Nothing is written."""

import re
from collections.abc import Collection
from dataclasses import replace

from reconciler.core import marks
from reconciler.core.objects import Manifest, ObjectRef
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.plan.candidate import Candidate
from reconciler.plan.change import Action, Change
from reconciler.plan.fields import without
from reconciler.spec.settings import Prune

# The server has no reason code for this, so every cause must say it in one of its own wordings.
_IMMUTABLE = re.compile(
    r"(?:field is immutable|is immutable)(?: when `immutable` is set| after creation.*| for .*)?$"
    r"|: (?:may not change once set|cannot change roleRef|may not be changed in an update\.?)$"
    r"|^Forbidden: (?:updates to .* forbidden|pod updates may not change|spec(?:\..*)? is immutable)",
    re.DOTALL,
)
_CONFLICT_ATTEMPTS = 5
NOT_REPLACED = "not replaced: "


def is_immutable_change(error: ApiError) -> bool:
    return error.status == 422 and any(_IMMUTABLE.search(cause.get("message", "")) for cause in error.causes)


def refused(candidate: Candidate, error: ApiError) -> Change:
    problem = error.problems[0]
    if is_immutable_change(error):
        return candidate.failed(problem.message, f'annotate it {marks.REPLACE}: "true" to have it recreated')
    if error.status == 404 and error.details.get("kind") == "namespaces":
        missing = f"namespace {candidate.ref.namespace} is neither in the cluster nor in the project"
        return candidate.failed(missing, "check its spelling, or commit a Namespace")
    return candidate.failed(problem.message, problem.hint)


class Rehearsal:
    """`arriving` is what the same plan creates or changes first, which a dry run cannot see yet."""

    def __init__(self, client: Client, prune: Prune, arriving: Collection[ObjectRef] = ()) -> None:
        self._client, self._prune = client, prune
        self._arriving = {ref.name for ref in arriving}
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
                if error.status != 409 or attempts == _CONFLICT_ATTEMPTS:
                    raise
            live = self._client.get(candidate.resource, candidate.ref.namespace, candidate.ref.name)

    def _without_strays(self, candidate: Candidate, after: Manifest) -> Manifest:
        """The object once its hand-set fields are gone and the server has put its defaults back."""
        strays = candidate.ownership(after).strays()
        if not strays:
            return after
        stripped = without(after, strays)
        stripped["metadata"] = {k: v for k, v in stripped["metadata"].items() if k != "resourceVersion"}
        steps = [{"op": "add", "path": f"/{key}", "value": value} for key, value in stripped.items()]
        steps += [{"op": "remove", "path": f"/{key}"} for key in after.keys() - stripped.keys()]
        return self._client.patch(candidate.resource, after, steps, dry_run=True)

    def _will_pass_in_time(self, candidate: Candidate, error: ApiError) -> bool:
        if error.status in (403, 404):
            mentioned = set(
                re.findall(r"[\w.:-]*\w", error.raw_message.partition("is forbidden")[2] or error.raw_message)
            )
            return bool(mentioned & self._arriving)
        if candidate.live is None or is_immutable_change(error):
            return False
        # A hand-set field can clash with ours, and is removed first.
        clashes = {str(cause.get("reason")) for cause in error.causes}
        may_clash = "FieldValueForbidden" in clashes or "may not be specified when" in error.raw_message
        return may_clash and bool(candidate.ownership(candidate.live).strays())

    def _replacement(self, candidate: Candidate) -> Change:
        if self._prune.protects(candidate.ref.kind):
            reason = f"{NOT_REPLACED}an immutable field changed, but the kind is protected"
            return candidate.failed(
                reason, f"take {candidate.ref.kind} out of prune.protect to lose the old one"
            )
        try:
            self._client.create(candidate.resource, candidate.body(None), dry_run=True)
        except ApiError as error:
            # The server validates first, so "it exists already" means that nothing else is wrong.
            if error.reason != "AlreadyExists":
                return candidate.failed(
                    f"{NOT_REPLACED}its replacement is refused: {error.problems[0].message}"
                )
        guess = candidate.guess()
        reason = "; ".join(filter(None, (guess.reason, "an immutable field differs")))
        return replace(guess, action=Action.REPLACE, reason=reason)
