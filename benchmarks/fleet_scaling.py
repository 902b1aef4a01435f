"""A fixed buffer against the rate policy, on one seeded, bursty day.

A server plays one match and ends, and the fleet replaces it. A refused allocation is not tried again.
"""

import math
import random
from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cache
from statistics import mean

from matplotlib.figure import Figure

from benchmarks.figures import print_table, save
from reconciler.kinds.gamefleet.ledger import Count
from reconciler.kinds.gamefleet.scaling import Policy, replicas_for

SEED = 1
DAY = 24 * 3600
STARTUP = 60
INTERVAL = 30
MATCH = (300, 900)
QUIETEST, BUSIEST = 0.02, 0.5
BURSTS, BURST_LASTS, BURST_RATE = 8, (300, 1200), (0.3, 1.0)
ONSET = 120
BUFFER = 5
LEAD_TIMES = (60, 150, 300)
MOST = 10_000


@cache
def day():
    """For each second, the lengths of the matches that are asked for; and when each burst begins."""
    dice = random.Random(SEED)
    bursts = [
        (dice.randrange(DAY), dice.randint(*BURST_LASTS), dice.uniform(*BURST_RATE)) for _ in range(BURSTS)
    ]
    asked = []
    for second in range(DAY):
        tide = (1 + math.cos(2 * math.pi * (second / DAY - 20 / 24))) / 2
        rate = QUIETEST + (BUSIEST - QUIETEST) * tide**2
        rate += sum(extra for start, lasts, extra in bursts if 0 <= second - start < lasts)
        matches, within = [], 0.0
        while (within := within + dice.expovariate(rate)) < 1:
            matches.append(dice.randint(*MATCH))
        asked.append(matches)
    return asked, [start for start, *_ in bursts]


@dataclass
class Result:
    refused: list = field(default_factory=list)
    """The second of each refusal."""
    ready: list = field(default_factory=list)
    """For each second."""

    @property
    def idle(self):
        return sum(self.ready) / DAY

    @property
    def at_onset(self):
        return sum(any(0 <= second - start < ONSET for start in day()[1]) for second in self.refused)


@cache
def simulate(buffer, lead_time=0):
    """Without a lead time, `replicas_for` gives what Agones' buffer policy does."""
    count, result = Count(policy=Policy(0, MOST, buffer, lead_time)), Result()
    ready, allocated, replicas, starting, ending = buffer, 0, buffer, deque(), Counter()
    for now, matches in enumerate(day()[0]):
        allocated -= ending.pop(now, 0)
        while starting and starting[0] <= now:
            starting.popleft()
            ready += 1
        for length in matches:
            if ready:
                ready, allocated = ready - 1, allocated + 1
                ending[now + length] += 1
                count.add(now)
            else:
                result.refused.append(now)
        if now % INTERVAL == 0:
            replicas = replicas_for(count.policy, allocated, count.rate(now))
        missing = replicas - allocated - ready - len(starting)
        starting.extend([now + STARTUP] * missing)
        for _ in range(-missing):
            if starting:
                starting.pop()
            elif ready:
                ready -= 1
        result.ready.append(ready)
    return result


def buffer_that_idles_like(result):
    """The smallest with at least as many idle servers, so that the difference favours the buffer."""
    return bisect_left(range(128), result.idle, lo=1, key=lambda buffer: simulate(buffer).idle)


def row(name, result):
    asked = sum(map(len, day()[0]))
    return {
        "Policy": name,
        "Idle servers, mean": f"{result.idle:.1f}",
        "Refused": f"{len(result.refused):,} ({len(result.refused) / asked:.1%})",
        f"Of those, in a burst's first {ONSET} s": result.at_onset,
    }


def plot(lead_time, buffer):
    figure = Figure(figsize=(9, 5), layout="constrained")
    panels = figure.subplot_mosaic([["asked", "cost"], ["refused", "cost"]], width_ratios=(3, 2))
    asked, refused, cost = panels["asked"], panels["refused"], panels["cost"]
    starts = range(0, DAY, 300)
    rates = [60 * mean(map(len, day()[0][start : start + 300])) for start in starts]
    asked.plot([start / 3600 for start in starts], rates, color="black", linewidth=1)
    asked.set(title="The day", ylabel="Allocations asked a minute", xticks=range(0, 25, 6))
    refused.sharex(asked)
    for label, result, colour in (
        (f"Fixed buffer of {buffer}", simulate(buffer), "#888888"),
        (f"Rate, leadTime {lead_time}s", simulate(BUFFER, lead_time), "#1f77b4"),
    ):
        hours = [second / 3600 for second in (0, *result.refused, DAY)]
        so_far = [*range(len(result.refused) + 1), len(result.refused)]
        refused.step(hours, so_far, where="post", color=colour, label=label)
    refused.set(title="At the same idle cost", xlabel="Hour", ylabel="Refused so far")
    refused.legend(frameon=False)
    for label, results, colour in (
        ("Fixed buffer", [simulate(size) for size in (5, 10, 15, 20, 30, 40, 50, 60, 75)], "#888888"),
        ("Rate", [simulate(BUFFER, lead) for lead in (30, 60, 90, 120, 150, 210, 300)], "#1f77b4"),
    ):
        points = [each.idle for each in results], [len(each.refused) for each in results]
        cost.plot(*points, "o-", color=colour, label=label)
    cost.set(title="Over buffers and lead times", xlabel="Idle servers, mean", ylabel="Refused", yscale="log")
    cost.legend(frameon=False)
    return figure


def main():
    rows, matched = [row(f"Fixed buffer of {BUFFER}", simulate(BUFFER))], {}
    for lead_time in LEAD_TIMES:
        result = simulate(BUFFER, lead_time)
        matched[lead_time] = buffer = buffer_that_idles_like(result)
        rows += [
            row(f"Rate, leadTime {lead_time}s", result),
            row(f"Fixed buffer of {buffer}", simulate(buffer)),
        ]
    print(f"{sum(map(len, day()[0])):,} allocations asked for\n")
    print_table(rows)
    save(plot(LEAD_TIMES[1], matched[LEAD_TIMES[1]]), "fleet-scaling")


if __name__ == "__main__":
    main()
