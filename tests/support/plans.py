"""Made-up plans and records, for testing what reads them."""

from itertools import product

from scalesweep.model.plan import Axis, PlanData
from scalesweep.model.reading import Field, Measurements, MetricRule, Reading
from scalesweep.model.record import Record
from scalesweep.model.site import Site
from scalesweep.model.work import PlannedRun, Shape, Work

TIME = Reading(metrics=(MetricRule("time", regex="(.+)", unit="s", better="lower"),))


def crossed(axes, repeats=2, derive=lambda params: {}, reading=TIME, **settings):
    """A plan of every combination of `axes`. `derive` gives a case's other parameters, or None to omit it."""
    points = [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
    cases = [point | derive(point) for point in points if derive(point) is not None]
    works = [
        Work(("app",), shape=Shape(ranks=case.get("gpus", 1), gpus=case.get("gpus", 0))) for case in cases
    ]
    runs = tuple(
        PlannedRun(f"{case}-{repeat}", params, repeat, works[case], reading, case)
        for repeat in range(1, repeats + 1)
        for case, params in enumerate(cases)
    )
    defaults = {
        "name": "made-up",
        "site": Site(),
        "campaign_dir": "/campaigns",
        "count": "gpus" if "gpus" in axes else None,
        "kind": "strong",
        "axes": tuple(Axis(name, tuple(labels)) for name, labels in axes.items()),
    }
    return PlanData(repeats=repeats, runs=runs, **defaults | settings)


def timed(run, seconds, **changes):
    """The record of a run that reported `time`."""
    measurements = Measurements({"time": seconds, "wall_time": seconds}, fields={"time": Field("s", "lower")})
    return Record(run.id, "ok", **{"measurements": measurements, "seconds_held": seconds} | changes)
