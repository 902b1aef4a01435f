"""How many servers a fleet needs, given how fast they are being allocated."""

import math
from typing import NamedTuple

from reconciler.kinds.gamefleet.model import Autoscale

SHORTEST_WINDOW = 60.0


class Policy(NamedTuple):
    min: int
    max: int
    buffer: int | str
    lead_time: float

    @classmethod
    def of(cls, autoscale: Autoscale) -> "Policy":
        return cls(autoscale.min, autoscale.max, autoscale.buffer, autoscale.lead_time or 0.0)

    @property
    def window(self) -> float:
        """Over which the rate is taken."""
        return max(self.lead_time, SHORTEST_WINDOW)


def replicas_for(policy: Policy, taken: int, rate: float) -> int:
    """`taken` servers are allocated or reserved, and `rate` is allocations a second."""
    if isinstance(policy.buffer, str):
        buffer = math.ceil(taken * 100 / (100 - int(policy.buffer[:-1]))) - taken
    else:
        buffer = policy.buffer
    ready = max(buffer, math.ceil(round(rate * policy.lead_time, 6)))
    return min(max(taken + ready, policy.min), policy.max)
