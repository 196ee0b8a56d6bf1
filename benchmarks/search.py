"""How often the decomposition search finds the best, and what it spends.

    python benchmarks/search.py             # modelled solvers: nothing runs and nothing is measured
    python benchmarks/search.py --lammps    # real runs of `lmp` on this machine

Both drive the real planner and the real search, and judge the decomposition with the lowest median.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import scalesweep as ss
from scalesweep.adaptive import Steering
from scalesweep.model.plan import PlanData
from scalesweep.model.reading import Measurements
from scalesweep.model.record import Record
from scalesweep.model.work import PlannedRun

COUNTS = [2**power for power in range(10)]
REPEATS = 5
NOISE = 0.02
TOLERANCE = 0.02
MOST_SPENT = 0.2
TARGET = 0.95

Solver = Callable[[dict[str, Any], np.ndarray], float]
Measure = Callable[[PlannedRun], float]


def halo_solver(params: dict[str, Any], axis_costs: np.ndarray) -> float:
    """Seconds of compute, halo exchange and latency."""
    size, is_split = np.array(params["block_size"]), np.array(params["blocks"]) > 1
    halo = (axis_costs * is_split * size.prod() / size).sum()
    return 2e-6 * size.prod() + 8e-6 * halo + 0.05 * np.log2(params["gpus"])


def misfit_solver(params: dict[str, Any], axis_costs: np.ndarray) -> float:
    """The same, but short rows cost extra, and a block whose layers fit a cache is 15% faster."""
    x, y, _ = params["block_size"]
    return halo_solver(params, axis_costs) * (1 + 8 / x) * (0.85 if x * y <= 10_000 else 1)


def modelled_plan(decompositions: str) -> PlanData:
    scaling = ss.Scaling(domain=[400, 400, 400], gpus=COUNTS, decompositions=decompositions)
    campaign = ss.Campaign(name="modelled", repeats=REPEATS, scaling=scaling, run=ss.Run(command="solver"))
    return ss.plan(campaign, site=ss.Site(scheduler="slurm", gpus_per_node=4))


def run_adaptively(plan: PlanData, measure: Measure) -> None:
    steering, records = Steering(plan), dict[str, Record]()
    while runs := steering.step(records).start:
        for run in runs:
            records[run.id] = Record(run.id, "ok", measurements=Measurements({"wall_time": measure(run)}))


def trial(
    strategy: Callable[[Measure], object], cases: list[dict[str, Any]], solver: Solver, seed: int
) -> tuple[float, float]:
    """The worst loss against the best at any count, and the share of an exhaustive study's cost."""
    random = np.random.default_rng(seed)
    axis_costs = random.uniform(1, 4, size=3)
    truth = {(case["gpus"], case["decomposition"]): solver(case, axis_costs) for case in cases}
    seen: defaultdict[tuple[int, str], list[float]] = defaultdict(list)

    def measure(run: PlannedRun) -> float:
        case = run.params["gpus"], run.params["decomposition"]
        seen[case].append(truth[case] * random.lognormal(sigma=NOISE))
        return seen[case][-1]

    def loss(gpus: int) -> float:
        chosen = min((case for case in seen if case[0] == gpus), key=lambda case: median(seen[case]))
        return truth[chosen] / min(seconds for case, seconds in truth.items() if case[0] == gpus) - 1

    strategy(measure)
    spent = sum(gpus * sum(seconds) for (gpus, _), seconds in seen.items())
    exhaustive = sum(gpus * seconds * REPEATS for (gpus, _), seconds in truth.items())
    return max(map(loss, COUNTS)), spent / exhaustive


def modelled(trials: int) -> bool:
    """Print the table. Returns whether the search meets its target on the halo solver."""
    search, least_halo, everything = map(modelled_plan, ("search", "best", "all"))
    firsts = [run for run in everything.runs if run.repeat == 1]
    cases = [run.params for run in firsts]
    strategies: dict[str, Callable[[Measure], object]] = {
        "search": lambda measure: run_adaptively(search, measure),
        "least halo": lambda measure: list(map(measure, least_halo.runs)),
        "one run of each": lambda measure: list(map(measure, firsts)),
        "all": lambda measure: list(map(measure, everything.runs)),
    }
    print(f"MODELLED, not measured: {len(cases)} decompositions, {trials} trials (seeds from 0)")
    print(f"{'solver':15}{'strategy':17}{'within 2%':>10}{'and cheap':>11}{'p95 loss':>10}{'mean cost':>11}")
    success = {}
    for solver in (halo_solver, misfit_solver):
        for name, strategy in strategies.items():
            loss, cost = np.array([trial(strategy, cases, solver, seed) for seed in range(trials)]).T
            success[solver, name] = np.mean((loss <= TOLERANCE) & (cost <= MOST_SPENT))
            close = np.mean(loss <= TOLERANCE)
            print(
                f"{solver.__name__:15}{name:17}{close:10.1%}{success[solver, name]:11.1%}"
                f"{np.percentile(loss, 95):10.1%}{cost.mean():11.1%}"
            )
    print('"and cheap": within 2% at every count, for at most a fifth of the GPU-hours of "all".')
    return bool(success[halo_solver, "search"] >= TARGET)


def lammps_campaign(decompositions: str, ranks: list[int]) -> ss.Campaign:
    """The example's liquid as a film in the lower half of its box, so that splitting z idles ranks."""
    box = (Path(__file__).parents[1] / "examples/lammps/in.liquid").read_text()
    film = box.replace(
        "create_atoms  1 region domain",
        "region film block INF INF INF INF 1 {{ domain[2] / 2 - 1 }}\ncreate_atoms 1 region film",
    )
    assert film != box
    return ss.Campaign(
        name=f"film-{decompositions}",
        scaling=ss.Scaling(domain=[16, 16, 32], ranks=ranks, decompositions=decompositions),
        sweep={"timesteps": 100},
        inputs={"in.film": ss.Input(text=film)},
        run=ss.Run(command="lmp -in in.film -log none", parser="lammps"),
    )


def lammps() -> None:
    ranks = [count for count in COUNTS[:5] if count <= len(os.sched_getaffinity(0))]
    print("MEASURED: LAMMPS, a liquid film; median loop time of the fastest decomposition that ran")
    with tempfile.TemporaryDirectory() as folder, ss.Session() as session:
        for decompositions in ("search", "best", "all"):
            ds = session.submit(
                lammps_campaign(decompositions, ranks), out=Path(folder, decompositions)
            ).result()
            best = ds.scaling.best("time")
            print(
                f"{decompositions:7}{int(ds.time.count()):4} runs{3600 * float(ds.cost.sum()):7.0f} core-s",
                end="",
            )
            for count in ranks:
                point = best.sel(ranks=count)
                print(f"   {point.decomposition.item()} {point['median'].item():.2f} s", end="")
            print()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--lammps", action="store_true")
    arguments = parser.parse_args()
    if arguments.lammps:
        lammps()
    else:
        sys.exit(0 if modelled(arguments.trials) else 1)
