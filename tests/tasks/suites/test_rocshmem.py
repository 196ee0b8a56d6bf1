import subprocess
from collections import Counter

import pytest

import scalesweep as ss
from scalesweep.tasks.suites.rocshmem_tests import ALGORITHMS
from support import doubles
from support.suites import documented_campaigns, example, measure, mpi_site
from support.tools import require


def study(folder, version="1.6", fault=None, ranks=(2,), **sweep):
    program = doubles.install("rocshmem", folder / "bin" / "driver", version=version, fault=fault)
    sweep = {"program": str(program), "workgroup_size": 64, "context": 8, "max_size": 100} | sweep
    return ss.Campaign(name="r", suite="rocshmem", repeats=1, scaling={"ranks": list(ranks)}, sweep=sweep)


def measure_first(campaign, folder):
    plan = ss.plan(campaign, mpi_site(folder))
    return measure(plan, plan.runs[0], folder)


@pytest.mark.parametrize(
    ("build_name", "cases"), [("rc_single", 2520), ("ipc_single", 2520), ("dc_multi", 2700), ("ro_net", 1440)]
)
def test_the_build_name_decides_the_size_of_the_example(build_name, cases):
    plan = ss.plan(example("rocshmem", build_name=build_name))
    assert len(plan.runs) + len(plan.skipped) == cases


def test_the_example_skips_what_the_driver_cannot_run():
    plan = ss.plan(example("rocshmem"))
    reasons = Counter(case.reason for case in plan.skipped)
    assert reasons["the driver runs this test on exactly 2 ranks"] == 1560
    assert reasons["generation 1.6 of the driver has no amo_cswap test"] == 60
    assert all(run.params["ranks"] >= len(run.work.hosts) for run in plan.runs)
    assert "2,520 cases" in plan.describe()
    wanted = {"ranks": 4, "hosts": "host2,host4", "workgroup_size": 1024, "context": 8}
    [run] = [run for run in plan.runs if wanted.items() <= run.params.items()]
    assert " ".join(plan.argv(run)[1:]) == (
        "-n 4 --host host2:2,host4:2 rocshmem_example_driver -t 1 -w 1 -z 1024 -x 8 -s 1048576 -a 5"
    )


def test_it_runs_under_open_mpi_and_gives_latency_by_size(tmp_path):
    site = ss.Site(oversubscribe=True, launcher=require("mpirun.openmpi"))
    algorithms = ["put", "amo_add", "init", "reduction"]
    campaign = study(tmp_path, ranks=[2, 3], algorithm=algorithms, hosts=["localhost"])
    ds = ss.run(campaign, site=site, out=tmp_path / "out").sel(repeat=1, hosts="localhost")
    assert ds.status.values.tolist() == [["ok"] * 4, ["skipped"] * 3 + ["ok"]]
    assert ds["size"].values.tolist() == [1, 2, 4, 8, 16, 32, 64]
    assert ds.latency.sel(ranks=3, algorithm="reduction", size=64, sample=1) == 2.06
    assert ds.latency.sel(ranks=2).count(["size", "sample"]).values.tolist() == [7, 3, 0, 7]


@pytest.mark.parametrize("generation", ["1.3", "1.6", "6.4", "2026"])
def test_each_name_starts_its_own_test_in_each_generation(tmp_path, generation):
    launcher = tmp_path / "rank-0-alone"  # the rank that prints; a third of the processes
    launcher.write_text('#!/bin/sh\nexport PMI_RANK=0 PMI_SIZE=$2\nshift 2\nexec "$@"\n')
    launcher.chmod(0o755)
    campaign = study(tmp_path, generation, generation=generation, algorithm=list(ALGORITHMS))
    plan = ss.plan(campaign, ss.Site(launcher=str(launcher)))
    assert len(plan.runs) == {"1.3": 17, "1.6": 27, "6.4": 31, "2026": 31}[generation]
    for run in plan.runs:
        assert measure(plan, run, tmp_path).values["algorithm"] == run.params["algorithm"]


@pytest.mark.parametrize(
    ("generation", "given", "name", "id"),
    [
        (1.6, 14, "ping_pong", "14"),
        (6.4, 14, "random", "14"),
        (2026, "PingPong", "ping_pong", "12"),
        ("6.4", "Reduction", "reduction", "34"),
        ("2026", 69, "id_69", "69"),
    ],
)
def test_algorithms_go_by_name_or_id(tmp_path, generation, given, name, id):
    plan = ss.plan(study(tmp_path, generation=generation, algorithm=given))
    assert (plan.runs[0].params["algorithm"], plan.argv(plan.runs[0])[-1]) == (name, id)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"version": "6.4", "algorithm": "amo_fadd"}, "ran another test: set `generation`.*amo_finc"),
        ({"fault": "cut off", "algorithm": "get"}, "stops before the last message size"),
        ({"fault": "bad data", "algorithm": "get"}, "validation"),
    ],
)
def test_a_run_that_exits_0_can_still_be_invalid(tmp_path, keys, reason):
    with pytest.raises(ss.ParseError, match=reason) as raised:
        measure_first(study(tmp_path, **keys), tmp_path)
    assert raised.value.status == "invalid"


def test_each_host_gets_enough_slots(tmp_path):
    campaign = study(tmp_path, ranks=[4], algorithm="broadcast", hosts=["localhost,127.0.0.1"])
    assert len(measure_first(campaign, tmp_path).rows) == 7


def test_the_double_holds_to_the_two_rank_rule(tmp_path):
    with pytest.raises(subprocess.CalledProcessError, match="255"):
        measure_first(study(tmp_path, ranks=[4], algorithm=25), tmp_path)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"algorithm": ["put", "pingpog"]}, r"Did you mean 'ping_pong'\?"),
        ({"generation": "7"}, "sweep.generation: unknown value '7'"),
        ({"generation": ["1.6", "6.4"]}, "takes one value"),
        ({"workgroup_size": 2048}, "too large"),
        ({"contexts": 0}, r"Did you mean 'context'\?"),
    ],
)
def test_bad_options_are_refused(tmp_path, sweep, message):
    with pytest.raises(ss.InputError, match=message):
        ss.plan(study(tmp_path, **sweep))


def test_the_campaign_on_its_page(tmp_path):
    plan = ss.plan(documented_campaigns("suites/rocshmem.md", tmp_path)["puts"])
    assert {(run.params["ranks"], plan.argv(run)[-1]) for run in plan.runs} == {
        (2, "2"),
        (2, "3"),
        (2, "34"),
        (4, "34"),
    }
