import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalesweep as ss
from scalesweep.planning.decomposition import halo, nearest_domain
from support.planning import column, plan_of, refusal

CUBE = [400, 400, 400]


def splits(**scaling):
    return column(plan_of(scaling=scaling), "decomposition")


def test_best_is_least_halo_and_ties_split_z_first():
    assert splits(gpus=[1, 2, 4, 16, 64], domain=CUBE) == ["1x1x1", "1x1x2", "1x1x4", "1x4x4", "4x4x4"]
    assert splits(gpus=[2], domain=CUBE, decompositions={"best": 2}) == ["1x1x2", "1x2x1"]
    assert splits(ranks=[4], domain=[800, 100, 100]) == ["4x1x1"]


def test_all_of_a_cube():
    assert len(splits(gpus={"from": 1, "to": 512, "factor": 2}, domain=CUBE, decompositions="all")) == 115


def test_without_a_domain_the_squarest_is_best():
    assert splits(ranks=[4, 6, 7], dims=2) == ["2x2", "2x3", "1x7"]
    assert "decomposition" not in plan_of(scaling={"ranks": [4]}).runs[0].params


def test_a_list_as_people_type_it():
    listed = ["2X2x1", "1×2×2", [4, 1, 1], " 1 x 1 x 4", "2x2x2"]
    plan = plan_of(scaling={"gpus": [4], "domain": CUBE, "decompositions": listed})
    assert column(plan, "decomposition") == ["2x2x1", "1x2x2", "4x1x1", "1x1x4"]
    assert plan.notes == ("No case has the ranks for these decompositions: 2x2x2.",)


def test_weak_scaling_grows_the_domain():
    plan = plan_of(scaling={"kind": "weak", "ranks": [6], "domain": [10, 20], "decompositions": ["2x3"]})
    assert column(plan, "blocks", "block_size", "domain") == [([2, 3], [10, 20], [20, 60])]


def test_uneven_blocks_are_rounded_up():
    assert column(plan_of(scaling={"ranks": [3], "domain": [10], "uneven": True}), "block_size") == [[4]]


def test_the_domain_may_be_swept():
    plan = plan_of(scaling={"ranks": [2], "domain": ["{{ n }}", 8]}, sweep={"n": [4, 16]})
    assert column(plan, "decomposition", "block_size") == [("1x2", [4, 4]), ("2x1", [8, 8])]


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"gpus": [3], "decompositions": ["1x1x3"]}, "The nearest domain that works is [400, 400, 399]"),
        (
            {"gpus": [3]},
            "no split of 3 ranks divides the domain 400x400x400. The nearest domain that works is",
        ),
        ({"gpus": [2, 4], "decompositions": ["1x1x2"]}, "lists no decomposition of 4 ranks"),
        ({"gpus": [2], "decompositions": ["1x2"]}, "1x2 does not have 3 dimensions"),
        ({"gpus": [2], "decompositions": ["1x0x2"]}, "is not a decomposition"),
        ({"gpus": [2], "decompositions": "al"}, "Did you mean 'all'?"),
        ({"gpus": [2], "decompositions": "all", "domain": None}, "there is nothing to split"),
        ({"ranks": [73513440], "decompositions": "all", "kind": "weak"}, "the limit is 10,000"),
    ],
)
def test_errors(scaling, message):
    assert message in refusal(scaling={"domain": CUBE} | scaling)


def test_a_count_that_where_drops_need_not_divide():
    plan = plan_of(scaling={"gpus": [2, 3], "domain": CUBE}, where="gpus != 3 and blocks[2] > 1")
    assert column(plan, "gpus") == [2]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.integers(1, 24), min_size=1, max_size=3), st.integers(1, 24))
def test_all_agrees_with_brute_force(domain, ranks):
    divisors = [[n for n in range(1, cells + 1) if cells % n == 0] for cells in domain]
    expected = [list(blocks) for blocks in itertools.product(*divisors) if math.prod(blocks) == ranks]
    try:
        plan = plan_of(scaling={"ranks": [ranks], "domain": domain, "decompositions": "all"})
    except ss.InputError:
        assert not expected
        return
    assert sorted(column(plan, "blocks")) == expected
    halos = [halo(blocks, size) for blocks, size in column(plan, "blocks", "block_size")]
    assert halos == sorted(halos)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 99), st.integers(1, 30))
def test_no_divisible_domain_is_nearer(cells, blocks):
    (nearest,) = nearest_domain((cells,), (blocks,))
    assert nearest % blocks == 0
    assert abs(nearest - cells) == min(abs(other - cells) for other in range(blocks, 200, blocks))
