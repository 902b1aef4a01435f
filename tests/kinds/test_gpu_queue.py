"""The queue as a pure function, under any sequence of events."""

from collections import Counter
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from reconciler.kinds.gpu.placement import Demand, conformed, total
from reconciler.kinds.gpu.queue import Rules, Supply, decide

NODES = ("a", "b", "c")
ROOMY = dict.fromkeys(NODES, 16)


def demand(key, size, since=0, **fields):
    return Demand(key, size, fields.pop("minimum", size), since=since, **fields)


def granted(demands, supply, rules=None, now=100):
    return {
        key: total(verdict.grant) for key, verdict in decide(demands, supply, rules or Rules(), now).items()
    }


def test_a_waiting_request_reserves_only_what_it_needs():
    line = [
        demand("held", 4, held={"a": 4}),
        demand("big", 4, 1, target="a"),
        demand("late", 2, 2),
        demand("later", 1, 3),
    ]
    assert granted(line, Supply(10, {"a": 4, "b": 4})) == {"held": 4, "big": 0, "late": 2, "later": 0}


def test_a_gap_too_small_for_a_pod_is_reserved_too():
    line = [
        demand("held", 2, held={"c": 2}),
        demand("pods", 6, 1, placement="Any", unit=2),
        demand("late", 1, 2),
    ]
    assert granted(line, Supply(9, dict.fromkeys(NODES, 3))) == {"held": 2, "pods": 0, "late": 0}


def test_backfill_ends_after_its_time():
    line = [demand("held", 5, held={"a": 5}), demand("big", 10, 50), demand("small", 2, 60)]
    assert granted(line, Supply(10, ROOMY), Rules(backfill_for=51))["small"] == 2
    assert granted(line, Supply(10, ROOMY), Rules(backfill_for=49))["small"] == 0


def test_an_oversized_request_is_skipped_or_reserved_for():
    line = [demand("huge", 11), demand("small", 2, 1)]
    assert granted(line, Supply(10, ROOMY)) == {"huge": 0, "small": 2}
    assert granted(line, Supply(10, ROOMY), Rules(hold_oversized=True)) == {"huge": 0, "small": 0}


def test_a_half_met_request_grows_before_a_higher_priority():
    line = [
        demand("half", 10, minimum=1, held={"a": 5}, started=True),
        demand("urgent", 10, minimum=1, priority=9),
    ]
    assert granted(line, Supply(10, ROOMY)) == {"half": 10, "urgent": 0}


def test_an_incremental_request_waits_for_its_minimum():
    assert (
        granted([demand("held", 7, held={"a": 7}), demand("x", 10, minimum=4)], Supply(10, ROOMY))["x"] == 0
    )


def test_different_nodes_get_one_pods_worth_each():
    verdict = decide([demand("x", 6, placement="DifferentNodes", unit=2)], Supply(10, ROOMY), Rules(), 0)["x"]
    assert verdict.grant == {"a": 2, "b": 2, "c": 2}


class Pool(RuleBasedStateMachine):
    @initialize(
        capacity=st.integers(1, 12),
        limits=st.tuples(*[st.integers(1, 8)] * 3),
        backfill=st.sampled_from([0, 3]),
    )
    def start(self, capacity, limits, backfill):
        self.capacity, self.limits = capacity, dict(zip(NODES, limits, strict=True))
        self.rules, self.now = Rules(backfill), 0
        self.demands, self.lingering = {}, Counter()

    @rule(
        size=st.integers(1, 10),
        incremental=st.booleans(),
        priority=st.integers(0, 1),
        placement=st.sampled_from(["SameNode", "DifferentNodes", "Any"]),
        unit=st.sampled_from([1, 1, 2]),
        node=st.sampled_from([None, None, "a"]),
    )
    def arrive(self, size, incremental, priority, placement, unit, node):
        key, size = f"r{self.now}", max(size, unit)
        target = None if placement == "DifferentNodes" else node
        self.demands[key] = Demand(
            key, size, unit if incremental else size, priority, self.now, placement, target, unit
        )
        self.step()

    @precondition(lambda self: self.demands)
    @rule(data=st.data(), size=st.integers(2, 10))
    def resize(self, data, size):
        old = self.demands[data.draw(st.sampled_from(sorted(self.demands)))]
        since = self.now if total(old.held) >= old.size else old.since
        new = replace(old, size=size, minimum=size if old.minimum == old.size else old.minimum, since=since)
        self.demands[old.key] = replace(new, held=conformed(new))
        self.lingering += Counter(old.held) - Counter(conformed(new))
        self.step()

    @precondition(lambda self: self.demands)
    @rule(data=st.data())
    def depart(self, data):
        self.lingering.update(self.demands.pop(data.draw(st.sampled_from(sorted(self.demands)))).held)
        self.step()

    @rule()
    def detach(self):
        self.lingering.clear()
        self.step()

    @rule(capacity=st.integers(0, 12))
    def change_capacity(self, capacity):
        self.capacity = capacity
        self.step()

    def step(self):
        self.now += 1
        self.demands = self.served(self.demands, self.lingering, self.now)

    def served(self, demands, lingering, now):
        supply = Supply(self.capacity, self.limits, lingering)
        verdicts = decide(demands.values(), supply, self.rules, now)
        assert verdicts == decide(reversed(demands.values()), supply, self.rules, now), (
            "order of files matters"
        )
        in_use = sum((Counter(each.grant) for each in verdicts.values()), Counter(lingering))
        for key, verdict in verdicts.items():
            old, extra = demands[key], Counter(verdict.grant) - Counter(demands[key].held)
            assert Counter(verdict.grant) >= Counter(old.held), "a grant was revoked or moved"
            if extra:
                assert in_use.total() <= self.capacity, "granted past capacity"
                assert all(in_use[node] <= self.limits[node] for node in extra)
                assert old.minimum <= total(verdict.grant) <= old.size
                assert conformed(replace(old, held=verdict.grant)) == verdict.grant, "misplaced"
        return {key: replace(demands[key], held=v.grant, started=v.started) for key, v in verdicts.items()}

    def fits_alone(self, demand):
        alone = replace(demand, minimum=demand.size)
        return (
            total(decide([alone], Supply(self.capacity, self.limits), Rules(), 0)[demand.key].grant)
            >= demand.size
        )

    @invariant()
    def all_are_served_although_small_requests_keep_coming(self):
        """In each round a holder leaves and a latecomer arrives. A half-met request that fits stays."""
        owed = {
            key
            for key, demand in self.demands.items()
            if total(demand.held) < demand.size and self.fits_alone(demand)
        }
        demands = dict(self.demands)
        for now in range(self.now + 1, self.now + 20 + 15 * len(demands)):
            if not owed:
                return
            demands[f"late{now}"] = Demand(f"late{now}", 1, 1, -1, now, "Any")
            demands = self.served(demands, {}, now)
            owed = {key for key in owed if total(demands[key].held) < demands[key].size}
            holders = [a for a in demands.values() if a.held and not (a.key in owed and a.started)]
            if holders:
                leaving = min(holders, key=lambda a: a.since).key
                del demands[leaving]
                owed.discard(leaving)
        assert not [demands[key] for key in owed]


TestPool = Pool.TestCase
TestPool.settings = settings(max_examples=150, stateful_step_count=20)
