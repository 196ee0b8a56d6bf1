import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.planning import column, plan_of, refusal, words


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"from": 1, "to": 4}, [1, 2, 3, 4]),
        ({"from": 9, "to": 0, "step": -4}, [9, 5, 1]),
        ({"from": 0, "to": 0.3, "step": 0.1}, [0.0, 0.1, 0.2, 0.3]),
        ({"from": 1, "to": 20, "factor": 2}, [1, 2, 4, 8, 16]),
        ({"from": 1e-2, "to": 1e-4, "factor": 0.1}, [1e-2, 1e-3, 1e-4]),
        ({"subsets": ["b", "a", "c"]}, ["b", "a", "c", "b,a", "b,c", "a,c", "b,a,c"]),
        ({"subsets": {"from": 1, "to": 3}, "sizes": 2}, ["1,2", "1,3", "2,3"]),
        (["{{ literal }}"], ["{{ literal }}"]),
        ({"value": [1, 2]}, [[1, 2]]),
    ],
)
def test_forms(spec, expected):
    assert repr(column(plan_of(sweep={"x": spec}), "x")) == repr(expected)


def test_samples_are_seeded_and_grow_by_adding():
    def drawn(size, seed):
        return column(plan_of(sweep={"x": {"sample": size, "of": {"from": 1, "to": 99}, "seed": seed}}), "x")

    assert drawn(3, 1) == [58, 66, 69]  # ids depend on it, so it may never change
    assert set(drawn(3, 1)) < set(drawn(5, 1))
    assert drawn(3, 1) != drawn(3, 2)


def test_tables_move_together_and_lists_stay_lists():
    methods = [{"solver": "cg", "tol": 1e-6}, {"solver": "mg", "tol": 1e-8}]
    plan = plan_of("prog {{ solver }} {{ method.tol }} {{ box }}", sweep={"method": methods, "box": [[1, 2]]})
    assert words(plan) == [["prog", "cg", "1e-06", "1", "2"], ["prog", "mg", "1e-08", "1", "2"]]
    assert column(plan, "method", "tol", "box")[0] == ("solver=cg,tol=1e-06", 1e-6, "1,2")


def test_a_member_named_like_its_axis_is_the_label():
    plan = plan_of(sweep={"mode": [{"mode": "fast", "level": 3}, {"mode": "safe", "level": 0}]})
    assert plan.axes[0].labels == ("fast", "safe")


def test_values_may_come_in_any_order_and_depend_on_the_shape():
    sweep = {"c": "{{ b * ranks }}", "b": {"each": "{{ range(a, gpus + 1) }}"}, "per": [1, 2], "a": 1}
    plan = plan_of(scaling={"gpus": [1, 2], "ranks": "{{ gpus * per }}"}, sweep=sweep)
    assert [axis.name for axis in plan.axes] == ["gpus", "b", "per"]
    assert column(plan, "gpus", "b", "per", "c") == [
        (1, 1, 1, 1), (1, 1, 2, 2), (2, 1, 1, 2), (2, 1, 2, 4), (2, 2, 1, 4), (2, 2, 2, 8),
    ]  # fmt: skip


def test_where_drops_and_skip_explains():
    skip = [{"when": "n > 2", "reason": "{{ n }} is too many"}, {"when": "n > 1", "reason": "second"}]
    plan = plan_of(sweep={"n": [0, 1, 2, 3]}, where="n != 0", skip=skip)
    assert column(plan, "n") == [1]
    assert [(case.params["n"], case.reason) for case in plan.skipped] == [(2, "second"), (3, "3 is too many")]
    assert plan.axes[0].labels == (1, 2, 3)


def test_a_value_need_not_exist_for_a_case_that_does_not_run():
    sweep = {"n": [0, 2], "inverse": "{{ 1 / n }}", "m": [1]}
    assert column(plan_of(sweep=sweep, where="n * m"), "inverse") == [0.5]
    assert len(plan_of(sweep=sweep, skip=[{"when": "n * m == 0", "reason": "zero"}]).skipped) == 1
    assert "fails with n = 0" in refusal(sweep=sweep, where="m")


def test_values_of_a_run_are_not_parameters():
    plan = plan_of("prog {{ seed }}", repeats=2, sweep={"seed": "{{ 10 * repeat + n }}", "n": [1, 2]})
    assert words(plan) == [["prog", seed] for seed in ("11", "12", "21", "22")]
    assert "seed" not in plan.runs[0].params


