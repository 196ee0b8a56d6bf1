"""What people write before they have read the reference: it works, or the message says what to write."""

import pytest

import scalesweep as ss
from support.planning import GPU_SITE, column, plan_of, refusal, words


@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        ("wrapper", "numactl -l '/opt/my bin/bind'", ["numactl", "-l", "/opt/my bin/bind"]),
        ("launcher_args", "--exact -u", ["--exact", "-u"]),
        ("partition", ["short", "long"], "short,long"),
        ("hosts", "127.0.0.1:2, 127.0.0.1", ["127.0.0.1:2", "127.0.0.1"]),
        ("launcher", "/opt/mpi -new/bin/mpirun", "/opt/mpi -new/bin/mpirun"),
    ],
)
def test_site_values(key, written, meant):
    assert getattr(ss.Site(**{key: written}), key) == meant


def test_counts_as_text_and_a_domain_of_one_number():
    plan = plan_of("prog {{ block_size }}", scaling={"ranks": "1, 2,4", "domain": 1000})
    assert words(plan) == [["prog", "1000"], ["prog", "500"], ["prog", "250"]]


def test_one_rank_for_each_node_that_the_gpus_need():
    scaling = {"gpus": [1, 4, 16], "ranks": "{{ nodes }}"}
    assert column(plan_of(site=GPU_SITE, scaling=scaling), "nodes", "ranks") == [(1, 1), (1, 1), (4, 4)]
    assert column(plan_of(scaling=scaling), "nodes", "ranks") == [(1, 1)] * 3


def test_block_size_can_be_swept_where_there_is_no_grid():
    plan = plan_of(
        "prog {{ block_size }}", scaling={"ranks": [4], "dims": 2}, sweep={"block_size": [64, 128]}
    )
    assert words(plan) == [["prog", "64"], ["prog", "128"]]


def test_site_variables_are_a_table():
    command = (
        "prog {{ site.vars.a }} {{ site.vars.get('b', 2) }} {{ site.vars.c | default(3) }} {{ site.vars }}"
    )
    assert words(plan_of(command, site={"vars": {"a": 1}})) == [["prog", "1", "2", "3", '{"a": 1}']]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"site": {"launcher": "srun --exact"}}, '`launcher = "srun"` and `launcher_args = "--exact"`'),
        ({"site": {"queue": "short"}}, "Did you mean 'partition'?"),
        ({"site": {"wrapper": "it's"}}, "wrapper: has a quote that is never closed"),
        ({"command": ["prog", "-n"]}, "run.command: is a list"),
        ({"where": "ranks > 1 && ranks < 4"}, "Write `and`."),
        ({"command": "prog {{ 2 ^ 3 }}"}, "Write `**`"),
        ({"scaling": {"domain": "{{ grid }}"}}, "Give each dimension a number or an expression"),
        ({"sweep": {"domain": [8, 16]}}, "Set it in [scaling]"),
        ({"scaling": {"domain": [8]}, "sweep": {"block_size": [1]}}, "`block_size` is reserved"),
        ({"scaling": {"ranks": {"from": 1, "to": 99_999}, "dims": 3}}, "more than 5,000 counts"),
        ({"run": {"env": {f"A{n}": "{{ repeat }}" for n in range(501)}}}, "more than 500 templates"),
    ],
)
def test_the_message_says_what_to_write(settings, message):
    assert message in refusal(**settings)
