"""`Kind/namespace/name`, as annotations and --spec name things."""

from typing import NamedTuple


class Reference(NamedTuple):
    kind: str
    namespace: str
    """Empty for something cluster-wide, or in the namespace of whoever refers to it."""
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self))

    def keys(self, own_namespace: str) -> tuple[str, ...]:
        """The printed identities that it can mean, case-folded, the likeliest first."""
        meanings = (self,) if self.namespace else (self, self._replace(namespace=own_namespace))
        return tuple(str(meaning).casefold() for meaning in meanings)


def parse_reference(text: str) -> Reference:
    parts = [part.strip() for part in text.split("/")]
    if len(parts) not in (2, 3) or not parts[0].isalnum() or len(parts[-1].split()) != 1:
        raise ValueError(f"{text.strip()[:80]!r} is not Kind/namespace/name or Kind/name")
    return Reference(parts[0], parts[1] if len(parts) == 3 else "", parts[-1])


def parse_references(text: str) -> list[Reference]:
    return [parse_reference(part) for part in text.replace("\n", ",").split(",") if part.strip()]
