"""The gate's rules, with no cluster behind it."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

import scalesweep as ss
from scalesweep.gate.admission import Gate, Lane
from scalesweep.gate.budget import Budget
from scalesweep.gate.canary import Canary
from scalesweep.gate.capacity import Capacity
from scalesweep.results.items import Items

NODES = {"scheduler": "slurm", "gpus_per_node": 4, "cores_per_node": 8}
counts = st.lists(st.sampled_from([1, 2, 3, 4, 6, 8]), min_size=1, unique=True)


def open_gate(site, gpus, exclusive, budget=None):
    run = ss.Run(command="solver", time_limit="1h", exclusive=exclusive)
    items = Items(ss.plan(ss.Campaign(name="gate", repeats=3, scaling=ss.Scaling(gpus=gpus), run=run), site))
    gate, refused = Gate(Capacity(site)), []
    lane = Lane(
        Budget(items, budget, lambda: 0.0),
        Canary(False),
        lambda *_: None,
        lambda item, _: refused.append(item),
    )
    gate.lanes.append(lane)
    for item in items.runs.values():
        lane.add(item)
    return gate, lane, refused


def moments(gate, lane, random):
    """Ends runs in a random order, each after a random share of its limit, and yields between any two."""
    gate.admit()
    while lane.active:
        yield list(lane.active.values())
        item, _ = random.choice(list(lane.active.values()))
        gate.release(lane, item, random.random() * 3600)
        gate.admit()
    assert lane.is_empty


@given(counts, st.booleans(), st.randoms(use_true_random=False))
def test_steps_never_share_a_gpu_and_exclusive_ones_never_a_node(gpus, exclusive, random):
    gate, lane, refused = open_gate(ss.Site(**NODES, placement="packed", allocation_nodes=2), gpus, exclusive)
    for active in moments(gate, lane, random):
        for node in (0, 1):
            assert sum(item.work.shape.gpus_per_node for item, seat in active if node in seat.nodes) <= 4
        assert not (
            exclusive and any(set(a.nodes) & set(b.nodes) for (_, a), (_, b) in combinations(active, 2))
        )
    assert not refused


@given(counts, st.booleans(), st.integers(0, 60), st.integers(1, 5), st.randoms(use_true_random=False))
def test_spent_and_live_jobs_never_exceed_the_budget_or_max_jobs(gpus, exclusive, limit, most, random):
    gate, lane, refused = open_gate(ss.Site(**NODES, max_jobs=most), gpus, exclusive, limit)

    def billed(item):
        return 4 * item.work.shape.nodes if exclusive else item.work.shape.gpus

    for active in moments(gate, lane, random):
        assert len(active) <= most
        assert lane.budget.spent_by_runs + sum(billed(item) for item, _ in active) <= limit + 1e-6
    assert all(lane.budget.spent_by_runs + billed(item) > limit for item in refused)
