import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reconciler.core.objects import Manifest
from reconciler.spec.container import Container, ContainerOptions, Shorthand, merge_by_name
from reconciler.spec.model import DnsLabel, Duration, FieldError, LabelKey, LabelSelector, Model, Word

MOST_REPLICAS = 2**31 - 1


def _worker_type(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-._A-Za-z0-9]{0,252}", text):
        raise ValueError("must be letters, digits and inner - _ . only; a type is a key of a ConfigMap")
    return text


WorkerType = Annotated[str, AfterValidator(_worker_type)]
Count = Annotated[int, Field(ge=1, le=MOST_REPLICAS)]


class Bounds(Model):
    min: Count = 1
    max: Count | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.max is not None and self.min > self.max:
            raise FieldError("min", "must not be above max")
        return self


class Autoscale(Bounds):
    """A HorizontalPodAutoscaler sets the replicas, whatever the claims ask for."""

    max: Count
    cpu: Count | None = None
    """Target use, in percent of the request."""
    metrics: list[dict[str, Any]] = []
    """As in a HorizontalPodAutoscaler, such as the length of a queue."""
    behavior: dict[str, Any] | None = None

    def settings(self) -> Manifest:
        target = {"type": "Utilization", "averageUtilization": self.cpu}
        cpu = [{"type": "Resource", "resource": {"name": "cpu", "target": target}}] if self.cpu else []
        return {"min": self.min, "max": self.max, "metrics": cpu + self.metrics, "behavior": self.behavior}


class Replicas(Bounds):
    combine: Literal["max", "sum"] = "max"
    """How the replicas that claims ask for add up."""

    def asked(self, demands: list[int]) -> int:
        return sum(demands) if self.combine == "sum" else max(demands, default=0)

    def of(self, demands: list[int]) -> int:
        return min(max(self.asked(demands), self.min), self.max or MOST_REPLICAS)


class Override(ContainerOptions):
    """Replaces the worker's fields for one type. `env` and `podTemplate` are merged instead."""

    autoscale: Autoscale | None = None


class Worker(Container):
    """`{type}` in any text stands for the claimed type."""

    autoscale: Autoscale | None = None

    def overridden(self, override: Override) -> "Worker":
        fields = {name: getattr(override, name) for name in override.model_fields_set}
        fields["env"] = self.env | override.env
        if self.pod_template and override.pod_template:
            both = (each.model_dump(exclude_none=True) for each in (self.pod_template, override.pod_template))
            fields["pod_template"] = self.pod_template.model_validate(merge_by_name(next(both), next(both)))
        return self.model_copy(update=fields)


class LiveClaims(Model):
    api_version: Word
    kind: Word
    selector: LabelSelector | None = None
    """Left out: every object that has the label `groupBy`."""
    group_by: LabelKey
    """The label whose value is the claimed type."""


class WorkerPool(Model):
    """How to run a shared worker of any claimed type."""

    worker: Worker
    types: dict[WorkerType, Override] = {}
    """Overrides; a type needs no declaration."""
    replicas: Replicas = Field(default_factory=lambda: Replicas.model_validate({}))
    release_after: Duration = Field(0.0, json_schema_extra={"default": "0s"})
    """How long a worker outlives its last claim."""
    live_claims: list[LiveClaims] = []
    """Claims that programs make in the cluster."""
    allowed_namespaces: Annotated[list[DnsLabel], Field(min_length=1)] | None = None
    """Where claims may come from. Left out: anywhere."""
    allowed_types: list[Word] | None = None
    """Names, or patterns with *. Left out: any."""
    max_types: Count | None = None
    """Most workers at once."""

    def worker_of(self, worker_type: str) -> Worker:
        return self.worker.overridden(self.types[worker_type]) if worker_type in self.types else self.worker

    def allows(self, worker_type: str) -> bool:
        return self.allowed_types is None or any(fnmatchcase(worker_type, p) for p in self.allowed_types)


class Claim(Shorthand):
    """A map, or just the type."""

    type: WorkerType
    replicas: Count = 1

    @classmethod
    def expand_shorthand(cls, written: Any) -> Any:
        return written if isinstance(written, dict) else {"type": written}


class ClaimSet(Model):
    """The workers that one consumer needs."""

    pool: Word
    """`namespace/name`, or the name of a WorkerPool in the same namespace."""
    claims: list[Claim] = []
