"""The SLURM job that holds a Dask worker. The rest of us import dask-jobqueue through this module."""

import asyncio
import shlex
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from distributed.deploy.spec import ProcessInterface

from scalesweep.cluster.slurm import Slurm, SlurmError

# Importing dask-jobqueue 0.9 makes Ctrl-C exit with status 0, which would also end an IPython session.
with patch("signal.signal"):
    from dask_jobqueue.slurm import SLURMCluster, SLURMJob

__all__ = ["SLURMCluster", "WorkerJob"]

_MOST_STARTS = 20


class WorkerJob(SLURMJob):
    """Submits with a clean environment, has a name of its own, and never raises into its cluster."""

    def __init__(self, scheduler: str, name: str, *, threads: int, job_name: str, **options: Any) -> None:
        self.threads = threads
        self.error: SlurmError | None = None
        self.submitted = False
        self.keep = False  # leave it running at close: it ends by itself when its steps have
        name = f"{job_name}-{uuid.uuid4().hex[:10]}"
        super().__init__(scheduler, name=name, job_name=name, **options)

    @property
    def worker_process_threads(self) -> int:
        return self.threads

    def job_script(self) -> str:
        """The shell restarts a killed worker, but not one that found no scheduler."""
        head, _, worker = super().job_script().rstrip().rpartition("\n")
        loop = [
            f"for start in {{1..{_MOST_STARTS}}}; do",
            f"    {worker}",
            "    [ $? -gt 128 ] || break",
            "done",
        ]
        return "\n".join([head, *loop, f"{shlex.quote(sys.executable)} -m scalesweep.cluster.processes\n"])

    def log_tail(self) -> str:
        for log in Path(self.log_directory).glob(f"{self.name}-*.err"):
            with suppress(OSError):
                return "\n".join(log.read_text(errors="replace").splitlines()[-10:])
        return ""

    async def start(self) -> None:
        try:
            self.job_id = await asyncio.to_thread(Slurm().submit, self.job_script())
        except SlurmError as error:
            self.error = error
        self.submitted = True
        await ProcessInterface.start(self)

    async def close(self) -> None:
        if not self.keep:
            with suppress(SlurmError):  # a worker that finds no scheduler ends by itself
                await asyncio.to_thread(Slurm().cancel, [self.name])
        await ProcessInterface.close(self)
