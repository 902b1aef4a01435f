from typing import Literal, Self

from pydantic import Field, model_validator

from reconciler.core.selectors import EVERYTHING
from reconciler.spec.container import Container
from reconciler.spec.model import DnsName, Duration, FieldError, LabelKey, LabelSelector, Model

Placement = Literal["SameNode", "DifferentNodes", "Any"]
_MOST_DEVICES = 100_000


class GPUPool(Model):
    """Devices of one model, and the queue for them. Cluster-wide."""

    model: str = Field(min_length=1)
    """What compositions ask for; on a composable pool, the fabric manager's name for it."""
    backend: Literal["composable", "dra"] = "composable"
    """composable: ComposabilityRequests. dra: ResourceClaimTemplates."""
    capacity: int | None = Field(None, ge=0, le=_MOST_DEVICES)
    """Left out: read from ResourceSlices by `productName`."""
    product_name: str | None = Field(None, min_length=1)
    """The devices' attribute of that name in ResourceSlices."""
    node_selector: LabelSelector = Field(default_factory=lambda: EVERYTHING)
    max_per_node: int | None = Field(None, ge=1)
    backfill_for: Duration = Field(0.0, json_schema_extra={"default": "0s"})
    """How long later requests may pass a waiting one."""
    oversized: Literal["Skip", "Hold"] = "Skip"
    """A request larger than the whole pool is skipped; Hold reserves for it."""
    device_class_name: DnsName = "gpu.nvidia.com"
    """dra only."""
    resource_name: LabelKey = "nvidia.com/gpu"
    """composable only: the extended resource that a workload's pods ask for."""

    @model_validator(mode="after")
    def _has_a_capacity(self) -> Self:
        if self.capacity is None and self.product_name is None:
            raise FieldError("capacity", "is required; or set productName, to read it from ResourceSlices")
        return self


class Workload(Container):
    """Runs with as many pods as the grant covers."""

    gpus_per_pod: int = Field(1, ge=1, le=32)


class GPUComposition(Model):
    """A request for devices, which waits its turn in a pool's queue."""

    model: str = Field(min_length=1)
    pool: DnsName | None = None
    """Needed where several pools offer the model."""
    size: int = Field(ge=0, le=_MOST_DEVICES)
    policy: Literal["AllOrNothing", "Incremental"] = "AllOrNothing"
    min_size: int | None = Field(None, ge=1)
    """Incremental only: the least that is worth attaching."""
    priority: int = 0
    """Higher goes first."""
    placement: Placement = "SameNode"
    """DifferentNodes gives each node one device, or one pod's worth."""
    target_node: DnsName | None = None
    workload: Workload | None = None
    """Needed on a dra pool."""

    @property
    def unit(self) -> int:
        return self.workload.gpus_per_pod if self.workload else 1

    @property
    def minimum(self) -> int:
        return (
            self.size if self.policy == "AllOrNothing" else min(self.size, max(self.min_size or 1, self.unit))
        )

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min_size is not None and self.policy != "Incremental":
            raise FieldError("minSize", "has no meaning under AllOrNothing; set policy: Incremental")
        if self.size and (self.min_size or 0) > self.size:
            raise FieldError("minSize", "must not be above size")
        if 0 < self.size < self.unit:
            raise FieldError("workload.gpusPerPod", "must not be above size")
        if self.placement == "DifferentNodes" and self.target_node:
            raise FieldError("targetNode", "cannot go with DifferentNodes")
        return self
