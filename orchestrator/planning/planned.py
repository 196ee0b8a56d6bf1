"""The plan, as users and the driver hold it."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from scalesweep.model.campaign import Campaign
from scalesweep.model.cost import asked_rate, billed_rate
from scalesweep.model.errors import InputError
from scalesweep.model.plan import PlanData
from scalesweep.model.site import Site
from scalesweep.model.work import (
    CAMPAIGN_DIR,
    HEAD_NODE,
    LAUNCHER,
    OUT_DIR,
    OWN_DIR,
    PYTHON,
    Command,
    PlannedBuild,
    PlannedRun,
    Work,
)

if TYPE_CHECKING:
    from dask.delayed import Delayed


@dataclass(frozen=True, repr=False)
class Plan(PlanData):
    """The runs of a campaign on a site, with their exact commands and their worst-case cost."""

    campaign: Campaign | None = None  # as it was given, before its suite
    file: str = ""  # the campaign's, for messages
    notes: tuple[str, ...] = ()  # what looks like a mistake, but may not be one
    external: dict[str, str] = field(default_factory=dict)  # path -> key, of sources that were not found

    def runnable(self) -> "Plan":
        """Itself, unless it is empty or this machine lacks an input."""
        self.require_runs()
        self.require_inputs()
        return self

    def require_runs(self) -> None:
        """Raise InputError if there is nothing to run."""
        if self.runs:
            return
        if not self.skipped:
            raise InputError(
                "the plan is empty: no case is left", file=self.file, fix="Check `where` and `each`."
            )
        reasons = list(dict.fromkeys(case.reason for case in self.skipped))
        raise InputError(
            f"the plan is empty: every case is skipped ({'; '.join(reasons[:3])})",
            file=self.file,
            fix="Change the campaign or the site.",
        )

    def missing_inputs(self) -> list[str]:
        """The sources of links and copies, outside the campaign's folder, that this machine lacks."""
        return [path for path in self.external if not os.path.exists(path)]

    def require_inputs(self) -> None:
        """Raise InputError if this machine lacks a source."""
        for path in self.missing_inputs():
            key = self.external[path]
            raise InputError(f"{path} does not exist", file=self.file, key=key, fix="Check the path.")

    def argv(
        self,
        run: PlannedRun | PlannedBuild,
        out: str | PathLike[str] | None = None,
        command: Command | None = None,
    ) -> list[str]:
        """The words that start a run, launcher included. `out` is by default `results/NAME`."""
        words = list(command or run.work.command)
        if LAUNCHER in words:
            from scalesweep.cluster.launchers import expand

            words = expand(tuple(words), run.work, self._site_for(run.work))
        if all(map(str.isascii, words)):
            return words
        results = self._default_out if out is None else os.path.abspath(out)
        places = {
            ord(OUT_DIR): results,
            ord(OWN_DIR): f"{results}/{'runs' if isinstance(run, PlannedRun) else 'builds'}/{run.id}",
            ord(CAMPAIGN_DIR): self.campaign_dir,
            ord(PYTHON): sys.executable,
            ord(HEAD_NODE): "HEAD_NODE",
        }
        return [word if word.isascii() else word.translate(places) for word in words]

    def to_json(self, out: str | PathLike[str] | None = None) -> dict[str, Any]:
        """What `plan --json` prints."""
        return {
            "runs": [
                {
                    "id": run.id,
                    "params": run.params,
                    "repeat": run.repeat,
                    "nodes": run.work.shape.nodes,
                    "ranks": run.work.shape.ranks,
                    "gpus": run.work.shape.gpus,
                    "argv": self.argv(run, out),
                }
                for run in self.runs
            ],
            "skipped": [{"params": case.params, "reason": case.reason} for case in self.skipped],
        }

    @cached_property
    def uses_gpus(self) -> bool:
        return any(run.work.shape.gpus for run in self.runs)

    @property
    def unit(self) -> str:
        """What cost is counted in."""
        return "GPU-hours" if self.uses_gpus else "core-hours"

    @cached_property
    def worst_case_hours(self) -> float:
        """The GPU-hours or core-hours asked for, if every run and every build job reaches its time limit."""
        return self._hours(lambda work: asked_rate(work, self.uses_gpus))

    @cached_property
    def billed_hours(self) -> float:
        """The same as billed: a job that holds whole nodes pays for them."""
        rates: dict[Any, float] = {}

        def rate(work: Work) -> float:
            key = (work.shape, work.tiers, work.exclusive)
            if key not in rates:
                rates[key] = billed_rate(work, self.site, self.uses_gpus)
            return rates[key]

        return self._hours(rate)

    def describe(self, out: str | PathLike[str] | None = None) -> str:
        """What `plan` prints."""
        from scalesweep.planning.describing import as_text

        return as_text(self, out)

    def graph(self, out: str | PathLike[str]) -> "Delayed":
        """A plain Delayed that computes to the Dataset, for a Dask cluster of your own."""
        from scalesweep.graph import portable_graph

        return portable_graph(self, out)

    def __repr__(self) -> str:
        from scalesweep.planning.describing import totals

        return f"<Plan {self.name!r} on {self.site.name!r}: {totals(self)}>"

    def _repr_html_(self) -> str:
        from scalesweep.planning.describing import as_html

        return as_html(self)

    def _hours(self, rate: Callable[[Work], float]) -> float:
        jobs = [run.work for run in self.runs] + [it.work for it in self.builds.values() if it.is_job]
        return sum(rate(work) * work.time_limit for work in jobs) / 3600

    @cached_property
    def _default_out(self) -> str:
        return os.path.abspath(os.path.join("results", self.name))

    @cached_property
    def _sites(self) -> dict[tuple[int, ...], Site]:
        return {}

    def _site_for(self, work: Work) -> Site:
        if work.tiers not in self._sites:
            self._sites[work.tiers] = self.site.for_tiers(work.tiers)
        return self._sites[work.tiers]
