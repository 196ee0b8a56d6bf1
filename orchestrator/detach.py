"""Starts the same driver where a logout cannot reach it."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence

from scalesweep.cluster.dask_cluster import SCHEDULER_HOST_VARIABLE
from scalesweep.cluster.directives import literal_pattern, render
from scalesweep.cluster.partitions import read_partitions
from scalesweep.cluster.slurm import Slurm
from scalesweep.cluster.worker_settings import worker_settings
from scalesweep.gate.refusals import refuse_impossible
from scalesweep.model.durations import slurm_time
from scalesweep.model.errors import ScalesweepError
from scalesweep.model.plan import PlanData
from scalesweep.model.writing import StorageError
from scalesweep.results.folder import Folder
from scalesweep.results.items import Items
from scalesweep.results.lock import DriverLock, FolderBusy
from scalesweep.results.resume import resume

LOG_FILE = "driver.log"
_STARTED = b"Dashboard:"
_LONGEST_DRIVER_JOB = 7 * 86400.0


def detach(plan: PlanData, folder: Folder, arguments: Sequence[str], check_changes: bool) -> str:
    """`arguments` are those of `scalesweep`. Returns what to say, once the driver has accepted them."""
    command = [sys.executable, "-P", "-m", "scalesweep", *arguments]
    in_job = plan.site.detach == "batch"
    started = _as_job(plan, folder, command, check_changes) if in_job else _in_background(folder, command)
    path = shlex.quote(str(folder.path))
    return (
        f"{started}\nYou can log out. Its log is {folder.path / LOG_FILE}\n"
        f"  to look:    scalesweep status {path}\n  to end it:  scalesweep cancel {path}"
    )


def _in_background(folder: Folder, command: list[str]) -> str:
    DriverLock(folder.path).release()
    try:
        log = (folder.path / LOG_FILE).open("ab")
    except OSError as error:
        raise StorageError(folder.path, error) from error
    with log, (folder.path / LOG_FILE).open("rb") as reader:
        reader.seek(0, os.SEEK_END)
        driver = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        said = b""
        while _STARTED not in said and driver.poll() is None:
            time.sleep(0.1)
            said += reader.read()
        said += reader.read()
    text = said.decode(errors="replace").strip()
    if _STARTED not in said:
        raise ScalesweepError(text.removeprefix("scalesweep: "))
    dashboard = text[text.index(_STARTED.decode()) :].splitlines()[:2]
    return "\n".join([f"The driver runs in the background as pid {driver.pid}.", *dashboard])


def _as_job(plan: PlanData, folder: Folder, command: list[str], check_changes: bool) -> str:
    items, slurm = Items(plan), Slurm()
    refuse_impossible(items, list(items.runs.values()), folder)
    with DriverLock(folder.path):
        for job in slurm.poll():
            if job.name == folder.driver_job_name and job.ending is None:
                cause = f"another driver is {job.words} as job {job.id}"
                raise FolderBusy(cause, file=folder.path, fix="Wait for it, or `scalesweep cancel` it.")
        if check_changes:
            resume(items, folder)
        folder.save_state()
        folder.save_plan(plan, None)
    return f"The driver is SLURM job {slurm.submit(_driver_script(plan, folder, command))}."


def _driver_script(plan: PlanData, folder: Folder, command: list[str]) -> str:
    site = plan.site
    settings = worker_settings(site) | (site.workers if isinstance(site.workers, dict) else {})
    partitions = read_partitions()
    default = next((partition for partition in partitions.values() if partition.is_default), None)
    partition = partitions.get(settings["queue"], default)
    directives = {
        "job-name": folder.driver_job_name,
        "partition": settings["queue"],
        "account": settings["account"],
        "ntasks": "1",
        "mem": "2G",
        "time": slurm_time(min(_LONGEST_DRIVER_JOB, partition.max_seconds if partition else 86400.0)),
        "output": literal_pattern(str(folder.path / LOG_FILE)),
        "open-mode": "append",
        "no-requeue": True,  # it would repeat --rerun
    }
    if settings["queue"] == site.partition:
        directives |= {"qos": site.qos, "reservation": site.reservation}
    return "\n".join(
        [
            "#!/bin/bash",
            *render({key: value for key, value in directives.items() if value}),
            f"cd {shlex.quote(os.getcwd())} || exit",
            f'export {SCHEDULER_HOST_VARIABLE}="{site.worker_host or "$(uname -n)"}"',
            f"exec {shlex.join(command)}\n",
        ]
    )
