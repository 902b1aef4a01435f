"""Any kind without a rule of its own: by its conditions, or else by what its CRD prints as Ready."""

import re
from collections.abc import Callable, Iterator

from reconciler.core.health import READY, UNSEEN, Health, Status, worst
from reconciler.core.objects import Manifest, dig, group_of

_GATEWAY_API = "gateway.networking.k8s.io"
_MUST_HOLD = ("Accepted", "Programmed", "ResolvedRefs")
_PRINTED_CONDITION = re.compile(r"""\.status\.conditions\[\?\(@\.type *== *["']([^"']+)["']\)\]\.status""")


def maps_at(value: object, *path: str) -> list[Manifest]:
    """A custom resource's status may have any shape."""
    found = dig(value, *path)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def said(entry: Manifest) -> str:
    return str(entry.get("message") or entry.get("reason") or f"{entry.get('type')} is {entry.get('status')}")


def is_stale(report: object, live: Manifest) -> bool:
    """Of a status or a condition. Generations start at 1, so 0 is from a controller that does not say."""
    observed = dig(report, "observedGeneration")
    return isinstance(observed, int) and 0 != observed < dig(live, "metadata", "generation", default=0)


def by_conditions(live: Manifest, definition: Callable[[], Manifest | None] = lambda: None) -> Health:
    """`definition` gives the kind's CRD. It is called only where the conditions say nothing."""
    verdicts = [*_verdicts(live.get("status"), live), *_gateway_verdicts(live)]
    return worst(verdicts) if verdicts else _by_ready_column(live, definition())


def _conditions(holder: object) -> dict[str, Manifest]:
    return {str(each.get("type")): each for each in maps_at(holder, "conditions")}


def _verdict(entry: Manifest, live: Manifest, prefix: str = "") -> Health:
    if is_stale(entry, live):
        return UNSEEN
    return (
        READY if entry.get("status") in ("True", True) else Health(Status.PROGRESSING, prefix + said(entry))
    )


def _verdicts(holder: object, live: Manifest, prefix: str = "") -> Iterator[Health]:
    found = _conditions(holder)
    for name, status in (
        ("Stalled", Status.FAILED),
        ("Reconciling", Status.PROGRESSING),
        ("Conflicted", Status.PROGRESSING),
    ):
        if dig(found, name, "status") == "True":
            yield UNSEEN if is_stale(found[name], live) else Health(status, prefix + said(found[name]))
    for name in _MUST_HOLD:
        if name in found:
            yield _verdict(found[name], live, f"{prefix}not {name}: ")
    if entry := found.get("Ready") or found.get("Available"):
        yield _verdict(entry, live, prefix)


def _gateway_verdicts(live: Manifest) -> Iterator[Health]:
    def identity(reference: object) -> tuple[object, ...]:
        namespace = dig(reference, "namespace", default=live["metadata"].get("namespace"))
        return dig(reference, "name"), namespace, dig(reference, "sectionName")

    for listener in maps_at(live, "status", "listeners"):
        yield from _verdicts(listener, live, f"listener {listener.get('name')}: ")
    for ancestor in maps_at(live, "status", "ancestors"):
        yield from _verdicts(ancestor, live, f"ancestor {dig(ancestor, 'ancestorRef', 'name')}: ")
    wanted = [identity(each) for each in maps_at(live, "spec", "parentRefs")]
    answers = [(identity(each.get("parentRef")), each) for each in maps_at(live, "status", "parents")]
    for parent, answer in answers:
        # The entry of a parent that was dropped stays until that parent's controller removes it.
        if parent in wanted or not wanted:
            yield from _verdicts(answer, live, f"parent {parent[0]}: ")
    if group_of(live["apiVersion"]) == _GATEWAY_API:
        answered = [parent for parent, answer in answers if "Accepted" in _conditions(answer)]
        for parent in wanted:
            if parent not in answered:
                yield Health(Status.PROGRESSING, f"parent {parent[0]} has not accepted it yet")
        if live["kind"] == "Gateway" and not _conditions(live.get("status")).keys() & {"Programmed", "Ready"}:
            yield Health(Status.PROGRESSING, "not Programmed yet")


def _by_ready_column(live: Manifest, definition: Manifest | None) -> Health:
    columns = (
        column
        for version in maps_at(definition, "spec", "versions")
        if version["name"] == live["apiVersion"].rpartition("/")[2]
        for column in maps_at(version, "additionalPrinterColumns")
        if column["name"].casefold() == "ready" and column["jsonPath"].startswith(".status")
    )
    column = next(columns, None)
    if column is None:
        return READY
    if not live.get("status"):
        return Health(Status.PROGRESSING, "its controller has reported no status yet")
    if printed := _PRINTED_CONDITION.fullmatch(column["jsonPath"]):
        absent = {"message": f"its controller has reported no {printed[1]} condition yet"}
        return _verdict(_conditions(live["status"]).get(printed[1], absent), live)
    if not re.fullmatch(r"(\.\w+)+", column["jsonPath"]):
        return READY
    value = dig(live, *column["jsonPath"].split(".")[1:], default=column["type"] != "boolean")
    is_false = str(value).casefold() == "false"
    return Health(Status.PROGRESSING, f"{column['jsonPath'][1:]} is not true") if is_false else READY
