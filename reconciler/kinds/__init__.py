"""The built-in kinds. Each is one package here, and one template per kind of spec in render/templates."""

from functools import cache
from importlib import import_module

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


@cache
def kind_named(name: str) -> type[Kind]:
    """A package is imported only for a project that uses it."""
    import_module(f"{__name__}.{PACKAGE_OF[name]}")
    return next(kind for kind in Kind.__subclasses__() if name in kind.models)
