"""Adaptive studies from campaign to report, on a made-up program that prints a modelled time."""

import json
import tomllib

import pytest

import scalesweep as ss
from scalesweep.model.plan import Adaptivity
from support.tools import code_blocks, require

# Splitting z costs most, the reverse of what "best" assumes, and nothing is gained beyond four ranks.
PROGRAM = """
[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" = 0 ] || exit 0
echo "$*" >> "$(dirname "$0")/ledger"
echo "time $((800 / ($1 < 4 ? $1 : 4) + 20 * ($3 - 1) + 40 * ($4 - 1)))"
"""
SITE = ss.Site(oversubscribe=True, launcher="mpirun")


@pytest.fixture
def campaign(tmp_path):
    require("mpirun")
    (tmp_path / "program.sh").write_text(PROGRAM)
    return ss.Campaign(
        name="adaptive",
        repeats=ss.Repeats(min=3, max=9, precision=0.02),
        stop_below_efficiency=0.6,
        scaling=ss.Scaling(domain=[16, 16, 16], ranks=[1, 2, 4, 8, 16], decompositions="search"),
        run=ss.Run(command="sh {{ campaign_dir }}/program.sh {{ ranks }} {{ blocks }}"),
        metrics={"time": ss.Metric(regex=r"time (\S+)", unit="s", better="lower")},
        directory=tmp_path,
    )


def starts(folder):
    return len((folder / "ledger").read_text().splitlines())


def test_a_study_steers_itself_and_resumes_with_the_same_choices(campaign, tmp_path):
    with ss.Session(SITE) as session:
        whole = session.submit(campaign, out=tmp_path / "whole").result()
        needed = starts(tmp_path)
        halfway = session.submit(campaign, out=tmp_path / "resumed").as_completed()
        for _ in range(needed // 2):
            next(halfway)
    assert starts(tmp_path) < 2 * needed
    with ss.Session(SITE) as session:
        resumed = session.submit(campaign, out=tmp_path / "resumed").result()

    assert whole.scaling.best().decomposition.values.tolist() == ["1x1x1", "2x1x1", "4x1x1", "8x1x1"]
    assert set(whole.status.sel(ranks=16).values.ravel()) == {"", "skipped"}
    assert whole.time.count() == needed
    assert starts(tmp_path) <= 2 * needed + 1  # the run that was interrupted starts again
    assert resumed.status.equals(whole.status) and resumed.time.equals(whole.time)

    decisions = json.loads(whole.attrs["decisions"])
    assert {decision["rule"] for decision in decisions} == {"repeats", "search", "efficiency"}
    assert json.loads(ss.open_results(tmp_path / "resumed").attrs["decisions"]) == decisions
    assert "did not run ranks = 16" in (tmp_path / "resumed/report.html").read_text()


def test_the_manual_s_campaign_plans_with_all_three_rules():
    [text] = code_blocks("how-to/adaptive.md", "toml")
    plan = ss.plan(ss.Campaign(**tomllib.loads(text)), ss.Site(scheduler="slurm", gpus_per_node=4))
    assert plan.adaptivity == Adaptivity(6, 0.02, True, 0.5)
    assert plan.repeats == 30
