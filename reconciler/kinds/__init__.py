"""The built-in kinds. Each is one package here, and one template per kind of spec in build/templates."""

from functools import cache
from importlib import import_module

from reconciler.core.health import Rule
from reconciler.kinds.base import Kind

PACKAGE_OF = {
    "WorkerPool": "claims",
    "ClaimSet": "claims",
    "GlobalService": "globalservice",
    "GPUPool": "gpu",
    "GPUComposition": "gpu",
    "GCPolicy": "gcpolicy",
    "GameFleet": "gamefleet",
}
"""What a kind remembers is stored under its package's name, so these are part of the stored format."""

_HEALTH_RULE_IN = {
    ("agones.dev", "Fleet"): "gamefleet",
    ("cro.hpsys.ibm.ie.com", "ComposabilityRequest"): "gpu",
}


@cache
def kind_named(name: str) -> type[Kind]:
    """A package is imported only for a project that uses it."""
    import_module(f"{__name__}.{PACKAGE_OF[name]}")
    return next(kind for kind in Kind.__subclasses__() if name in kind.models)


@cache
def health_rule(group_kind: tuple[str, str]) -> Rule | None:
    """For the objects of an operator that a kind drives, whether a spec or a plain manifest made them."""
    package = _HEALTH_RULE_IN.get(group_kind)
    return import_module(f"{__name__}.{package}.health").RULE if package else None
