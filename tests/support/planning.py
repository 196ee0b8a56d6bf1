"""Short ways to plan a campaign in a test."""

import pytest

import scalesweep as ss
from scalesweep.model.work import LAUNCHER

GPU_SITE = {"scheduler": "slurm", "gpus_per_node": 4, "cores_per_node": 48}


def plan_of(command="prog", site=None, run=None, **settings):
    """The plan of a campaign with one repeat."""
    settings = {"name": "test", "repeats": 1, "run": {"command": command, **(run or {})}} | settings
    return ss.plan(ss.Campaign(**settings), ss.Site(**site or {}))


def refusal(*args, **settings):
    """The message with which a campaign is refused."""
    with pytest.raises(ss.InputError) as caught:
        plan_of(*args, **settings)
    return str(caught.value)


def column(plan, *names):
    """These parameters of each run."""
    rows = [tuple(run.params[name] for name in names) for run in plan.runs]
    return rows if len(names) > 1 else [row[0] for row in rows]


def words(plan):
    """Each run's command, without the launcher."""
    return [[word for word in run.work.command if word != LAUNCHER] for run in plan.runs]