def test_hosts():
    plan = plan_of(scaling={"ranks": [2]}, sweep={"hosts": {"subsets": ["a", "b"]}})
    assert [run.work.hosts for run in plan.runs] == [("a",), ("b",), ("a", "b")]
    assert plan.argv(plan.runs[2]) == ["mpiexec", "-n", "2", "--host", "a:1,b:1", "prog"]
    assert [run.work.shape.nodes for run in plan.runs] == [1, 1, 2]
    assert column(plan_of(sweep={"hosts": ["a,b", "a:3,b"]}), "nodes", "ranks") == [(2, 2), (2, 4)]
    assert len(plan_of(scaling={"ranks": [4]}, sweep={"hosts": ["a,b,c", "a:1,b:2"]}).skipped) == 2
    assert "is not a list of host names" in refusal(sweep={"hosts": ["-x"]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sweep": {"a": "{{ b }}", "b": "{{ a }}"}}, "depends on itself: sweep."),
        ({"sweep": {"status": [1]}}, "sweep.status: the name `status` is reserved"),
        ({"sweep": {"threads": [1]}}, "sweep.threads: `threads` is part of the job's shape"),
        ({"sweep": {"block-size": 1}}, "such as `block_size`"),
        ({"sweep": {"a": [{"b": 1}], "b": 2}}, "sweep.b: `b` is also set by sweep.a"),
        (
            {"sweep": {"t": [1]}, "metrics": {"t": {"regex": "."}}},
            "metrics.t: the name `t` is also in [sweep]",
        ),
        ({"sweep": {"a": [1, 1.0]}}, "has 1.0 twice"),
        ({"sweep": {"a": [1, "1"]}}, "has '1' twice"),
        ({"sweep": {"a": []}}, "sweep.a: has no values"),
        ({"sweep": {"a": [float("nan")]}}, "is not a finite number"),
        (
            {"sweep": {"a": {"from": 1, "to": 5, "stpe": 2}}},
            "sweep.a.stpe: unknown key. Did you mean 'step'?",
        ),
        ({"sweep": {"a": {"from": 5, "to": 1}}}, "never lead from 5 to 1"),
        ({"sweep": {"a": {"each": "3"}}}, "sweep.a.each: expected a list, not 3"),
        ({"where": "repeat > 1"}, "where: cannot use `repeat`"),
        ({"where": "blocks[0] > 1"}, "unknown name `blocks`. Give [scaling] a `domain`"),
        ({"sweep": {"a": {"from": 1, "to": 10**15}}}, "has more than 100,000 values"),
        ({"sweep": {"a": {"from": 1, "to": 9, "factor": 1.0000001}}}, "has more than 100,000 values"),
        ({"sweep": {name: list(range(100)) for name in "abcdefgh"}}, "the limit is 1,000,000"),
        ({"sweep": {f"a{n}": {"from": 1, "to": 2000} for n in range(400)}}, "the limit is 1,000,000"),
        ({"sweep": {f"a{n}": "{{ repeat }}" for n in range(40)}}, "more than 32 values use `repeat`"),
        ({"repeats": 10**9}, "the limit is 1,000,000"),
    ],
)
def test_errors(settings, message):
    assert message in refusal(**settings)


def test_a_sparse_sweep_needs_the_flat_form():
    sweep = {"a": list(range(300)), "b": {"each": "[a]"}, "c": {"each": "[a]"}}
    assert 'Set `form = "flat"`' in refusal(sweep=sweep)
    assert len(plan_of(sweep=sweep, form="flat").runs) == 300


LABELS = st.lists(st.integers(-9, 9), min_size=1, max_size=4, unique=True) | st.lists(
    st.text("ab $'{\n", max_size=3), min_size=1, max_size=3, unique=True
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.dictionaries(st.sampled_from("abc"), LABELS), st.integers(1, 3))
def test_a_sweep_is_the_interleaved_product_of_its_axes(sweep, repeats):
    plan = plan_of(sweep=sweep, repeats=repeats)
    found = [(run.repeat, *(run.params[name] for name in sweep)) for run in plan.runs]
    assert found == list(itertools.product(range(1, repeats + 1), *sweep.values()))
    assert len({run.id for run in plan.runs}) == len(plan.runs)
    assert json.loads(json.dumps(plan.to_json())) == plan.to_json()
    fewer = plan_of(sweep={name: values[-1:] for name, values in reversed(sweep.items())})
    assert fewer.runs[0].id in {run.id for run in plan.runs}
