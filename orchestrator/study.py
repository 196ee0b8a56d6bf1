"""A campaign in progress."""

import math
import os
import socket
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from distributed import Future

from scalesweep.driver.conductor import Conductor
from scalesweep.driver.ending import end_jobs_and_processes, seal_all
from scalesweep.driver.engine import Engine
from scalesweep.driver.flight import Flight
from scalesweep.driver.futures import RunFutures
from scalesweep.extension import extended
from scalesweep.gate.refusals import refuse_impossible, refuse_unaffordable
from scalesweep.live.reprs import study_html, study_text
from scalesweep.model.campaign import Campaign
from scalesweep.model.errors import InputError, ScalesweepError, did_you_mean
from scalesweep.model.plan import PlanData
from scalesweep.model.progress import Progress
from scalesweep.model.record import Record
from scalesweep.planning import plan as make_plan
from scalesweep.results.folder import Folder
from scalesweep.results.items import Item, Items
from scalesweep.results.leftovers import account_for_unplanned, end_queued_worker
from scalesweep.results.lock import DriverLock
from scalesweep.results.publish import dataset_of
from scalesweep.results.resume import FAILURES, OnChange, Resumption, resume
from scalesweep.results.tally import Whereabouts, tally
from scalesweep.tasks.journal import read_journal
from scalesweep.tasks.outcome import judge
from scalesweep.tasks.parse import parse

if TYPE_CHECKING:
    import xarray as xr

_WAKE_SECONDS = 0.2


