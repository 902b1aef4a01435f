"""The one rule for pauses between attempts."""

from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    longest: float

    def after(self, failures: int) -> float:
        """Doubles with each failure."""
        return min(self.first * 2.0 ** min(failures - 1, 30), self.longest)


POLL = Backoff(0.05, 1.0)
"""For what is under way, such as a rollout."""
REQUEST = Backoff(0.2, 3.0)
RETRY = Backoff(1.0, 300.0)
"""For work that failed as a whole."""
