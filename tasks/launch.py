"""Starts an attempt. Dask may call a task again at any time, so all of this is safe to call twice."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

from scalesweep.cluster import processes
from scalesweep.cluster.directives import job_directives, render
from scalesweep.cluster.slurm import Slurm, SlurmError, call, clock_seconds, host_names
from scalesweep.tasks.journal import Journal, read_journal
from scalesweep.tasks.order import Order
from scalesweep.tasks.script import Script

STEP_MARGIN_SECONDS = 15.0


@dataclass(frozen=True, slots=True)
class Launch:
    """What a launch knows. With nothing set, the attempt may or may not be under way somewhere."""

    command: tuple[str, ...] = ()
    job_id: str = ""
    refusal: str = ""  # SLURM will never take this job
    delay: str = ""  # why sbatch failed this time
    out_of_time: bool = False  # the allocation `job_id` would end first
    journal: Journal | None = None  # set once the script has ended on this worker's machine


def launch(order: Order) -> Launch:
    """Submit a job and return, or run the script here to its end."""
    if order.route != "batch":
        return _run_here(order)
    try:
        order.submitted_mark.touch(exist_ok=False)
    except FileExistsError:
        return Launch(Script(order).command())
    return submit(order)


def submit(order: Order) -> Launch:
    output = str(order.folder / "stderr")
    directives = job_directives(
        order.work, order.site, name=order.name, output=output, seconds=order.work.time_limit
    )
    script = Script(order)
    text = script.text(render(directives | {"open-mode": "append"}))
    try:
        return Launch(script.command(), Slurm().submit(text))
    except SlurmError as error:
        if error.transient:
            return Launch(script.command(), delay=str(error))
        return Launch(script.command(), refusal=str(error))


def runs_here(order: Order, journal: Journal) -> bool:
    """Whether the script that wrote `journal` is alive on this machine."""
    return journal.pid is not None and processes.is_alive(journal.pid, order.name)


def _run_here(order: Order) -> Launch:
    job = os.environ.get("SLURM_JOB_ID", "") if order.site.scheduler == "slurm" else ""
    script = Script(order, _step_nodes(order))
    journal = read_journal(order.journal)
    if journal is None:
        if order.route == "packed" and _seconds_left(job) < order.work.longest + STEP_MARGIN_SECONDS:
            return Launch(job_id=job, out_of_time=True)
        _execute(script.text(), order)
        journal = read_journal(order.journal) or Journal()
    elif (journal.host, journal.job) != (socket.gethostname(), job):
        return Launch(script.command())
    if not journal.is_over:  # an earlier call started it
        while runs_here(order, journal):
            time.sleep(0.1)
        journal = read_journal(order.journal) or journal
    if journal.code != 0:
        processes.end_attempts({order.name})
    return Launch(script.command(), job, journal=journal)


def _execute(text: str, order: Order) -> None:
    """In a session of its own, so that the run outlives its worker and a dropped connection."""
    with tempfile.TemporaryFile() as file:
        file.write(os.fsencode(text))
        file.seek(0)
        with _on_cores(order.seat.cores if order.route == "process" else ()):
            script = subprocess.Popen(
                ["bash", f"/dev/fd/{file.fileno()}"],
                env=os.environb | {processes.MARK.encode(): order.name.encode()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[file.fileno()],
                start_new_session=True,
            )
    script.wait()


@contextmanager
def _on_cores(cores: Sequence[int]) -> Iterator[None]:
    """A child inherits the cores of the thread that starts it."""
    if not cores or not hasattr(os, "sched_setaffinity"):
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _step_nodes(order: Order) -> list[str]:
    if order.route != "packed":
        return []
    names = host_names(os.environ["SLURM_JOB_NODELIST"])
    return [names[index] for index in order.seat.nodes]


def _seconds_left(job: str) -> float:
    return _allocation_end(job) - time.monotonic()


@cache
def _allocation_end(job: str) -> float:
    while True:  # no step can start during an outage anyway
        asked = time.monotonic()
        with suppress(SlurmError):
            left = call(["squeue", "--noheader", f"--jobs={job}", "--format=%L"]).split()
            return asked + clock_seconds(left[-1]) if left else asked
        time.sleep(5)
