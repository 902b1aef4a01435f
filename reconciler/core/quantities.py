"""Kubernetes quantities, which have several spellings."""

import re
from decimal import Decimal
from typing import Any

QUANTITY = re.compile(r"\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?")
_SCALE = {unit: Decimal(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)} | {
    f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)
}


def amount(value: Any) -> Any:
    """Anything that is no quantity comes back as it is."""
    found = QUANTITY.fullmatch(str(value))
    if found is None:
        return value
    scale = _SCALE.get(found[2] or "")
    return Decimal(found[1]) * scale if scale else float(found[0])
