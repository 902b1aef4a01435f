"""A CoHDI ComposabilityRequest is ready when all of its devices are online."""

from reconciler.core.health import Health, Look, Rule, ready_if
from reconciler.core.objects import Manifest, dig


def _verdict(request: Manifest, look: Look) -> Health:
    size, status = request["spec"]["resource"]["size"], dig(request, "status", default={})
    devices = list(dig(status, "resources", default={}).values())
    online = sum(each.get("state") == "Online" and not each.get("error") for each in devices)
    error = next(filter(None, (each.get("error") for each in (status, *devices))), "")
    acted_on = status.get("state") == "Running" and dig(status, "scalarResource", "size") in (None, size)
    ready = acted_on and online == len(devices) == size and not error
    return ready_if(ready, f"{online}/{size} devices online").because(error)


RULE = Rule(_verdict)
