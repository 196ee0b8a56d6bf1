"""The shipped CPU kernels beside lbmpy's default kernel and the limits of memory, in one run.

    python benchmarks/lbm_cpu.py                  # D3Q19 SRT float64 at 128^3, against the targets
    python benchmarks/lbm_cpu.py --collisions     # then every other collision model too

Contenders take turns on one core and are timed by the thread's CPU time. A ratio is the median of the
ratios within each round. The limits are loops of this script's own, so that a slow kernel of ours
cannot lower them; they need an x86 CPU with AVX2. The halo is timed by the wall clock, so it
needs two idle cores. Exits 1 if a target is missed.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from mpi4py import MPI

from scalesweep.tasks.lbm.build import cached_library
from scalesweep.tasks.lbm.compiler import find_compiler
from scalesweep.tasks.lbm.devices import Cpu
from scalesweep.tasks.lbm.library import Library
from scalesweep.tasks.lbm.simulation import Problem, Simulation
from scalesweep.tasks.lbm.variant import COLLISIONS, RESULT_MARK, STREAMING_PATTERNS, Variant

Q, BYTES_PER_CELL, OMEGA = 19, 304, 1.8
DEFAULT, UPDATE, COPY = "lbmpy default", "update, 1 stream", "non-temporal copy, 1 stream"
TARGETS = {"aa": (3.5, 0.90), "esotwist": (3.5, 0.90), "pull": (2.5, 0.65)}  # x default, share of the limit
HALO_TARGET = 0.10

LIMITS = """
#include <immintrin.h>
#define LIMIT(name, write) \\
  extern "C" void name(const double* from, double* to, long length, long streams, double scale) { \\
    for (long line = 0; line < length; line += 8) \\
      for (long at = line; at < streams * length; at += length) { \\
        write(to + at, scale * _mm256_load_pd(from + at)); \\
        write(to + at + 4, scale * _mm256_load_pd(from + at + 4)); \\
      } \\
    _mm_sfence(); \\
  }
LIMIT(plain, _mm256_store_pd)
LIMIT(non_temporal, _mm256_stream_pd)
"""

Contenders = dict[str, Callable[[], object]]  # each call does the work of two steps
Rates = dict[str, np.ndarray]  # MLUPS by round


def limits(edge: int) -> Contenders:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "limits.cpp").write_text(LIMITS)
        find_compiler("cpu").run("limits.cpp", "-o", "limits.so", folder=Path(folder))
        loops = ctypes.CDLL(f"{folder}/limits.so")
    values = Q * edge**3
    memory = np.full(2 * values + 4096, 0.01)
    first = -memory.ctypes.data % 64 // 8

    def twice(loop: Callable[..., None], to: int, streams: int) -> None:
        length = values // streams // 8 * 8 + 24  # the extra lines keep streams in different cache sets
        addresses = [ctypes.c_void_p(memory[start:].ctypes.data) for start in (first, first + to)]
        for _ in range(2):
            loop(*addresses, ctypes.c_long(length), ctypes.c_long(streams), ctypes.c_double(1))

    second = values // 8 * 8 + 264
    return {
        UPDATE: partial(twice, loops.plain, 0, 1),
        "update, 4 streams": partial(twice, loops.plain, 0, 4),
        COPY: partial(twice, loops.non_temporal, second, 1),
        "non-temporal copy, 4 streams": partial(twice, loops.non_temporal, second, 4),
    }


def lbmpy_default(edge: int) -> Contenders:
    """Pull streaming through lbmpy's own compiler, with no periodic wrap to pay for."""
    from lbmpy import LBMConfig, LBStencil, Method, create_lb_function

    kernel = create_lb_function(lbm_config=LBMConfig(stencil=LBStencil("D3Q19"), method=Method.SRT))
    one, other = (np.full((Q, *[edge + 2] * 3), 1e-4).T for _ in range(2))
    return {
        DEFAULT: lambda: (kernel(src=one, dst=other, omega=OMEGA), kernel(src=other, dst=one, omega=OMEGA))
    }


def shipped(edge: int, collision: str, patterns: tuple[str, ...]) -> Contenders:
    """Whole steps of the periodic box, as the suite runs them on one rank."""
    contenders: Contenders = {}
    for pattern in patterns:
        device = Cpu(Library(cached_library(Variant(streaming=pattern, collision=collision))))
        contenders[pattern] = partial(Simulation(Problem((edge,) * 3), device, MPI.COMM_SELF).advance, 2)
    return contenders


