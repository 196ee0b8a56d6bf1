"""Waits for an attempt to end, holding no thread, process or allocation."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from scalesweep.cluster.processes import end_attempts
from scalesweep.cluster.queue_watch import QueueWatch
from scalesweep.cluster.scheduler import Job, SchedulerError
from scalesweep.model.record import Record
from scalesweep.tasks.journal import Journal, read_fresh_journal, seal
from scalesweep.tasks.launch import Launch, runs_here, submit
from scalesweep.tasks.order import Order
from scalesweep.tasks.outcome import Outcome, judge

_LOOK_SECONDS = 0.25
_LATE_JOURNAL_SECONDS = {"COMPLETED": 90.0}  # SLURM saw it succeed, so the journal must be on its way
_LATE_SECONDS = 10.0
_KILLED = (None, 137, 143)


class Waiter:
    """`report` hears the job's id, whether it is queued or running, and why."""

    def __init__(
        self, order: Order, intent: Record, queue: QueueWatch, report: Callable[[str, str, str], None]
    ) -> None:
        self._order, self._queue, self._report = order, queue, report
        self._job_id, self._repeat = intent.job_id, intent.repeat
        self._since = intent.submitted or time.time()

    async def outcome(self, launch: Launch | None) -> Outcome:
        """With no `launch`, it follows what may be under way, and submits nothing past the gate."""
        if launch is None:
            if not await self._was_launched():
                return Outcome("unlaunched")
            launch = Launch()
        if launch.out_of_time:
            return Outcome("out_of_time", job_id=launch.job_id)
        outcome = await (self._of_job(launch) if self._order.route == "batch" else self._of_script(launch))
        return replace(outcome, command=launch.command)

    async def _was_launched(self) -> bool:
        if self._job_id or read_fresh_journal(self._order.journal):
            return True
        self._queue.hurry()
        if self._order.route != "batch" or not await self._shows_up():
            return False
        jobs = self._queue.latest.named(self._order.name)
        self._job_id = next((job.id for job in jobs if job.serves(self._repeat)), "")
        return True

    async def _of_job(self, launch: Launch) -> Outcome:
        order = self._order
        self._job_id = launch.job_id or self._job_id
        journal = None if launch.job_id else read_fresh_journal(order.journal)
        if journal and journal.cancelled:
            return judge(order, journal)
        if not (self._job_id or journal or launch.refusal):
            launch = await self._ensure_submitted(launch)
        if launch.refusal:
            return Outcome("failed", launch.refusal)
        self._report(self._job_id, "queued", "")
        self._queue.hurry()
        while live := [job for job in await self._jobs() if job.ending is None]:
            job = min(live, key=lambda job: job.queued)
            self._report(job.id, "queued" if job.queued else "running", job.reason if job.queued else "")
            if job.queued and "_" not in job.id and await self._gives_up(job.words):
                return judge(order, read_fresh_journal(order.journal), job)
        ended = self._queue.latest.named(order.name)
        journal = read_fresh_journal(order.journal)
        if not ended and not (journal and journal.code == 0):
            ended = await asyncio.to_thread(self._queue.scheduler.find, order.name)
        ended = [job for job in ended if job.serves(self._repeat)]
        ours = max(ended, key=lambda job: bool(journal and job.id == journal.job), default=None)
        return judge(order, await self._late_journal(ours), ours)

    async def _jobs(self) -> list[Job]:
        return [job for job in (await self._queue.next()).named(self._order.name) if job.serves(self._repeat)]

    async def _ensure_submitted(self, launch: Launch) -> Launch:
        """A failed or interrupted sbatch may have queued its job, so look before trying again."""
        self._report("", "queued", launch.delay)
        self._queue.hurry()
        if await self._shows_up():
            return launch
        async with self._queue.resubmitting:  # under a submit limit one caller knocks, not all
            while not (self._queue.latest.named(self._order.name) or await self._gives_up(launch.delay)):
                launch = await asyncio.to_thread(submit, self._order)
                self._job_id = launch.job_id
                if not launch.delay:
                    break
                self._report("", "queued", launch.delay)
                if await self._shows_up():
                    break
        return launch

    async def _shows_up(self) -> bool:
        """Two polls, since a controller that wakes may answer one before it serves a waiting sbatch."""
        return bool(await self._jobs() or await self._jobs() or read_fresh_journal(self._order.journal))

    async def _gives_up(self, why: str) -> bool:
        limit = self._order.site.max_queue_wait
        if limit is None or time.time() - self._since <= limit:
            return False
        seal(self._order.journal, f"gave up after max_queue_wait of {limit:g} s: {why}")
        await self._cancel()
        return True

    async def _cancel(self) -> None:
        while True:
            with suppress(SchedulerError):
                return await asyncio.to_thread(self._queue.scheduler.cancel, [self._order.name])
            await self._queue.next()

    async def _late_journal(self, job: Job | None) -> Journal | None:
        """A shared file system may show the journal's last line some time after the job's end."""
        wrote_it = job is None or job.ending == "exited"
        patience = _LATE_JOURNAL_SECONDS.get(job.state if job else "", _LATE_SECONDS) if wrote_it else 0.0
        deadline = time.monotonic() + patience
        while True:
            journal = read_fresh_journal(self._order.journal)
            if (journal and journal.is_over) or time.monotonic() >= deadline:
                return journal
            await asyncio.sleep(1)

    async def _of_script(self, launch: Launch) -> Outcome:
        order = self._order
        journal = launch.journal or await self._follow_script()
        if journal is None or journal.code not in _KILLED or journal.cancelled:
            return judge(order, journal)
        job = None
        if order.site.scheduler == "slurm" and journal.job:  # did the worker's job end under it?
            self._queue.hurry()
            job = (await self._queue.next()).with_id(journal.job) or Job(journal.job, "", "unseen")
            job = None if job.state == "RUNNING" else replace(job, ending="fault")
            await self._cancel()
        await asyncio.to_thread(end_attempts, {order.name})
        return judge(order, journal, job)

    async def _follow_script(self) -> Journal | None:
        """It was started by a worker or a driver that has gone."""
        while (journal := read_fresh_journal(self._order.journal)) and not journal.is_over:
            if not await self._may_be_alive(journal):
                return read_fresh_journal(self._order.journal)
            await asyncio.sleep(_LOOK_SECONDS)
        return journal

    async def _may_be_alive(self, journal: Journal) -> bool:
        order = self._order
        if journal.host == socket.gethostname():
            return runs_here(order, journal)
        if journal.job:
            job = (await self._queue.next()).with_id(journal.job)
            if job is None or job.ending is not None:
                await self._late_journal(job)
            return job is not None and job.ending is None
        longest = order.work.longest if journal.claimed else 0.0
        return time.time() < order.journal.stat().st_mtime + longest + _LATE_SECONDS
