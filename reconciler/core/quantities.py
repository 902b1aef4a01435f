"""Kubernetes quantities, which have several spellings."""

import re
from decimal import Decimal
from typing import Any

_QUANTITY = re.compile(r"([0-9.]+)([A-Za-z]*)")
_SCALE = {unit: Decimal(1000) ** power for power, unit in enumerate(("m", "", "k", "M", "G", "T"), -1)} | {
    f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGT", 1)
}


def amount(value: Any) -> Any:
    """Anything that is no quantity comes back as it is."""
    found = _QUANTITY.fullmatch(str(value))
    if found and found[2] in _SCALE and found[1].count(".") <= 1 and found[1] != ".":
        return Decimal(found[1]) * _SCALE[found[2]]
    return value