def race(contenders: Contenders, edge: int, rounds: int) -> Rates:
    rates = {name: np.empty(rounds + 1) for name in contenders}
    for turn in range(rounds + 1):
        for name, two_steps in contenders.items():
            start = time.thread_time()
            two_steps()
            rates[name][turn] = 2 * edge**3 / (time.thread_time() - start) / 1e6
    return {name: by_round[1:] for name, by_round in rates.items()}  # the first round warms up


def ratios(rates: Rates, pattern: str) -> tuple[float, float]:
    limit = UPDATE if Variant(streaming=pattern).in_place else COPY
    return float(np.median(rates[pattern] / rates[DEFAULT])), float(np.median(rates[pattern] / rates[limit]))


def halo_share(edge: int, blocks: str, rounds: int, *flags: str) -> float:
    """The share of a step on two ranks that is not spent in sweeps: packing, MPI, waiting and unpacking."""
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", "-bind-to", "core", sys.executable]
    command += [
        "-m",
        "scalesweep.tasks.lbm.program",
        cached_library(Variant()),
        "--steps",
        "40",
        "--warmup",
        "6",
    ]
    command += ["--domain", *[str(edge)] * 3, "--blocks", *blocks.split("x"), *flags]
    outputs = [
        subprocess.run(command, check=True, capture_output=True, text=True).stdout for _ in range(rounds)
    ]
    results = [json.loads(output.partition(RESULT_MARK)[2]) for output in outputs]
    return float(np.median([result["exchange_time"] / result["time"] for result in results]))


def report_kernels(rates: Rates) -> bool:
    print(f"{'':30}{'MLUPS':>7}{'GB/s':>7}{'x default':>11}{'of limit':>10}")
    all_met = True
    for name, by_round in rates.items():
        mlups = np.median(by_round)
        line = f"{name:30}{mlups:7.1f}{mlups * BYTES_PER_CELL / 1e3:7.1f}"
        if name in STREAMING_PATTERNS:
            speedup, share = ratios(rates, name)
            line += f"{speedup:11.2f}{share:10.0%}"
        if name in TARGETS:
            met = speedup >= TARGETS[name][0] and share >= TARGETS[name][1]
            line += f"   target {TARGETS[name][0]}x and {TARGETS[name][1]:.0%}: {'met' if met else 'MISSED'}"
            all_met &= met
        print(line, flush=True)
    return all_met


def report_halo(edge: int, rounds: int) -> bool:
    shares = {blocks: halo_share(edge, blocks, rounds) for blocks in ("1x1x2", "1x2x1", "2x1x1")}
    met = min(shares.values()) < HALO_TARGET
    print(
        "\nHalo exchange on two ranks:",
        ", ".join(f"{blocks} {share:.1%}" for blocks, share in shares.items()),
    )
    print(f"1x1x2 with overlap: {halo_share(edge, '1x1x2', rounds, '--overlap'):.1%}")
    print(
        f"target, the best without overlap under {HALO_TARGET:.0%} of a step: {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def report_collisions(peers: Contenders, edge: int, rounds: int) -> None:
    print(f"\n{'':20}{'aa MLUPS':>10}{'of limit':>10}{'pull MLUPS':>12}{'of limit':>10}")
    for collision in COLLISIONS:
        rates = race(peers | shipped(edge, collision, ("aa", "pull")), edge, rounds)
        aa, pull = (
            f"{np.median(rates[name]):10.1f}{ratios(rates, name)[1]:10.0%}" for name in ("aa", "pull")
        )
        print(f"{collision:20}{aa}  {pull}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--edge", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--halo-rounds", type=int, default=5, help="0 leaves the halo out")
    parser.add_argument("--collisions", action="store_true", help="also report each collision model")
    options = parser.parse_args()
    edge, rounds = options.edge, options.rounds

    load = os.getloadavg()[0]
    print(f"D3Q19 SRT float64, {edge}^3 cells, one core, medians of {rounds} rounds, load {load:.1f}")
    peers = limits(edge) | lbmpy_default(edge)
    met = report_kernels(race(peers | shipped(edge, "srt", STREAMING_PATTERNS), edge, rounds))
    if options.halo_rounds:
        met &= report_halo(edge, options.halo_rounds)
    if options.collisions:
        report_collisions({name: peers[name] for name in (UPDATE, COPY, DEFAULT)}, edge, rounds)
    sys.exit(not met)


if __name__ == "__main__":
    main()
