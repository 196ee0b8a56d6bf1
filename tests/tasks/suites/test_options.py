import pytest

import scalesweep as ss
from scalesweep.tasks.suites import Option, boolean, one_of, read_options, whole_number, with_defaults
from scalesweep.tasks.suites.defaults import one_rank_per_gpu

OPTIONS = {
    "method": Option(one_of("gauss-seidel", "jacobi"), "jacobi"),
    "steps": Option(whole_number(1, 100), [10, 20]),
    "verbose": Option(boolean),
}


def campaign(**keys):
    return ss.Campaign(name="c", suite="solver", **keys)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({}, {"method": "jacobi", "steps": [10, 20]}),
        ({"method": ["Gauss_Seidel"], "steps": "7"}, {"method": ["gauss-seidel"], "steps": 7}),
        ({"verbose": "TRUE", "steps": 5.0}, {"verbose": True, "steps": 5, "method": "jacobi"}),
        ({"steps": {"value": "7"}}, {"steps": {"value": 7}, "method": "jacobi"}),
        ({"steps": {"from": 1, "to": 3}}, {"steps": {"from": 1, "to": 3}, "method": "jacobi"}),
        ({"n": [1], "steps": "{{ n }}"}, {"n": [1], "steps": "{{ n }}", "method": "jacobi"}),
        ({"pair": [{"method": "JACOBI", "steps": 3}]}, {"pair": [{"method": "jacobi", "steps": 3}]}),
    ],
)
def test_options_get_one_spelling_and_their_defaults(given, read):
    assert read_options(campaign(sweep=given), OPTIONS) == read


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"step": 3}, r"sweep.step: the solver suite has no such option.* Did you mean 'steps'\?"),
        ({"pair": [{"metod": "jacobi"}]}, r"sweep.metod: .* Did you mean 'method'\?"),
        ({"method": ["jacobi", "jakobi"]}, r"sweep.method: unknown value 'jakobi'. Did you mean 'jacobi'\?"),
        ({"steps": 2.5}, "sweep.steps: 2.5 is not a whole number. Give 1 to 100."),
        ({"steps": True}, "not a whole number"),
        ({"steps": 101}, "101 is too large"),
        ({"pair": [{"steps": 0}]}, "sweep.steps: 0 is too small"),
    ],
)
def test_a_bad_option_is_named_with_its_fix(given, message):
    with pytest.raises(ss.InputError, match=message):
        read_options(campaign(sweep=given), OPTIONS)


def test_a_variable_of_the_users_own_is_kept_if_something_uses_it():
    own = campaign(sweep={"protocol": ["ucx", "ob1"]}, run=ss.Run(env={"PML": "{{ protocol }}"}))
    assert read_options(own, OPTIONS)["protocol"] == ["ucx", "ob1"]


def test_the_users_settings_win_key_by_key():
    user = campaign(
        repeats=6,  # also the general default, but here it is a choice
        run=ss.Run(time_limit="00:01:00", env={"A": "user"}),
        checks=[ss.Check(forbid="user")],
        inputs={"a.json": ss.Input(template="own.json", set={"x": 1}), "b.json": ss.Input(link="own")},
    )
    merged = with_defaults(
        user,
        repeats=1,
        run={"command": "solver", "time_limit": "00:09:00", "env": {"A": "suite", "B": "suite"}},
        checks=[{"forbid": "suite"}],
        inputs={name: {"text": "{}", "set": {"x": 2, "y": 2}} for name in ("a.json", "b.json")},
    )
    assert merged.repeats == 6
    assert merged.run == ss.Run(command="solver", time_limit="00:01:00", env={"A": "user", "B": "suite"})
    assert [check.forbid for check in merged.checks] == ["suite", "user"]
    assert merged.inputs == {
        "a.json": ss.Input(template="own.json", set={"x": 1, "y": 2}),
        "b.json": ss.Input(link="own"),
    }


@pytest.mark.parametrize(
    ("scaling", "ranks_and_gpus"),
    [
        (None, [(2, 2), (4, 4)]),
        ({"gpus": [8]}, [(8, 8)]),
        ({"ranks": [3]}, [(3, 3)]),
        ({"nodes": [2]}, [(8, 8)]),
        ({"threads": [1, 2]}, [(2, 2), (2, 2)]),
        ({"ranks": [3], "gpus": 0}, [(3, 0)]),
    ],
)
def test_each_rank_gets_a_gpu_however_the_size_is_given(scaling, ranks_and_gpus):
    site = ss.Site(scheduler="slurm", gpus_per_node=4, cores_per_node=48)
    user = ss.Campaign(name="c", repeats=1, scaling=scaling, run=ss.Run(command="solver"))
    plan = ss.plan(with_defaults(user, scaling=one_rank_per_gpu(user, site, "ranks", [2, 4])), site)
    assert [(run.work.shape.ranks, run.work.shape.gpus) for run in plan.runs] == ranks_and_gpus
