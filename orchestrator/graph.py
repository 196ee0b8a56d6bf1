"""A plan as one plain Delayed, for a Dask cluster of the user's own. Its waits block, and it has no gate."""

import asyncio
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed

from scalesweep.cluster.queue_watch import QueueWatch
from scalesweep.cluster.slurm import Slurm
from scalesweep.driver.waiting import Waiter
from scalesweep.model.errors import InputError, ScalesweepError
from scalesweep.model.plan import PlanData
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.results.fingerprint import Fingerprint, Fingerprints
from scalesweep.results.folder import Folder, blank_record
from scalesweep.results.items import Item, Items
from scalesweep.results.lock import DriverLock
from scalesweep.results.publish import publish
from scalesweep.results.resume import resume
from scalesweep.tasks.launch import Launch, launch
from scalesweep.tasks.order import Order
from scalesweep.tasks.outcome import Outcome
from scalesweep.tasks.parse import parse
from scalesweep.tasks.prepare import prepare

if TYPE_CHECKING:
    import xarray as xr


def portable_graph(plan: PlanData, out: str | PathLike[str]) -> Delayed:
    items, folder = Items(plan), Folder(out)
    if plan.adaptivity is not None:
        raise InputError("an adaptive campaign has no fixed graph", fix="Use ss.run or a Session.")
    if any(item.route == "packed" for item in items.all.values()):
        raise InputError("packed runs need our own workers", fix="Use ss.run or a Session.")
    with DriverLock(folder.path):
        todo = _store_intents(items, folder)
    tasks: dict[str, Delayed] = {}
    for item in todo:
        task = partial(_task, folder, item.id)
        builds = [tasks[id] for id in item.work.builds if id in tasks]
        prepared = task("prepare", partial(_prepare, folder, item, plan.campaign_dir), *builds)
        ended = task("build" if item.build else "launch", partial(_launch_and_wait, folder, item), prepared)
        tasks[item.id] = task("parse", partial(_parse, folder, item, plan.campaign_dir), ended)
    return _task(folder, "all", "collect", partial(_collect, folder, plan), *tasks.values())


def _task(folder: Folder, id: str, stage: str, function: Any, *inputs: Delayed) -> Delayed:
    name = f"{stage}-{id}-{folder.state.token}"
    return dask.delayed(function, name=stage)(*inputs, dask_key_name=name)


def _store_intents(items: Items, folder: Folder) -> list[Item]:
    found = resume(items, folder)
    folder.save_state()
    folder.save_plan(items.plan, None)
    fingerprints = Fingerprints(items, folder)
    of_builds: dict[str, Fingerprint] = {id: fingerprints.take(build) for id, build in items.builds.items()}
    made = {id for id, record in found.records.items() if record.status == "ok"} - found.stale_builds
    todo = [*(build for build in items.builds_for(found.todo) if build.id not in made), *found.todo]
    for item in todo:
        if item.id not in found.under_way:
            intent = folder.next_attempt(item, found.records.get(item.id) or blank_record(item))
            fingerprint = fingerprints.with_builds(item, fingerprints.take(item), of_builds)
            folder.save_record(item, replace(intent, fingerprint=fingerprint))
    return todo


def _prepare(folder: Folder, item: Item, campaign_dir: str, *builds: Record) -> Order | Outcome:
    for build in builds:
        if build.status != "ok":
            return Outcome("failed", f"a build ended {build.status}: {build.reason} (see builds/{build.id})")
    order = folder.order(item, folder.read_record(item), campaign_dir)
    try:
        return order if order.journal.exists() else prepare(order)
    except (ScalesweepError, OSError) as error:
        return Outcome("failed", str(error))


def _launch_and_wait(folder: Folder, item: Item, prepared: Order | Outcome) -> Outcome:
    async def wait(order: Order, launched: Launch) -> Outcome:
        queue = QueueWatch(Slurm(), order.site.poll_interval)
        return await Waiter(order, folder.read_record(item), queue, lambda *whereabouts: None).outcome(
            launched
        )

    try:
        return prepared if isinstance(prepared, Outcome) else asyncio.run(wait(prepared, launch(prepared)))
    except ScalesweepError as error:
        return Outcome("failed", str(error))


def _parse(folder: Folder, item: Item, campaign_dir: str, outcome: Outcome) -> Record:
    record = folder.read_record(item)
    if record.status in UNFINISHED:
        record = parse(folder.order(item, record, campaign_dir), record, item.reading, outcome)
        record = replace(record, status="failed") if record.status in UNFINISHED else record
        folder.save_record(item, record)
    return record


def _collect(folder: Folder, plan: PlanData, *records: Record) -> "xr.Dataset":
    stored = folder.read_records(Items(plan).runs.values())
    return publish(plan, stored | {record.id: record for record in records}, folder)
