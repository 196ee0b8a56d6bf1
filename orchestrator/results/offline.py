"""`status`, `collect` and `cancel`: they need only the folder, whether or not its driver lives."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING

from scalesweep.cluster.processes import end_attempts
from scalesweep.cluster.queue_watch import Queue
from scalesweep.cluster.scheduler import SchedulerError
from scalesweep.cluster.slurm import Slurm
from scalesweep.model.errors import ScalesweepError
from scalesweep.model.progress import Progress
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.model.writing import write_text
from scalesweep.results.fingerprint import Fingerprints
from scalesweep.results.folder import Folder, blank_record
from scalesweep.results.items import Item, Items
from scalesweep.results.lock import DriverLock, FolderBusy, live_driver
from scalesweep.results.publish import choices_so_far, publish
from scalesweep.results.resume import reread
from scalesweep.results.tally import Whereabouts, hours_spent, tally
from scalesweep.tasks.journal import read_fresh_journal, seal
from scalesweep.tasks.launch import runs_here
from scalesweep.tasks.order import journal_path
from scalesweep.tasks.outcome import judge
from scalesweep.tasks.parse import discard, parse

if TYPE_CHECKING:
    import xarray as xr

CANCELLED = "cancelled by the user"
_DRIVER_EXIT_SECONDS = 120.0


class Inspection:
    """The folder as it is now. Attempts that ended unseen are judged here, and stored only on request."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.folder = Folder(path)
        self.items = Items(self.folder.read_plan())
        self.records: dict[str, Record] = {}
        self.live: dict[str, Whereabouts] = {}
        self._queue: Queue | None = None
        self._queue_due = 0.0

    def look(self, store: bool = False) -> Progress:
        driver = "" if store else live_driver(self.folder.path)
        self.folder = Folder(self.folder.path)
        known = {id: record for id, record in self.records.items() if record.status == "ok" and not store}
        self.records = known | self.folder.read_records(
            i for i in self.items.all.values() if i.id not in known
        )
        self.live = {}
        unfinished = [
            self.items.all[id] for id, record in self.records.items() if record.status in UNFINISHED
        ]
        if unfinished or not driver:
            self._refresh_queue()
        for item in unfinished:
            self._settle(item, store)
        if self._queue and not driver:
            jobs = [job for job in self._queue.named(self.folder.driver_job_name) if job.ending is None]
            driver = f"job {jobs[0].id}, {jobs[0].words}" if jobs else ""
        dropped = choices_so_far(self.items.plan, self.records).dropped
        spent = hours_spent(self.items, self.records, self.folder) + self.folder.state.worker_hours
        progress = tally(self.items, self.folder, self.records, self.live, dropped, spent)
        return replace(progress, driver=driver, done=not driver and not self.live)

    def _refresh_queue(self) -> None:
        site = self.items.plan.site
        if site.scheduler == "slurm" and time.monotonic() >= self._queue_due:
            self._queue_due = time.monotonic() + site.poll_interval
            with suppress(SchedulerError):  # the folder may have been copied to a laptop
                self._queue = Queue(Slurm().poll())

    def _settle(self, item: Item, store: bool) -> None:
        record = self.records[item.id]
        order = self.folder.order(item, record, self.items.plan.campaign_dir)
        journal = read_fresh_journal(order.journal)
        job = None
        if self._queue and item.route == "batch":
            jobs = [job for job in self._queue.named(order.name) if job.serves(item.repeat)]
            job = min(jobs, key=lambda job: job.ending is not None, default=None)
        elif self._queue and journal:
            job = self._queue.with_id(journal.job)
        if journal is None or not journal.is_over:
            if job is not None and job.ending is None:
                self.records[item.id] = replace(record, job_id=job.id)
                self.live[item.id] = ("queued", job.reason) if job.queued else ("running", "")
                return
            if journal is not None and runs_here(order, journal):
                self.live[item.id] = ("running", "")
                return
            if item.site.scheduler == "slurm" and self._queue is None and (journal or record.job_id):
                self.live[item.id] = ("running" if journal else "queued", "SLURM did not answer")
                return
            if journal is None and job is None:
                return
        settled = parse(
            order, record, item.reading, judge(order, journal, job if item.route == "batch" else None)
        )
        if settled.status not in UNFINISHED:  # a fault is for the next driver to count and retry
            self.records[item.id] = settled
            if store:
                settled = replace(
                    settled, fingerprint=Fingerprints(self.items, self.folder).settle(item, settled)
                )
                self.folder.save_record(item, settled)
                discard(order.folder, item.reading.discard if settled.status == "ok" else ())


def collect(path: str | PathLike[str]) -> tuple["xr.Dataset", Progress]:
    """Rebuild the Dataset and the report. While a driver lives, the records stay its to write."""
    inspection = Inspection(path)
    try:
        with DriverLock(inspection.folder.path):
            inspection.look(store=True)
            unparsed = {
                id: record for id, record in inspection.records.items() if record.status == "unparsed"
            }
            reread(inspection.items, inspection.folder, unparsed, store=True)
    except FolderBusy:
        pass
    progress = inspection.look()
    return publish(inspection.items.plan, inspection.records, inspection.folder), progress


def cancel(path: str | PathLike[str]) -> Progress:
    """End this folder's driver, jobs and processes, and keep what has finished."""
    inspection = Inspection(path)
    folder, items = inspection.folder, inspection.items
    with _take_from_driver(folder):
        inspection.look(store=True)
        dropped = choices_so_far(items.plan, inspection.records).dropped
        _end_everything(inspection)
        inspection.look(store=True)
        for item in items.runs.values():
            record = inspection.records.get(item.id) or blank_record(item)
            if record.status in UNFINISHED and item.id not in dropped:
                folder.save_record(item, replace(record, status="cancelled", reason=CANCELLED))
    return collect(path)[1]


def _take_from_driver(folder: Folder) -> DriverLock:
    deadline = time.monotonic() + _DRIVER_EXIT_SECONDS
    while True:
        try:
            lock = DriverLock(folder.path)
        except FolderBusy:
            if time.monotonic() > deadline:
                driver = live_driver(folder.path)
                raise ScalesweepError(
                    f"The driver ({driver}) does not answer. End it, then cancel again."
                ) from None
            write_text(folder.cancel_request, "")
            time.sleep(0.3)
        else:
            folder.cancel_request.unlink(missing_ok=True)
            return lock


def _end_everything(inspection: Inspection) -> None:
    folder, items = inspection.folder, inspection.items
    planned = [(folder.path / items.all[id].place, record) for id, record in inspection.records.items()]
    names = set()
    for place, record in [*planned, *folder.unplanned_records(items.all.values())]:
        if record.status in UNFINISHED and record.job_name:
            seal(journal_path(place, record.attempt), CANCELLED)
        if record.status in (*UNFINISHED, "cancelled"):  # an earlier scancel may not have got through
            names.add(record.job_name)
    names.discard("")
    if items.plan.site.scheduler == "slurm" and shutil.which("squeue"):
        Slurm().cancel([*names, folder.driver_job_name, *filter(None, [folder.state.worker_job])])
    end_attempts(names)
