"""The `health` rules of reconciler.yaml."""

from collections.abc import Mapping, Sequence

from reconciler.core.health import READY, Health, Status
from reconciler.core.objects import Manifest, group_of
from reconciler.spec.settings import HealthRule

_MEANINGS = {
    "inProgress": Health(Status.PROGRESSING, "its health rule's `inProgress` is true"),
    "failed": Health(Status.FAILED, "its health rule's `failed` is true"),
    "current": READY,
}


def rule_for(live: Manifest, rules: Sequence[HealthRule]) -> HealthRule | None:
    """The first that fits. As in an object's identity, the version does not count."""
    group = group_of(live["apiVersion"])
    fitting = (each for each in rules if each.kind == live["kind"])
    return next(
        (each for each in fitting if not each.api_version or group_of(each.api_version) == group), None
    )


def by_answers(answers: Mapping[str, bool | str]) -> Health:
    """From the value of each of a rule's expressions, or why it has none."""
    for field, meaning in _MEANINGS.items():
        answer = answers.get(field)
        if isinstance(answer, str):
            return Health(Status.PROGRESSING, f"not ready yet: its health rule's `{field}` {answer}")
        if answer:
            return meaning
    return Health(Status.PROGRESSING, "its health rule's `current` is false")
