import os
import subprocess
import sys

import pytest

import scalesweep as ss
from scalesweep.model.plan import Adaptivity
from scalesweep.planning.reading import obvious_direction
from support.planning import GPU_SITE, plan_of, refusal


def ids(*args, **settings):
    return {run.id for run in plan_of(*args, **settings).runs}


def test_ids_ignore_place_time_limit_metrics_and_setup(tmp_path):
    def moved(folder, **settings):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.json").write_text('{"n": 0}')
        changes = {"n": "{{ ranks }}", "include": str(tmp_path / folder / "b.json")}
        return ids(
            "./prog {{ campaign_dir }} {{ build.app }}",
            directory=tmp_path / folder,
            scaling={"ranks": [1, 2]},
            build={"app": {"command": "make -C {{ campaign_dir }}"}},
            inputs={"a.json": {"template": "a.json", "set": changes}},
            **settings,
        )

    others = {"run": {"time_limit": "1m"}, "metrics": {"t": {"regex": "."}}, "setup": ["true"], "name": "b"}
    assert moved("a") == moved("b", **others)


def test_ids_follow_what_was_asked():
    variants = [
        ids(),
        ids("prog -x"),
        ids(sweep={"a": 1}),
        ids(run={"env": {"A": 1}}),
        ids(run={"before": "warm"}),
        ids(run={"after": "warm"}),
        ids(inputs={"a": {"text": "1"}}),
        ids(inputs={"a": {"text": "2"}}),
        ids(scaling={"threads": 2}),
    ]
    assert len(set().union(*variants)) == len(variants)
    assert ids(scaling={"ranks": [2]}) < ids(scaling={"ranks": [1, 2]}, repeats=3)


def test_ids_stay_the_same_between_releases():
    assert ids("prog {{ a }}", sweep={"a": [1]}, scaling={"ranks": [2]}) == {"8bb0d2822dc02432"}


def test_repeats_share_their_work_unless_it_differs():
    first, second = plan_of(repeats=2).runs
    assert first.work is second.work and first.case == second.case
    runs = plan_of(repeats=2, inputs={"seed": {"text": "{{ repeat }}"}}, sweep={"a": [1, 2]}).runs
    assert [run.work.inputs[0].text for run in runs] == ["1", "1", "2", "2"]


def test_json_and_cost(tmp_path):
    plan = plan_of("./prog {{ run_dir }}", scaling={"gpus": [2, 5, 8]}, site=GPU_SITE, directory=tmp_path)
    runs, skipped = plan.to_json(tmp_path / "out").values()
    assert list(runs[1]) == ["id", "params", "repeat", "nodes", "ranks", "gpus", "argv"]
    assert runs[1]["params"] == {"gpus": 8, "ranks": 8, "nodes": 2, "threads": 1}
    assert runs[1]["argv"][0] == "srun"
    assert runs[1]["argv"][-2:] == [f"{tmp_path}/prog", f"{tmp_path}/out/runs/{runs[1]['id']}"]
    assert [case["params"]["gpus"] for case in skipped] == [5]
    assert (plan.worst_case_hours, plan.billed_hours, plan.unit) == (5, 6, "GPU-hours")
    assert "gpus=5: 5 GPUs cannot be spread evenly" in plan.describe()
    assert plan.describe().endswith(
        "Total: 2 runs (2 cases × 1 repeat), 1 case skipped, at most 5 GPU-hours.\n"
        "Jobs hold whole nodes, so up to 6 GPU-hours may be billed."
    )


def test_descriptions_are_abridged_and_keep_text_as_text():
    plan = plan_of("prog {{ a }}", sweep={"a": ["<script>\x1b[2J"], "n": list(range(500))})
    assert "... 440 more" in plan.describe() and "\x1b" not in plan.describe()
    assert "&lt;script&gt;" in plan._repr_html_() and "<script>" not in plan._repr_html_()
    assert repr(plan) == "<Plan 'test' on 'local': 500 runs (500 cases × 1 repeat), at most 250 core-hours>"


def test_an_empty_plan():
    with pytest.raises(ss.InputError, match="no case is left"):
        plan_of(where="false").require_runs()
    with pytest.raises(ss.InputError, match=r"every case is skipped \(not today\)"):
        plan_of(skip=[{"when": "true", "reason": "not today"}]).require_runs()


def test_an_adaptive_plan_holds_the_worst_case():
    scaling = {"gpus": [2], "domain": [8, 8, 8], "decompositions": "search"}
    plan = plan_of(scaling=scaling, repeats={"min": 2, "max": 5}, stop_below_efficiency=0.5)
    assert (len(plan.runs), plan.adaptivity) == (15, Adaptivity(2, 0.02, True, 0.5))
    assert plan_of().adaptivity is None


def test_reading(tmp_path):
    (tmp_path / "mine.py").write_text("def parse(lines): return []")
    metrics = {"t": {"regex": r"^{{ a }} (\d{2})", "file": "{{ run_dir }}/{{ a }}.log", "unit": "ms"}}
    plan = plan_of(sweep={"a": [1.5]}, metrics=metrics, run={"parser": "mine.py:parse"}, directory=tmp_path)
    reading = plan.runs[0].reading
    (rule,) = reading.metrics
    assert (rule.regex, rule.file, rule.better) == (r"^1\.5 (\d{2})", "1.5.log", "lower")
    assert reading.parser == f"{tmp_path}/mine.py:parse"


@pytest.mark.parametrize(
    ("name", "unit", "better"),
    [("x", "us", "lower"), ("x", "s/step", "lower"), ("walltime", "", "lower"), ("x", "GB/s", "higher"),
     ("x", "ns/day", "higher"), ("gflops", "", "higher"), ("timesteps", "", ""), ("residual", "", ""),
     ("error_rate", "", "")],
)  # fmt: skip
def test_the_better_direction(name, unit, better):
    assert obvious_direction(name, unit) == better


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": {"t": {"regex": "(a"}}}, "metrics.t.regex: '(a' is not a valid regex"),
        ({"metrics": {"t": {"regex": "((a{999}){999}){999}"}}}, "too large a regex"),
        ({"metrics": {"wall_time": {"regex": "."}}}, "the name `wall_time` is reserved"),
        ({"checks": [{"expect": "tme < 1"}], "metrics": {"time": {"regex": "."}}}, "Did you mean 'time'?"),
        ({"run": {"parser": "lamps"}}, "run.parser: unknown parser 'lamps'. Did you mean 'lammps'?"),
        ({"run": {"discard": ["../*"]}}, "run.discard: '../*' is not inside the run's folder"),
        ({"suite": "lmb"}, "suite: unknown suite 'lmb'"),
        ({"command": None}, "run.command: is missing"),
        ({"stop_below_efficiency": 0.5}, "nothing is scaled"),
    ],
)
def test_errors(settings, message):
    assert message in refusal(**settings)


def test_a_source_that_only_the_cluster_has(tmp_path):
    mesh = tmp_path / "scratch/mesh.h5"
    plan = plan_of(inputs={"mesh.h5": {"link": str(mesh)}})
    assert plan.missing_inputs() == [str(mesh)]
    with pytest.raises(ss.InputError, match=r'inputs."mesh.h5".link: .* does not exist'):
        plan.require_inputs()


def test_planning_imports_nothing_heavy(tmp_path):
    (tmp_path / "c.toml").write_text('name = "a"\nscaling.ranks = [2]\nrun.command = "x"\nrun.parser = "osu"')
    script = "import sys, scalesweep as ss; ss.plan('c.toml').describe(); print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert not {"dask", "xarray", "numpy", "sympy"} & set(os.fsdecode(result.stdout).split())
