"""A receipt as JSON. It only saves work, so one that cannot be read counts as none."""

from collections.abc import Mapping
from typing import Any

from reconciler.core.objects import ObjectRef, Resource
from reconciler.core.receipts import Basis, Receipt, SpecStub


def encode_receipt(receipt: Receipt) -> dict[str, Any]:
    return {
        name: sorted(value.items())
        if isinstance(value, Mapping)
        else sorted(value)
        if isinstance(value, frozenset)
        else value
        for name, value in vars(receipt).items()
    }


def decode_receipt(stored: Any) -> Receipt | None:
    try:
        fields = {name: _frozen(value) for name, value in stored.items()}
        fields |= {name: frozenset(fields[name]) for name in ("ties", "scalable", "scaled", "scales")}
        fields |= {
            name: {ObjectRef(*ref): value for ref, value in fields[name]}
            for name in ("ignored", "versions", "sources")
        }
        for name, make in (("specs", SpecStub._make), ("kinds", Resource._make)):
            fields[name] = tuple(map(make, fields[name]))
        fields["basis"], fields["ranked"] = (
            Basis(*fields["basis"]),
            frozenset(map(ObjectRef._make, fields["ranked"])),
        )
        return Receipt(**fields)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
