"""What an earlier driver or an earlier campaign left behind in a folder."""

import logging
from contextlib import suppress

from scalesweep.cluster.scheduler import SchedulerError
from scalesweep.cluster.slurm import Slurm
from scalesweep.model.errors import InputError
from scalesweep.model.record import UNFINISHED
from scalesweep.results.folder import Folder
from scalesweep.results.items import Items
from scalesweep.results.tally import hourly_rate


def end_queued_worker(folder: Folder) -> None:
    """A dead driver's worker would take its nodes for nothing. One that runs may still hold steps."""
    with suppress(SchedulerError):
        name = folder.state.worker_job
        if name and any(job.name == name and job.queued for job in Slurm().poll()):
            Slurm().cancel([name])


def account_for_unplanned(items: Items, folder: Folder) -> None:
    """Runs that leave the plan stay on the bill. Call it while the folder still has the old plan."""
    records = {record.id: record for _, record in folder.unplanned_records(items.all.values())}
    hours = {id: spent for id, spent in folder.state.unplanned_hours.items() if id not in items.all}
    if records.keys() - hours.keys():
        with suppress(InputError):
            old = Items(folder.read_plan())
            for id in records.keys() & old.all.keys():
                hours[id] = hourly_rate(old, old.all[id]) * records[id].seconds_held / 3600
    folder.state.unplanned_hours = hours
    if jobs := sorted({r.job_id for r in records.values() if r.status in UNFINISHED and r.job_id}):
        logging.getLogger("scalesweep").warning(
            "Jobs of an earlier campaign in %s may still be queued or running, outside the budget: %s",
            folder.path,
            ", ".join(jobs),
        )
