import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.errors import InputError
from scalesweep.model.plan import Adaptivity, PlanData
from scalesweep.model.reading import Parser, Reading
from scalesweep.model.site import Site
from scalesweep.model.work import OUT_DIR, InputFile, PlannedBuild, SkippedCase, Work
from scalesweep.plan_file import dump_plan, parse_plan
from support.plans import crossed

DOCUMENT = '{"größe": 1}'
PARSER = Parser(lambda lines: [], keys=("size",))


def rich_plan():
    plan = crossed(
        {"gpus": [1, 2], "flag": [True, 1.5, "x", [1, 2], float("inf")]},
        site=Site(
            scheduler="slurm", partition="small", qos="high", tiers=[{"when": "1", "partition": "big"}]
        ),
        builds={"b": PlannedBuild("b", "app", Work(("make", OUT_DIR)), ("*.c",))},
        skipped=(SkippedCase({"gpus": 3}, "uneven"),),
        adaptivity=Adaptivity(search=True),
    )
    inputs = (InputFile("c.json", "patch", text=DOCUMENT, changes={"a.b": [1]}), InputFile("m", "link", "/m"))
    return replace(plan, runs=tuple(replace(run, work=replace(run.work, inputs=inputs)) for run in plan.runs))


def test_a_plan_comes_back_equal():
    plan = rich_plan()
    stored = parse_plan(dump_plan(plan))
    assert stored == plan
    site = stored.site.for_tiers((0,))
    assert (site.partition, site.qos) == ("big", "high")


def test_what_runs_share_is_stored_once():
    assert dump_plan(rich_plan()).count(json.dumps(DOCUMENT)) == 1
    first, second = parse_plan(dump_plan(crossed({"gpus": [1]}))).runs
    assert first.work is second.work


@pytest.mark.parametrize(
    ("parser", "name"),
    [
        (json.loads, "json:loads"),
        (Parser(json.loads), "json:loads"),
        (PARSER, f"{__name__}:PARSER"),
    ],
)
def test_a_python_parser_is_stored_by_name(parser, name):
    plan = crossed({"gpus": [1]}, reading=Reading(parser=parser))
    assert parse_plan(dump_plan(plan)).runs[0].reading.parser == name


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        parse_plan('{"format": 2}')


@pytest.mark.parametrize("text", ["", "[]", "null", '{"format": 1}', '{"format": "x"}', "[" * 100_000])
def test_a_damaged_plan_says_so(text):
    with pytest.raises(InputError, match="damaged"):
        parse_plan(text)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.data())
def test_any_damage_gives_a_plan_or_our_error(data):
    text = dump_plan(rich_plan())
    start = data.draw(st.integers(0, len(text)))
    damaged = text[:start] + data.draw(st.sampled_from(["", "9", "null", '"'])) + text[start + 1 :]
    try:
        assert isinstance(parse_plan(damaged), PlanData)
    except InputError as error:
        assert "stored plan" in str(error)
