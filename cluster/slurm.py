"""SLURM, through its commands."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress

from scalesweep.cluster.scheduler import Ending, Job, SchedulerError

SlurmError = SchedulerError

# A job's own variables would reshape the jobs that it submits, and SQUEUE_* ones hide live jobs.
_LEAKING = re.compile(
    r"(SLURM|SLURMD|SRUN|SBATCH|SQUEUE|SCANCEL|SACCT|PMI|PMIX|DASK_INTERNAL)_.*"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_KEPT = frozenset({"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"})

OUTAGE = re.compile(
    "Unable to contact slurm controller|Socket timed out|Unable to confirm allocation|Zero Bytes were"
    "|Connection (?:refused|reset)|Communication connection failure|Transport endpoint"
    "|temporarily (?:unable|unavailable|disabled)|in standby mode|Unexpected (?:missing socket|message)"
)
SUBMIT_LIMIT = re.compile(r"(?:Max|Grp)Submit\w*")
_ENDINGS: dict[str, Ending] = {
    "COMPLETED": "exited",
    "FAILED": "exited",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "OUT_OF_MEMORY": "out_of_memory",
    "CANCELLED": "cancelled",
    "NODE_FAIL": "fault",
    "BOOT_FAIL": "fault",
    "PREEMPTED": "fault",
}
_QUEUED = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"})
_IDS_PER_CALL = 500


def clean_environment() -> dict[str, str]:
    """This process's environment, less what must not reach a SLURM command."""
    return {
        name: value for name, value in os.environ.items() if name in _KEPT or not _LEAKING.fullmatch(name)
    }


def call(argv: Sequence[str], stdin: str | None = None, timeout: float = 60) -> str:
    """Run a SLURM command and return what it printed."""
    try:
        done = subprocess.run(
            argv,
            input=os.fsencode(stdin or ""),
            env=clean_environment(),
            capture_output=True,
            timeout=timeout,
            start_new_session=True,  # Ctrl-C is for the driver, and must not cut an sbatch short
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} gave no answer in {timeout:g} s", transient=True) from None
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        raise SlurmError(f"{argv[0]} cannot be run: {error.strerror}", transient=not missing) from None
    if done.returncode:
        output = (done.stderr + done.stdout).decode(errors="replace").strip()
        transient = done.returncode < 0 or bool(OUTAGE.search(output) or SUBMIT_LIMIT.search(output))
        raise SlurmError(f"{argv[0]} exited with {done.returncode}: {output}", output, transient)
    return done.stdout.decode(errors="replace")


class Slurm:
    """The Scheduler interface for SLURM. Only `find` needs accounting."""

    def submit(self, script: str) -> str:
        output = call(["sbatch", "--parsable"], script)
        # A site's wrapper may print notices, with numbers in them, around the id.
        ids = re.findall(
            r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", output, re.MULTILINE
        )
        if not ids:
            raise SlurmError(f"sbatch printed no job id: {output.strip()}", output, transient=True)
        return str(ids[-1])

    def poll(self) -> list[Job]:
        # Not by id, since one forgotten id fails the whole call; and unfolded, since long arrays are cut off.
        argv = ["squeue", "--me", "--all", "--noheader", "--array", "--states=all", "--format=%i|%T|%M|%r|%j"]
        return _jobs(call(argv))

    def find(self, name: str) -> list[Job]:
        fields = "--format=JobID,State,Elapsed,Reason,JobName"
        with suppress(SlurmError):
            return _jobs(call(["sacct", "-XnP", "--starttime=now-14days", f"--name={name}", fields]))
        return []

    def cancel(self, names: Iterable[str]) -> None:
        wanted = set(names)
        ids = [job.id for job in self.poll() if job.name in wanted and job.ending is None]
        steps = call(["squeue", "--me", "--all", "--noheader", "--steps", "--format=%i|%j"]).splitlines()
        ids += [step for step, _, name in (line.partition("|") for line in steps) if name in wanted]
        for start in range(0, len(ids), _IDS_PER_CALL):
            try:
                call(["scancel", *ids[start : start + _IDS_PER_CALL]])
            except SlurmError as error:
                if error.transient:  # any other failure is about a job that has just ended
                    raise


def cluster_name() -> str:
    """The cluster's name, or nothing while the controller is away."""
    with suppress(SlurmError):
        if found := re.search(
            r"^ClusterName\s*=\s*(\S+)", call(["scontrol", "show", "config"]), re.MULTILINE
        ):
            return found[1]
    return ""


def host_names(node_list: str) -> list[str]:
    """Unfold a list such as `gpu[01-03,7],login1`."""
    names = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", node_list):
        if not (folded := re.fullmatch(r"([^\[]*)\[([\d,-]+)\](.*)", item)):
            names.append(item)
            continue
        prefix, spans, rest = folded.groups()
        for first, _, last in (span.partition("-") for span in spans.split(",")):
            for number in range(int(first), int(last or first) + 1):
                names += host_names(f"{prefix}{number:0{len(first)}}{rest}")
    return names


def clock_seconds(text: str) -> float:
    """Seconds in a time as SLURM prints it, `[days-][hours:]minutes:seconds`."""
    if text == "UNLIMITED":
        return float("inf")
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return 0.0
    return float(
        sum(int(n or 0) * unit for n, unit in zip(parts.groups(), (86400, 3600, 60, 1), strict=True))
    )


def _jobs(output: str) -> list[Job]:
    jobs = []
    for line in output.splitlines():
        if fields := re.fullmatch(r"(\d[\d_+]*)\|([A-Z_]+)[^|]*\|([^|]*)\|([^|]*)\|(.*)", line.strip()):
            job_id, state, elapsed, reason, name = fields.groups()
            reason = "" if reason == "None" else reason
            seconds = clock_seconds(elapsed)
            jobs.append(Job(job_id, name, state, reason, seconds, state in _QUEUED, _ENDINGS.get(state)))
    return jobs
