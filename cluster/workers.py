"""Keeps one SLURM worker while there is work for it, and none otherwise."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from scalesweep.cluster.queue_watch import QueueWatch
from scalesweep.cluster.scheduler import Job
from scalesweep.cluster.worker_job import SLURMCluster, WorkerJob
from scalesweep.cluster.worker_settings import WORK_RESOURCE
from scalesweep.model.errors import ScalesweepError
from scalesweep.model.site import Site

_TICK = 0.1
_IDLE_SECONDS = 3.0
_RECONNECT_SECONDS = 45.0  # for its job to restart a killed worker
_LONGEST_QUEUE_WAIT = 48 * 3600.0
_ADVICE = (
    "Check `[workers]` and `scheduler_host` with `scalesweep site check`, "
    'or set `workers = "local"` in the site.'
)


class WorkersUnavailable(ScalesweepError):
    """No worker will come."""


class _Demand(SchedulerPlugin):
    """The tasks that are ready for a worker or on one, and the workers that are there."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.keys: set[Key] = set()
        self.last_active = 0.0
        self.addresses: dict[Any, str] = {}

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self._scheduler.tasks.get(key)
        needs_worker = task is not None and WORK_RESOURCE in (task.resource_restrictions or ())
        if needs_worker and finish in ("no-worker", "queued", "processing"):
            self.keys.add(key)
        elif key in self.keys:
            self.keys.remove(key)
            self.last_active = time.monotonic()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.addresses[scheduler.workers[worker].name] = worker

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self.addresses = {name: address for name, address in self.addresses.items() if address != worker}


