from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainSerializer, PlainValidator, WithJsonSchema, model_validator

from reconciler.kinds.globalservice.constraints import Constraint, parse_constraint
from reconciler.spec.container import Container
from reconciler.spec.model import CountOrPercent, Duration, FieldError, Model

LABEL = "reconciler.dev/global-service"

WrittenConstraint = Annotated[
    Constraint,
    PlainValidator(parse_constraint),
    PlainSerializer(str),
    WithJsonSchema({"type": "string", "examples": ["role==frontend", "node.platform.os==linux"]}),
]


class RollingUpdate(Model):
    max_unavailable: CountOrPercent | None = None
    """Nodes whose copy may be down at once; 1 unless maxSurge is set."""
    max_surge: CountOrPercent | None = None
    """Nodes that may run the old and the new copy side by side."""

    @model_validator(mode="after")
    def _has_one_pace(self) -> Self:
        unavailable, surge = (value not in (0, "0%") for value in self.settings().values())
        if unavailable == surge:
            raise ValueError("exactly one of maxUnavailable and maxSurge must be above zero")
        return self

    def settings(self) -> dict[str, Any]:
        surge = self.max_surge or 0
        default = 1 if surge in (0, "0%") else 0
        return {
            "maxUnavailable": default if self.max_unavailable is None else self.max_unavailable,
            "maxSurge": surge,
        }


class GlobalService(Container):
    """One copy on every matching node, present and future."""

    mode: Literal["service", "job"] = "service"
    """service: a DaemonSet. job: one Job per node."""
    constraints: list[WrittenConstraint] = []
    """All must hold for a node."""
    rolling_update: RollingUpdate | None = None
    """Service mode only."""
    min_ready: Duration | None = None
    """Service mode only: how long a new copy must be ready before the update goes on."""
    retries: int | None = Field(None, ge=0)
    """Job mode only: further attempts on a node after a failure."""

    @model_validator(mode="after")
    def _suits_its_mode(self) -> Self:
        written = self.model_dump(include={"rolling_update", "min_ready", "retries"}, exclude_none=True)
        for field in written:
            if (field == "retries") != (self.mode == "job"):
                raise FieldError(field, f"has no meaning in {self.mode} mode")
        return self
