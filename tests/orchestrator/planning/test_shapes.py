import pytest

from scalesweep.model.work import LAUNCHER, Shape
from support.planning import GPU_SITE, plan_of, refusal


@pytest.mark.parametrize(
    ("scaling", "shape", "has_launcher"),
    [
        (None, Shape(), False),
        ({"threads": [8]}, Shape(threads=8), False),
        ({"gpus": [4], "ranks": 1}, Shape(gpus=4), False),
        ({"ranks": [1]}, Shape(), True),
        ({"ranks": 4}, Shape(ranks=4), True),
        ({"gpus": [6]}, Shape(nodes=2, ranks=6, gpus=6), True),
        ({"gpus": [8], "ranks": "{{ gpus * 4 }}"}, Shape(nodes=2, ranks=32, gpus=8), True),
        ({"gpus": [8], "nodes": "{{ ranks / 2 }}"}, Shape(nodes=4, ranks=8, gpus=8), True),
        ({"nodes": [2], "threads": 12}, Shape(nodes=2, ranks=8, threads=12), True),
        ({"ranks": [96]}, Shape(nodes=2, ranks=96), True),
        ({"ranks": [3], "threads": 32}, Shape(nodes=3, ranks=3, threads=32), True),
    ],
)
def test_shapes(scaling, shape, has_launcher):
    (run,) = plan_of(scaling=scaling, site=GPU_SITE).runs
    assert (run.work.shape, LAUNCHER in run.work.command) == (shape, has_launcher)


@pytest.mark.parametrize(
    ("scaling", "reason"),
    [
        ({"gpus": [5]}, "5 GPUs cannot be spread evenly over 2 nodes"),
        ({"gpus": [8], "nodes": 1}, "it needs 8 GPUs on a node, and the site's nodes have 4"),
        ({"threads": [64]}, "it needs 64 cores on a node, and the site's nodes have 48"),
        ({"gpus": [8], "ranks": 1}, "one process cannot use 8 GPUs on nodes that have 4"),
    ],
)
def test_misfits_are_skipped(scaling, reason):
    plan = plan_of(scaling=scaling, site=GPU_SITE)
    assert (plan.runs, [case.reason for case in plan.skipped]) == ((), [reason])


def test_a_site_of_unknown_node_size():
    assert plan_of(scaling={"gpus": [64]}, site={"scheduler": "slurm"}).runs[0].work.shape.nodes == 1
    assert "Set `cores_per_node`" in refusal(scaling={"nodes": [2]}, site={"scheduler": "slurm"})


def test_a_shape_must_be_whole():
    assert "scaling.ranks: 1.5 is not a whole number" in refusal(scaling={"gpus": [3], "ranks": "gpus / 2"})


def test_tiers_change_the_nodes_and_what_templates_see():
    tiers = [
        {"when": "nodes > 2", "partition": "fat", "gpus_per_node": 8},
        {"when": "time_limit <= 600", "qos": "short"},
    ]
    plan = plan_of(
        "prog {{ site.partition }}",
        scaling={"gpus": [8, 16]},
        run={"time_limit": "{{ 160 // gpus }}m"},
        site=GPU_SITE | {"partition": "thin", "tiers": tiers},
    )
    found = [(run.work.tiers, run.work.shape.nodes, run.work.command[-1]) for run in plan.runs]
    assert found == [((), 2, "thin"), ((0, 1), 2, "fat")]
    assert "tiers[0].when: unknown name `node`" in refusal(site={"tiers": [{"when": "node > 1"}]})


def test_a_packed_run_must_fit_its_allocation():
    site = GPU_SITE | {"placement": "packed", "allocation_nodes": 2}
    assert 'when = "nodes > 2" and placement = "batch"' in refusal(scaling={"gpus": [16]}, site=site)
    tiers = [{"when": "nodes > 2", "placement": "batch"}]
    assert plan_of(scaling={"gpus": [16]}, site=site | {"tiers": tiers}).runs[0].work.tiers == (0,)