class WorkerPool:
    """Dask's own `adapt` would count the driver's waits as load, and waits for ever on a job that died."""

    def __init__(self, cluster: SLURMCluster, site: Site, queue: QueueWatch) -> None:
        self.before_start: Callable[[], None] = lambda: None  # may withdraw the tasks that want a worker
        self.on_failure: Callable[[WorkersUnavailable], None] = lambda error: None
        self.is_held: Callable[[], bool] = lambda: (
            False
        )  # an allocation that was queued for must not idle away
        self.waiting_for = ""  # SLURM's words about a worker that is not there yet
        self._cluster, self._site, self._queue = cluster, site, queue
        self._demand = _Demand(cluster.scheduler)
        self._job: WorkerJob | None = None
        self._failures = 0
        self._seconds_before = 0.0
        self._running_since: float | None = None
        self._accepting = asyncio.Event()
        self._accepting.set()
        cluster.scheduler.add_plugin(self._demand)
        self._given_up: set[str] = set()  # the names of earlier jobs
        self._tending = asyncio.create_task(self._tend())
        self._dismissing = asyncio.create_task(self._dismiss_strays())

    @property
    def job_name(self) -> str:
        return "" if self._job is None else str(self._job.name)

    @property
    def seconds_ended(self) -> float:
        """How long the workers that are gone have run."""
        return self._seconds_before

    @property
    def seconds_used(self) -> float:
        since = self._running_since
        return self._seconds_before + (0.0 if since is None else time.monotonic() - since)

    def replace(self, job_id: str) -> bool:
        """End this job once it has finished what it has, as it takes no more. True if that is news."""
        is_news = self._job is not None and self._job.job_id == job_id and self._accepting.is_set()
        if is_news:
            self._accepting.clear()
        return is_news

    async def accepting(self) -> None:
        if self._job is not None and self._has_ended(self._job):
            self._accepting.clear()
        await self._accepting.wait()

    def close(self, keep_running: bool) -> None:
        self._tending.cancel()
        self._dismissing.cancel()
        if self._job is not None:
            self._job.keep = keep_running and self._running_since is not None

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(_TICK)
            if self._demand.keys:
                self.before_start()
                await asyncio.sleep(_TICK)
            if not self._demand.keys:
                continue
            try:
                await self._live_one_job()
            except WorkersUnavailable as error:
                self._failures = 0
                self.on_failure(error)
                await asyncio.sleep(_IDLE_SECONDS)  # for the tasks to be withdrawn

    async def _dismiss_strays(self) -> None:
        """A worker may connect after its job has ended. It would take tasks that it cannot launch."""
        while True:
            await asyncio.sleep(5 * _TICK)
            if strays := self._given_up.intersection(self._demand.addresses):
                await self._cluster.scheduler.retire_workers(names=list(strays), close_workers=True)

    async def _live_one_job(self) -> None:
        self._cluster.scale(jobs=1)
        await self._cluster
        job = self._job = next(iter(self._cluster.workers.values()))
        try:
            if job.error is not None and not job.error.transient:
                raise WorkersUnavailable(f"SLURM refused the worker's job. {job.error}\n{_ADVICE}")
            self._queue.hurry()
            if await self._connects(job):
                self._failures = 0
                await self._serve(job)
        finally:
            self._seconds_before, self._running_since = self.seconds_used, None
            self.waiting_for, self._job = "", None
            self._given_up.add(job.name)
            self._accepting.set()
            if not self._tending.cancelling():
                self._cluster.scale(jobs=0)
                await self._cluster

    async def _connects(self, job: WorkerJob) -> bool:
        submitted = time.monotonic()
        while job.name not in self._demand.addresses:
            if not self._demand.keys:
                return False
            answer = asyncio.ensure_future(self._queue.next())
            while not answer.done() and self._demand.keys and job.name not in self._demand.addresses:
                await asyncio.wait([answer], timeout=_TICK)
            if answer.cancel() or job.name in self._demand.addresses:
                continue
            shown = next(iter(answer.result().named(job.name)), None)
            if shown is None or shown.ending:
                await self._note_loss(job, shown)
                return False
            self._check_patience(job, shown, time.monotonic() - submitted)
        self._running_since = self._running_since or time.monotonic()
        self.waiting_for = ""
        return True

    def _check_patience(self, job: WorkerJob, shown: Job, waited: float) -> None:
        self.waiting_for = f"waiting for a worker: job {shown.id} is {shown.words}"
        if not shown.queued:
            self._running_since = self._running_since or time.monotonic() - shown.seconds
        if shown.queued and waited > (self._site.max_queue_wait or _LONGEST_QUEUE_WAIT):
            raise self._unavailable(job, f"is still {shown.words} after {waited:.0f} s")
        if not shown.queued and shown.seconds > self._site.worker_timeout:
            raise self._unavailable(
                job, f"has been {shown.words} for {shown.seconds:.0f} s without connecting"
            )

    async def _note_loss(self, job: WorkerJob, shown: Job | None) -> None:
        if shown is None and job.error is not None:  # an outage or a submit limit, which will pass
            self.waiting_for = f"waiting to submit a worker: {job.error}"
            await asyncio.sleep(self._site.poll_interval)
            return
        self._failures += 1
        if self._failures > self._site.retries:
            raise self._unavailable(job, f"ended {shown.words if shown else 'unseen'} before it connected")

    def _unavailable(self, job: WorkerJob, what: str) -> WorkersUnavailable:
        log = f"\nIts log ends:\n{tail}" if (tail := job.log_tail()) else ""
        address = self._cluster.scheduler_address
        return WorkersUnavailable(f"No worker reached {address}: job {job.job_id} {what}.{log}\n{_ADVICE}")

    async def _serve(self, job: WorkerJob) -> None:
        while await self._is_connected(job):
            if self._has_ended(job) or self._is_spare():
                # This moves any result that is still needed to the driver.
                await self._cluster.scheduler.retire_workers(names=[job.name], close_workers=True)
                return
            await asyncio.sleep(_TICK)

    def _is_spare(self) -> bool:
        idle = 0.0 if self._demand.keys else time.monotonic() - self._demand.last_active
        if not self._accepting.is_set():
            return idle > 10 * _TICK
        return idle > _IDLE_SECONDS and not self.is_held()

    def _has_ended(self, job: WorkerJob) -> bool:
        """A worker can outlive its job, and no step would start there. A fault brings a fresh queue."""
        return any(
            shown.ending or shown.state == "COMPLETING" for shown in self._queue.latest.named(job.name)
        )

    async def _is_connected(self, job: WorkerJob) -> bool:
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while job.name not in self._demand.addresses:
            self._queue.hurry()
            if not any(shown.ending is None for shown in (await self._queue.next()).named(job.name)):
                return False
            if time.monotonic() > deadline and job.name not in self._demand.addresses:
                job.keep = True  # steps may still run in it
                return False
        return True
