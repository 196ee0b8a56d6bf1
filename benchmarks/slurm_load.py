"""What a study asks of the login node and of SLURM, on a real, disposable cluster.

    python benchmarks/slurm_load.py [queue] [calls] [packing] [--shrink N]

queue     the driver's threads, processes and memory while 10 and then 1,000 jobs wait, and its worker jobs
calls     the SLURM commands that 200 runs take, in both placements
packing   the time of 100 one-second runs, `packed` against `batch`

Sites keep the default `poll_interval`. This cluster starts a job within a second, as no real one does.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from measuring import SCALESWEEP, Table, compile_bytecode, measure, use_test_support, write_campaign

SLURM_COMMANDS = ("sbatch", "srun", "squeue", "scancel", "scontrol", "sacct", "sinfo")
PLACEMENTS = ("batch", "packed")
WATCH_SECONDS = 60
NODES = 2


def run_command(slurm: Any, folder: Path, runs: int, command: str, **site: Any) -> list[str]:
    campaign = write_campaign(folder, runs, command)
    site_file = slurm.site_file(folder, poll_interval=None, allocation_nodes=NODES, **site)
    return [*SCALESWEEP, "run", str(campaign), f"--site={site_file}", f"--out={folder / 'results'}"]


@contextmanager
def logged_calls(folder: Path) -> Iterator[Path]:
    """Puts scripts on PATH that write their name to a log and then become the real command."""
    (scripts := folder / "bin").mkdir(parents=True)
    (log := folder / "calls").touch()
    for name in SLURM_COMMANDS:
        real = shlex.quote(shutil.which(name) or name)
        (scripts / name).write_text(f'#!/bin/sh\necho {name} >>{shlex.quote(str(log))}\nexec {real} "$@"\n')
        (scripts / name).chmod(0o755)
    path = os.environ["PATH"]
    os.environ["PATH"] = f"{scripts}{os.pathsep}{path}"
    try:
        yield log
    finally:
        os.environ["PATH"] = path


def hold_queue(table: Table, slurm: Any, folder: Path, shrink: int) -> None:
    for jobs in (10, 1000 // shrink):
        site = {"max_jobs": jobs, "directives": {"hold": True}}
        argv = run_command(slurm, folder / str(jobs), jobs, "echo time=1.0", **site)
        with logged_calls(folder / str(jobs)) as log:
            quiet = subprocess.DEVNULL
            driver = psutil.Popen([*argv, "--no-canary"], stdout=quiet, stderr=quiet)
        try:
            _watch_waiting(table, slurm, driver, log, jobs, WATCH_SECONDS if jobs > 10 else 5)
        finally:
            driver.kill()
            driver.wait()
            slurm.cancel_all()


def _watch_waiting(
    table: Table, slurm: Any, driver: psutil.Popen, log: Path, jobs: int, seconds: int
) -> None:
    start = time.monotonic()
    while len(slurm.squeue("--partition=batch")) < jobs:
        if driver.poll() is not None or time.monotonic() - start > 60 + jobs:
            sys.exit(f"The driver did not submit its {jobs} jobs.")
        time.sleep(1)
    table.row(f"{jobs:,} queued: time to submit them", time.monotonic() - start, "s")
    time.sleep(10)  # for the worker to find that it is idle
    calls, cpu = len(log.read_text().split()), sum(driver.cpu_times()[:2])
    samples = []
    for _ in range(seconds):
        time.sleep(1)
        workers = len(slurm.squeue("--partition=service"))
        samples.append((workers, driver.num_threads(), len(driver.children(True)), driver.memory_info().rss))
    workers, threads, children, memory = map(max, zip(*samples, strict=True))
    table.row(f"{jobs:,} queued: worker jobs", workers, most=0)
    table.row(f"{jobs:,} queued: threads of the driver", threads)
    table.row(f"{jobs:,} queued: its child processes, at most", children)
    table.row(f"{jobs:,} queued: its memory", memory // 2**20, "MB", most=500)
    table.row(f"{jobs:,} queued: its CPU time in {seconds} s", sum(driver.cpu_times()[:2]) - cpu, "s")
    table.row(f"{jobs:,} queued: SLURM calls in {seconds} s", len(log.read_text().split()) - calls)


def count_calls(table: Table, slurm: Any, folder: Path, shrink: int) -> None:
    runs = 200 // shrink
    for placement in PLACEMENTS:
        argv = run_command(slurm, folder / placement, runs, "echo time=1.0", placement=placement)
        with logged_calls(folder / placement) as log:
            seconds = measure(argv).seconds
        calls = Counter(log.read_text().split())
        table.row(f"{runs} runs, {placement}: time", seconds, "s")
        for name, count in calls.most_common():
            table.row(f"{runs} runs, {placement}: {name}", count)
        table.row(f"{runs} runs, {placement}: calls per run", calls.total() / runs)


def time_packing(table: Table, slurm: Any, folder: Path, shrink: int) -> None:
    """Both placements have the same nodes. A timed run takes one of them, and a shared run one core."""
    runs = 100 // shrink
    for kind, exclusive in (("timed", "true"), ("shared", "false")):
        seconds = {}
        for placement in PLACEMENTS:
            command = "sh -c 'sleep 1; echo time=1.0'"
            argv = run_command(slurm, folder / kind / placement, runs, command, placement=placement)
            seconds[placement] = measure([*argv, f"--set=run.exclusive={exclusive}"]).seconds
            table.row(f"{runs} {kind} one-second runs, {placement}", seconds[placement], "s")
        table.row(f"{runs} {kind} one-second runs, batch / packed", seconds["batch"] / seconds["packed"], "x")


SECTIONS = {"queue": hold_queue, "calls": count_calls, "packing": time_packing}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    parser.add_argument("--shrink", type=int, choices=[1, 10], default=1, help="divide all sizes by this")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"there is no section {unknown.pop()!r}")
    compile_bytecode()
    use_test_support()
    from support.slurm import temporary_slurm

    table = Table()
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder, temporary_slurm(accounting=False) as slurm:
            SECTIONS[name](table, slurm, Path(folder), arguments.shrink)
    return int(table.missed)


if __name__ == "__main__":
    sys.exit(main())
