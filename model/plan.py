"""A plan as data: all that running, collecting and the Dataset need."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scalesweep.model.site import Site
from scalesweep.model.work import PlannedBuild, PlannedRun, SkippedCase


@dataclass(frozen=True, slots=True)
class Axis:
    """A dimension of the sweep. `params[name]` of each case is one of `labels`."""

    name: str
    labels: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Adaptivity:
    """The rules by which a study chooses among its planned runs."""

    min_repeats: int | None = None  # with `precision`; the plan holds the most repeats allowed
    precision: float | None = None
    search: bool = False  # the plan holds every decomposition
    stop_below_efficiency: float | None = None


@dataclass(frozen=True)
class PlanData:
    name: str
    site: Site
    campaign_dir: str
    count: str | None  # "gpus", "ranks", "nodes" or "threads"; None if nothing is scaled
    kind: Literal["strong", "weak"]
    axes: tuple[Axis, ...]  # the count, `decomposition` if there are any, then the sweep's axes
    repeats: int
    runs: tuple[PlannedRun, ...]  # in launch order: repeats are interleaved across cases
    builds: dict[str, PlannedBuild] = field(default_factory=dict)  # by id, each after those it needs
    skipped: tuple[SkippedCase, ...] = ()
    form: Literal["dense", "flat"] = "dense"
    adaptivity: Adaptivity | None = None
    suite: str | None = None
