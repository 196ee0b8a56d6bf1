"""The runs that gave no result, by cause."""

from collections import defaultdict
from dataclasses import dataclass

import pandas as pd
import xarray as xr

from scalesweep.analysis.layout import axes_of
from scalesweep.analysis.wording import case_names
from scalesweep.model.record import GOOD, UNFINISHED


@dataclass(frozen=True, slots=True)
class Problem:
    status: str
    reason: str
    runs: int
    cases: list[str]
    run_id: str  # of the first such run, as is `stderr_tail`
    stderr_tail: str


def problems_of(ds: xr.Dataset, runs: pd.DataFrame) -> list[Problem]:
    """Failures before what is skipped or unfinished, and the commonest first."""
    bad = runs[runs["status"] != "ok"]
    names = case_names(bad[[name for name in axes_of(ds) if name in bad]])
    ids, tails = bad["run_id"].tolist(), bad["stderr_tail"].tolist()
    causes = defaultdict(list)
    for row, cause in enumerate(zip(bad["status"].tolist(), bad["reason"].tolist(), strict=True)):
        causes[cause].append(row)
    problems = []
    for (status, reason), rows in causes.items():
        cases = list(dict.fromkeys(names[row] for row in rows if names[row]))
        problems.append(Problem(status, reason, len(rows), cases, ids[rows[0]], tails[rows[0]].strip()))
    return sorted(problems, key=lambda problem: (problem.status in GOOD | UNFINISHED, -problem.runs))