class Study:
    """Made by `Session.submit` or `Session.attach`. It goes on in the background, whatever you wait for."""

    def __init__(
        self, engine: Engine, out: Path, campaign: Campaign | None, budget: float | None, canary: bool
    ) -> None:
        if budget is not None and not (math.isfinite(budget) and budget >= 0):
            raise InputError(f"{budget} is not a number of hours", key="budget", fix="Give zero or more.")
        self.out = out
        self._engine, self._campaign, self._budget, self._canary = engine, campaign, budget, canary
        self._futures = RunFutures(engine, self._cancel_quietly)
        self._changing = threading.Lock()
        self._conductor: Conductor

    @property
    def futures(self) -> Mapping[str, Future]:
        """Each run's future, by run id. It resolves to the run's record, even if the run failed."""
        return self._futures

    def as_completed(self) -> Iterator[Record]:
        """The runs' records as they finish, starting with those that already have."""
        futures, position = self._futures, 0
        while True:
            over = self._conductor.done.is_set()
            while position < len(futures.arrivals):
                if futures.is_current(record := futures.arrivals[position]):
                    yield record
                position += 1
            if over:
                return
            with futures.arrived:
                futures.arrived.wait(_WAKE_SECONDS)

    def dataset(self) -> "xr.Dataset":
        """What has finished so far."""
        records = dict(self._conductor.books.records)
        for id, flight in dict(self._conductor.pilot.flights).items():
            if self._whereabouts(flight)[0] == "running" and records[id].status == "pending":
                records[id] = replace(records[id], status="running")
        return dataset_of(self._items.plan, records)

    def result(self, timeout: float | None = None) -> "xr.Dataset":
        """Wait for the end, and return the Dataset that is also in `results.nc`."""
        if not self._conductor.done.wait(timeout):
            raise TimeoutError(f"{self._items.plan.name} is still running after {timeout} s")
        if self._conductor.error is not None:
            raise self._conductor.error
        return self.dataset() if self._conductor.dataset is None else self._conductor.dataset

    def progress(self) -> Progress:
        """The runs by state, the reasons for waits and failures, and the cost so far."""
        conductor = self._conductor
        books, done = conductor.books, conductor.done.is_set()
        live = {id: self._whereabouts(flight) for id, flight in dict(conductor.pilot.flights).items()}
        progress = tally(
            books.items, books.folder, books.records, live, conductor.dropped, conductor.meter.spent
        )
        left = sum(progress.counts.get(state, 0) for state in ("pending", "queued", "running"))
        return replace(
            progress,
            done=done,
            driver="" if done else f"pid {os.getpid()} on {socket.gethostname()}",
            seconds_left=None if done else conductor.meter.seconds_left(left),
        )

    def cancel(self, run_ids: str | Iterable[str] | None = None, **values: Any) -> None:
        """End unfinished runs and their jobs: all, those with these ids, or those like `gpus=[8, 16]`."""
        ids = self._select(run_ids, values)
        if not self._conductor.done.is_set():
            self._engine.call(self._conductor.cancel, ids)

    def retry_failed(self) -> None:
        """Run again whatever failed, timed out, was cancelled or gave no good number."""
        self._take_on(self._items.plan, FAILURES)

    def extend(self, repeats: int | None = None, **values: Any) -> None:
        """Add counts or axis values, as in `gpus=[32, 64]`, or raise `repeats` to a new total."""
        if self._campaign is None:
            fix = "Use `session.submit(campaign, out=...)`, which attaches too."
            raise InputError(
                "the folder does not hold a campaign that can be extended", file=self.out, fix=fix
            )
        campaign = extended(self._campaign, self._items.plan, repeats, values)
        self._take_on(make_plan(campaign, self._items.plan.site), redo=(), campaign=campaign)

    def log(self, run_id: str, stream: Literal["stdout", "stderr"] = "stdout") -> str:
        """What a run or a build has printed so far."""
        if stream not in ("stdout", "stderr"):
            raise InputError(f"{stream!r} is not a stream", fix='Give "stdout" or "stderr".')
        try:
            return (self.out / self._item(run_id).place / stream).read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def __repr__(self) -> str:
        return study_text(self.progress())

    def _repr_html_(self) -> str:
        return study_html(self.progress())

    @property
    def _items(self) -> Items:
        return self._conductor.books.items

    def _item(self, id: str) -> Item:
        if id not in self._items.all:
            raise InputError(f"this study has no run {id!r}", fix="The keys of `study.futures` are the ids.")
        return self._items.all[id]

    def _select(self, run_ids: str | Iterable[str] | None, values: dict[str, Any]) -> list[str]:
        ids = [run_ids] if isinstance(run_ids, str) else run_ids
        runs = list(self._items.runs.values()) if ids is None else [self._item(id) for id in ids]
        for name, wanted in values.items():
            known = {"repeat", *next(iter(self._items.runs.values())).params}
            if name not in known:
                raise InputError(f"the runs have no {name!r}", fix=did_you_mean(name, known))
            choices = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
            runs = [
                run for run in runs if (run.repeat if name == "repeat" else run.params.get(name)) in choices
            ]
        return [run.id for run in runs]

    def _whereabouts(self, flight: Flight) -> Whereabouts:
        if (
            flight.order.route != "batch"
            and flight.whereabouts[0] == "queued"
            and flight.order.journal.exists()
        ):
            flight.whereabouts = "running", ""
        state, reason = flight.whereabouts
        pool = self._engine.pool
        return state, reason or self._engine.queue.trouble or (pool.waiting_for if pool else "")

    def _cancel_quietly(self, run_id: str) -> None:
        with suppress(ScalesweepError):
            self.cancel(run_id)

    def _take_on(
        self,
        plan: PlanData,
        redo: Collection[str],
        on_change: OnChange = "stop",
        campaign: Campaign | None = None,
    ) -> None:
        """Check everything first, so that bad input changes nothing. Then hand what is left to the driver."""
        items = Items(plan)
        with self._changing:
            conductor = getattr(self, "_conductor", None)
            if conductor is None or not self._add_to(conductor, items, redo, campaign):
                self._begin(items, redo, on_change, campaign)
            self._campaign = campaign or self._campaign

    def _add_to(
        self, conductor: Conductor, items: Items, redo: Collection[str], campaign: Campaign | None
    ) -> bool:
        if conductor.done.is_set():
            return False
        busy = self._engine.call(conductor.busy)
        found = self._survey(items, conductor.books.folder, redo, "stop", busy, campaign)
        if self._engine.call(self._hand_over, conductor, items, found):
            return True
        conductor.done.wait()
        return False

    def _begin(
        self, items: Items, redo: Collection[str], on_change: OnChange, campaign: Campaign | None
    ) -> None:
        checked = on_change == "rerun" or not self.out.exists()
        if checked:  # before anything is created or given up
            refuse_impossible(items, list(items.runs.values()), Folder(self.out))
        with ExitStack() as stack:
            lock = stack.enter_context(DriverLock(self.out))
            folder = Folder(self.out)
            folder.cancel_request.unlink(missing_ok=True)
            found = self._survey(items, folder, redo, on_change, (), campaign, checked)
            end_queued_worker(folder)
            conductor = Conductor(self._engine, items, folder, lock, self._budget, self._canary)
            conductor.on_open, conductor.on_close = self._futures.open, self._futures.close
            conductor.pilot.build_futures = self._futures.of_builds
            self._conductor = conductor
            stack.pop_all()
        self._engine.call(self._hand_over, conductor, items, found)

    def _survey(
        self,
        items: Items,
        folder: Folder,
        redo: Collection[str],
        on_change: OnChange,
        busy: Collection[str],
        campaign: Campaign | None,
        checked: bool = False,
    ) -> Resumption:
        account_for_unplanned(items, folder)
        if on_change == "rerun":  # before any result is given up
            everything = Resumption(folder.read_records(items.all.values()), list(items.runs.values()))
            refuse_unaffordable(items, everything, self._budget, folder)
        found = resume(items, folder, redo=redo, on_change=on_change, busy=busy)
        if not checked:
            refuse_impossible(items, [item for item in found.todo if item.id not in found.under_way], folder)
        if not busy:
            refuse_unaffordable(items, found, self._budget, folder)
        folder.save_state()
        folder.save_plan(items.plan, campaign or self._campaign)
        return found

    async def _hand_over(self, conductor: Conductor, items: Items, found: Resumption) -> bool:
        self._futures.follow(items)
        again = {item.id for item in found.todo}
        for id, record in found.records.items():
            if id not in again and id not in found.under_way:
                self._futures.close(items.all[id], record)
        return await conductor.add(items, found)

    def _leave(self) -> list[Flight]:
        """Stop driving. Processes on this machine end; jobs and steps go on, and are returned."""
        conductor = self._conductor
        flights = self._engine.call(conductor.leave)
        if conductor.done.is_set():
            return []
        here = [flight for flight in flights if flight.order.route == "process"]
        seal_all([flight.order for flight in here], "interrupted")
        end_jobs_and_processes([flight.order for flight in here])
        for flight in here:
            outcome = judge(flight.order, read_journal(flight.order.journal))
            record = parse(flight.order, flight.intent, flight.item.reading, outcome)
            fingerprint = conductor.books.fingerprints.settle(flight.item, record)
            conductor.pilot.store(flight.item, replace(record, fingerprint=fingerprint))
        conductor.finish()
        return [f for f in flights if f not in here and conductor.books.folder.is_under_way(f.item, f.intent)]
