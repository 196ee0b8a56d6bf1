"""How an attempt ended, judged from its journal, SLURM's state and its stderr, in that order of trust."""

import re
import signal
from dataclasses import dataclass, field
from typing import Literal

from scalesweep.cluster.scheduler import Job
from scalesweep.cluster.slurm import OUTAGE
from scalesweep.tasks.extract import tail
from scalesweep.tasks.journal import Journal
from scalesweep.tasks.order import Order

Verdict = Literal[
    "exited", "failed", "timeout", "out_of_memory", "cancelled", "fault", "out_of_time", "unlaunched"
]

# SLURM 22.05 says this of steps in an allocation that has lived through a restart of the controller.
BROKEN_ALLOCATION = "Memory required by task is not available"
# Only SLURM's own lines count: a program may print "Connection refused" too.
_SLURM_ENDED = r"\*\*\* (?:JOB|STEP) .* DUE TO "
_MACHINE_FAULT = re.compile(
    rf"{_SLURM_ENDED}(?:NODE FAILURE|PREEMPTION|JOB REQUEUE)|srun: .*Node failure on \S+"
)
_JOB_OVER = r"Slurm job \d+ has expired|already completing or completed"
_NO_STEP = re.compile(f"srun: .*(?:{OUTAGE.pattern}|{_JOB_OVER}|{BROKEN_ALLOCATION})")
_OUT_OF_MEMORY = re.compile(
    r"oom[-_]kill|out.of.memory(?! ?rows)|Exceeded (?:job|step) memory limit|std::bad_alloc|\bMemoryError\b"
    r"|cudaErrorMemoryAllocation|hipErrorOutOfMemory",
    re.IGNORECASE,
)
_STAGES = {"setup": "a `setup` line", "before": "a `before` command", "after": "an `after` command"}


@dataclass(frozen=True, slots=True)
class Outcome:
    """`exited` means with status 0. A `fault` is the machine's, and worth another attempt."""

    verdict: Verdict
    reason: str = ""
    journal: Journal = field(default_factory=Journal)
    job_id: str = ""
    seconds_held: float = 0.0
    command: tuple[str, ...] = ()


def judge(
    order: Order, journal: Journal | None, job: Job | None = None, command: tuple[str, ...] = ()
) -> Outcome:
    """`job` is the attempt's own job, or the worker's job that it ran inside."""
    journal = journal or Journal()
    verdict, reason = _verdict(order, journal, job)
    last = journal.ended or journal.stopped or journal.started or journal.claimed
    seconds = last - journal.claimed if last and journal.claimed else 0.0
    if order.route == "batch" and job is not None:
        seconds = max(seconds, job.seconds)
    return Outcome(verdict, reason, journal, journal.job or (job.id if job else ""), seconds, command)


def _verdict(order: Order, journal: Journal, job: Job | None) -> tuple[Verdict, str]:
    if journal.spoiled:
        return "fault", journal.spoiled
    if journal.code == 0:
        if order.route == "batch" and job is not None and job.ending == "fault":  # it may have stopped early
            return "fault", f"job {job.id} ended {job.words}"
        if order.site.scheduler == "slurm" and (sign := _MACHINE_FAULT.search(tail(order.folder / "stderr"))):
            return "fault", f"SLURM said: {sign[0]}"  # srun exits with 0 when its only node dies
        return "exited", ""
    if journal.cancelled:
        return "cancelled", journal.cancelled
    too_slow: tuple[Verdict, str] = "timeout", f"ran past its time limit of {order.work.time_limit:g} s"
    if _hit_our_limit(order, journal):
        return too_slow
    if job is not None and job.ending is not None:
        if job.ending == "fault" or order.route != "batch":
            return "fault", f"job {job.id} ended {job.words}"
        if job.ending == "timeout":
            return too_slow
        if job.ending in ("cancelled", "out_of_memory"):
            return job.ending, f"job {job.id} ended {job.words}"
    stderr = tail(order.folder / "stderr", 100)
    if order.site.scheduler == "slurm":
        if sign := _MACHINE_FAULT.search(stderr) or (None if journal.step else _NO_STEP.search(stderr)):
            return "fault", f"SLURM said: {sign[0]}"
        if re.search(f"{_SLURM_ENDED}TIME LIMIT", stderr):
            return too_slow if order.route == "batch" else ("fault", "its worker's job ran out of time")
    if sign := _OUT_OF_MEMORY.search(stderr):
        return "out_of_memory", f"ran out of memory ({sign[0]})"
    if journal.code is not None:
        return "failed", f"{_STAGES.get(journal.stage, 'the command')} {_describe_exit(journal.code)}"
    if (
        journal.claimed
        and journal.modules is None
        and order.setup
        and (job is None or job.ending == "exited")
    ):
        return "failed", "a `setup` line ended the script"
    where = f"job {job.id} ended {job.words}" if job else "its script ended"
    return "fault", f"{where} without {'an exit status' if journal.claimed else 'starting'}"


def _hit_our_limit(order: Order, journal: Journal) -> bool:
    """`timeout` exits with 124, or 137 if it had to kill; but so may a program."""
    if journal.code not in (124, 128 + signal.SIGKILL) or journal.ended is None:
        return False
    began = {"command": journal.started, "after": journal.stopped}.get(journal.stage, journal.claimed)
    return began is not None and journal.ended - began >= order.work.time_limit


def _describe_exit(code: int) -> str:
    if code - 128 in set(signal.Signals):
        return f"exited with status {code} ({signal.Signals(code - 128).name})"
    hint = {126: " (not executable)", 127: " (not found)"}.get(code, "")
    return f"exited with status {code}{hint}"
