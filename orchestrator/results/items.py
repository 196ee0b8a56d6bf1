"""Builds and runs under one name, since both are admitted, launched and recorded alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from scalesweep.model.plan import PlanData
from scalesweep.model.reading import Reading
from scalesweep.model.site import Site
from scalesweep.model.work import PlannedBuild, PlannedRun, Work
from scalesweep.tasks.order import Route


@dataclass(frozen=True, slots=True)
class Item:
    id: str
    work: Work
    site: Site  # with the work's tiers applied
    route: Route
    reading: Reading = field(default_factory=Reading)
    params: dict[str, Any] = field(default_factory=dict)
    repeat: int = 1
    build: PlannedBuild | None = None

    @property
    def place(self) -> str:
        """Its folder, relative to the results folder."""
        return f"{'builds' if self.build else 'runs'}/{self.id}"

    @property
    def is_worker_build(self) -> bool:
        return self.build is not None and not self.build.is_job


class Items:
    """The builds and runs of a plan, by id."""

    def __init__(self, plan: PlanData) -> None:
        self.plan = plan
        self._sites: dict[tuple[int, ...], Site] = {}
        self.builds = {build.id: self._of_build(build) for build in plan.builds.values()}
        self.runs = {run.id: self._of_run(run) for run in plan.runs}
        self.all = self.builds | self.runs

    @cached_property
    def uses_gpus(self) -> bool:
        return any(run.work.shape.gpus for run in self.plan.runs)

    @property
    def cost_unit(self) -> str:
        return "GPU-hours" if self.uses_gpus else "core-hours"

    def label(self, item: Item) -> str:
        if item.build:
            return f"build {item.build.name}"
        axes = [f"{axis.name}={item.params.get(axis.name)}" for axis in self.plan.axes]
        return " ".join([*axes, f"repeat={item.repeat}"])

    def builds_for(self, items: Iterable[Item]) -> list[Item]:
        """The builds that these need, however indirectly, each after those that it needs."""
        needed = {build for item in items for build in item.work.builds}
        for build in reversed(self.builds.values()):
            if build.id in needed:
                needed.update(build.work.builds)
        return [build for build in self.builds.values() if build.id in needed]

    def _of_run(self, run: PlannedRun) -> Item:
        site = self._site(run.work)
        return Item(run.id, run.work, site, _route(site), run.reading, run.params, run.repeat)

    def _of_build(self, build: PlannedBuild) -> Item:
        site = self._site(build.work)
        return Item(build.id, build.work, site, _route(site) if build.is_job else "process", build=build)

    def _site(self, work: Work) -> Site:
        if work.tiers not in self._sites:
            self._sites[work.tiers] = self.plan.site.for_tiers(work.tiers)
        return self._sites[work.tiers]


def _route(site: Site) -> Route:
    return site.placement if site.scheduler == "slurm" else "process"
