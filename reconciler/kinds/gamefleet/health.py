"""An Agones Fleet is ready when the servers of its current template are."""

from collections import Counter
from typing import Any

from reconciler.core.facts import Query
from reconciler.core.health import Health, Look, Rule, Status, ready_if
from reconciler.core.objects import Manifest, dig, is_terminating
from reconciler.core.quantities import amount
from reconciler.core.selectors import Selector
from reconciler.health.builtin import status_count
from reconciler.health.pods import known, reason_among

_SERVING = ("Ready", "Allocated", "Reserved")
_QUANTITIES = ("resources", "sizeLimit", "overhead", "divisor")


def _verdict(fleet: Manifest, look: Look) -> Health:
    wanted, serving = dig(fleet, "spec", "replicas", default=0), _serving(fleet)
    ready, allocated = status_count(fleet, "readyReplicas"), status_count(fleet, "allocatedReplicas")
    words = f"{ready} ready and {allocated} allocated of {wanted}"
    # The status adds up old and new servers, and does not say which generation it is of.
    changed = wanted and dig(fleet, "metadata", "generation", default=1) > 1
    sets = known(look(_members(fleet, "GameServerSet"))) if changed else []
    template = _canonical(dig(fleet, "spec", "template"))
    current = [each for each in sets if _canonical(dig(each, "spec", "template")) == template]
    # A server with players on it stays on its old template for as long as they do.
    updated = sum(
        _serving(each) - status_count(each, "readyReplicas") * (each not in current) for each in sets
    )
    if sets and updated < wanted and len(current) < len(sets):
        return Health(Status.PROGRESSING, f"rolling out: {sum(map(_serving, current))}/{wanted} updated")
    if not sets and status_count(fleet, "replicas") > serving >= wanted > 0:
        return Health(
            Status.PROGRESSING, f"{words}, {status_count(fleet, 'replicas') - serving} more not started"
        )
    return ready_if(serving >= wanted, words)


def _reason(fleet: Manifest, look: Look) -> str:
    states = {
        server["metadata"]["name"]: state
        for server in known(look(_members(fleet, "GameServer")))
        if (state := dig(server, "status", "state", default="Creating")) not in _SERVING
        and not is_terminating(server)
    }
    if not states:
        return ""
    role = Selector.parse({"agones.dev/role": "gameserver"})
    pods = known(look(Query("v1", "Pod", fleet["metadata"]["namespace"], role)))
    why = reason_among([pod for pod in pods if pod["metadata"]["name"] in states], look)
    tally = ", ".join(f"{number} {state}" for state, number in sorted(Counter(states.values()).items()))
    return f"servers: {tally}" + f"; {why}" * bool(why)


def _members(fleet: Manifest, kind: str) -> Query:
    metadata = fleet["metadata"]
    label = Selector.parse({"agones.dev/fleet": metadata["name"]})
    return Query("agones.dev/v1", kind, metadata["namespace"], label)


def _serving(live: Manifest) -> int:
    return sum(status_count(live, f"{state.lower()}Replicas") for state in _SERVING)


def _canonical(value: Any, is_quantity: bool = False) -> Any:
    """Agones copies a template through its Go types, which add empty fields and respell quantities."""
    if isinstance(value, dict):
        inner = {key: _canonical(item, is_quantity or key in _QUANTITIES) for key, item in value.items()}
        return {key: item for key, item in inner.items() if item}
    if isinstance(value, list):
        return [_canonical(item, is_quantity) for item in value]
    return amount(value) if is_quantity else value


RULE = Rule(_verdict, _reason)
