"""On a GPU: checks the kernels against the CPU's, then measures them beside the device's bandwidth.

    python benchmarks/lbm_gpu.py --target cuda --arch sm_90
    mpiexec -n 2 python benchmarks/lbm_gpu.py [--gpu-aware-mpi]    # checks the halo exchange too

It needs CuPy, and nvcc or hipcc. The limit is the best of two loops that move the same fields with no
arithmetic, taking turns with the kernel. Exits 1 if a result is wrong or the target is missed.
"""

import argparse
import sys
from dataclasses import replace
from itertools import product

import numpy as np
from mpi4py import MPI

from scalesweep.model.errors import ScalesweepError
from scalesweep.tasks.lbm.build import cached_library
from scalesweep.tasks.lbm.devices import Cpu, Device, Gpu
from scalesweep.tasks.lbm.flows import FLOWS
from scalesweep.tasks.lbm.library import Library
from scalesweep.tasks.lbm.measuring import bandwidth_limit, time_steps
from scalesweep.tasks.lbm.simulation import Problem, Simulation
from scalesweep.tasks.lbm.variant import COLLISIONS, PRECISIONS, STREAMING_PATTERNS, Variant

TARGET = 0.90  # of the measured bandwidth, for the default streaming pattern
TOLERANCES = {"float64": 1e-12, "float32": 1e-5}
WORLD = MPI.COMM_WORLD


def say(line: str) -> None:
    if WORLD.rank == 0:
        print(line, flush=True)


def open_gpu(variant: Variant, options: argparse.Namespace) -> Gpu:
    library = Library(cached_library(variant, options.arch))
    return Gpu(library, WORLD.rank, tuple(options.gpu_block), options.gpu_aware_mpi)


def last_state(problem: Problem, device: Device, comm: MPI.Intracomm) -> np.ndarray | None:
    simulation = Simulation(problem, device, comm)
    simulation.advance(21)
    return simulation.gather()


def largest_error(variant: Variant, options: argparse.Namespace) -> float:
    """Against one CPU rank, over each scenario and, with several ranks, each axis and overlap."""
    gpu, cpu = open_gpu(variant, options), Cpu(Library(cached_library(replace(variant, target="cpu"))))
    splits = {(1, 1, WORLD.size), (1, WORLD.size, 1), (WORLD.size, 1, 1)}
    errors = [0.0]
    for flow in FLOWS.values():
        whole = Problem((75 * WORLD.size, 5 * WORLD.size, 4 * WORLD.size), flow=flow)
        expected = last_state(whole, cpu, MPI.COMM_SELF)
        for blocks, overlap in product(sorted(splits), (False, True)):
            state = last_state(replace(whole, blocks=blocks, overlap=overlap), gpu, WORLD)
            if state is not None:
                errors.append(np.abs(state - expected).max())
    return WORLD.bcast(float(np.max(errors)))


def measure(gpu: Gpu, options: argparse.Namespace) -> tuple[float, float, float]:
    """Medians of MLUPS, GB/s, and the share of the limit within each round."""
    rounds = []
    for _ in range(options.rounds):
        simulation = Simulation(Problem((options.edge,) * 3), gpu, MPI.COMM_SELF)
        simulation.advance(options.steps)  # also brings the clocks up
        result = time_steps(simulation, options.steps)
        rounds.append(
            (result["mlups"], result["bandwidth"], result["bandwidth"] / bandwidth_limit(simulation))
        )
    mlups, bandwidth, share = np.median(rounds, axis=0)
    return mlups, bandwidth, share


def device_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


def run(options: argparse.Namespace) -> bool:
    variants = [
        Variant(streaming=streaming, collision=collision, precision=precision, target=options.target)
        for collision, precision, streaming in product(
            options.collisions, options.precisions, options.streaming
        )
    ]
    open_gpu(variants[0], options)
    say(f"{device_name()}, {options.edge}^3 cells on one device, medians of {options.rounds} rounds")
    say(f"{'':44}{'error':>9}{'MLUPS':>9}{'GB/s':>8}{'of limit':>10}")
    all_good = True
    for variant in variants:
        error = largest_error(variant, options)
        is_right = error < TOLERANCES[variant.precision]
        all_good &= is_right
        if WORLD.rank == 0:
            mlups, bandwidth, share = measure(open_gpu(variant, options), options)
            verdict = "" if is_right else "   WRONG RESULT"
            if variant.name == Variant().name:
                verdict += f"   target {TARGET:.0%}: {'met' if share >= TARGET else 'MISSED'}"
                all_good &= share >= TARGET
            say(f"{variant.identifier:44}{error:9.0e}{mlups:9.0f}{bandwidth:8.0f}{share:10.0%}{verdict}")
    return WORLD.bcast(all_good)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--target", choices=("cuda", "hip"), default="cuda")
    parser.add_argument("--arch", default="default", help="such as sm_90 or gfx90a")
    parser.add_argument("--collisions", nargs="+", choices=COLLISIONS, default=["srt", "smagorinsky"])
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--streaming", nargs="+", choices=STREAMING_PATTERNS, default=STREAMING_PATTERNS)
    parser.add_argument("--gpu-block", type=int, nargs=3, default=[128, 1, 1])
    parser.add_argument("--gpu-aware-mpi", action="store_true")
    parser.add_argument("--edge", type=int, default=256)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    try:
        sys.exit(not run(parser.parse_args()))
    except ScalesweepError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
