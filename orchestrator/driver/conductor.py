"""Takes a study's builds and runs through the gate until none is left. It lives on the event loop."""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from scalesweep.adaptive import Steering
from scalesweep.driver.books import Books
from scalesweep.driver.ending import end_flights
from scalesweep.driver.engine import Engine
from scalesweep.driver.flight import Flight
from scalesweep.driver.meter import Meter
from scalesweep.driver.pilot import Pilot
from scalesweep.gate.admission import Lane
from scalesweep.gate.canary import Canary
from scalesweep.model.errors import ScalesweepError
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.model.writing import StorageError
from scalesweep.results.folder import Folder, blank_record
from scalesweep.results.items import Item, Items
from scalesweep.results.lock import DriverLock
from scalesweep.results.offline import CANCELLED
from scalesweep.results.publish import publish
from scalesweep.results.resume import Resumption
from scalesweep.tasks.order import Seat
from scalesweep.tasks.outcome import BROKEN_ALLOCATION

if TYPE_CHECKING:
    import xarray as xr

_HOUSEKEEPING_SECONDS = 0.5
_MOST_REFUSED_ALLOCATIONS = 5


class Conductor:
    def __init__(
        self,
        engine: Engine,
        items: Items,
        folder: Folder,
        lock: DriverLock,
        budget: float | None,
        canary: bool,
    ) -> None:
        self.books = Books(items, folder)
        self.meter = Meter(engine, self.books, budget)
        on_slurm = items.plan.site.scheduler == "slurm"
        self.lane = Lane(
            self.meter.budget,
            Canary(canary and on_slurm, items.runs.values() if items.plan.adaptivity else ()),
            self._start,
            self._refuse,
        )
        self.pilot = Pilot(engine, self.books, self.lane)
        self.dropped: dict[str, str] = {}
        self.on_open: Callable[[list[Item]], None] = lambda items: None
        self.on_close: Callable[[Item, Record], None] = lambda item, record: None
        self.done = threading.Event()
        self.dataset: xr.Dataset | None = None
        self.error: BaseException | None = None
        self._engine, self._lock = engine, lock
        self._steering: Steering | None = None
        self._wanted: set[str] = set()  # runs that an adaptive study may still choose
        self._stale_builds: set[str] = set()
        self._refused_allocations = 0
        self._tasks: set[asyncio.Task] = set()
        self._closing = False

    async def add(self, items: Items, found: Resumption) -> bool:
        """Take on more work. False if the study is already over."""
        if self._closing:
            return False
        if self not in self._engine.conductors:
            self._engine.conductors.append(self)
            self._engine.gate.lanes.append(self.lane)
            self._spawn(self._keep_house())
        self.books.adopt(items, found.records)
        self.meter.recount()
        self.pilot.under_way |= found.under_way
        self._stale_builds |= found.stale_builds
        self.lane.halted = self.lane.canary.verdict = self.books.folder.state.halted = ""
        for id, record in found.records.items():
            if record.status == "ok":
                self.lane.canary.learn(items.all[id], record)
        for item in found.todo:
            self.pilot.cancelled.pop(item.id, None)
            self.books.reopen(item)
        if items.plan.adaptivity is None:
            self._enqueue(found.todo)
        else:
            self._steering, self.dropped = Steering(items.plan), {}
            self._wanted |= {item.id for item in found.todo}
            self._steer()
            self._enqueue([items.all[id] for id in found.under_way])
        self._carry_on()
        return True

    async def busy(self) -> set[str]:
        """The ids whose records only this driver can know."""
        return {id for id in self.books.items.all if id in self.lane} | self._wanted

    async def cancel(self, ids: Collection[str], reason: str = CANCELLED) -> None:
        """End these, and return when their jobs have been told to end."""
        ids = [id for id in ids if not self.books.is_finished(id) and id not in self.dropped]
        self.pilot.cancelled |= dict.fromkeys(ids, reason)
        for item in (self.books.items.all[id] for id in ids):
            if item.id not in self.pilot.under_way and (
                self.lane.withdraw(item.id) or item.id in self._wanted
            ):
                self._close(item, replace(self.books.current(item), status="cancelled", reason=reason))
        needed = self.books.items.builds_for(self._open_runs())
        idle_builds = [
            id for id in self.books.items.builds if id in self.lane and id not in {b.id for b in needed}
        ]
        self.pilot.cancelled |= dict.fromkeys(idle_builds, reason)
        try:
            await end_flights(
                [self.pilot.flights[id] for id in [*ids, *idle_builds] if id in self.pilot.flights], reason
            )
        finally:
            self._steer()
            self._carry_on()

    def do_without_workers(self, reason: str = "") -> None:
        """What is in the queue is still awaited, and parsed in the driver. With a `reason`, start no more."""
        if reason and not self.lane.is_empty:
            self.lane.halted = reason
        for flight in self.pilot.flights.values():
            flight.withdraw()

    async def leave(self) -> list[Flight]:
        """Stop driving, and return what is in flight. Unless it is `done`, the caller calls `finish`."""
        if self._closing:
            await asyncio.gather(*self._tasks, return_exceptions=True)
            return []
        self._closing = True
        flights = list(self.pilot.flights.values())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._quit_gate()
        return flights

    def finish(self) -> None:
        """Write the Dataset and the report, and let go of the folder."""
        try:
            if not self._lock.lost:
                self.meter.save(last=True)
                self.dataset = publish(self.books.items.plan, dict(self.books.records), self.books.folder)
        except Exception as error:
            self.error = self.error or error
        finally:
            self._lock.release()
            self.done.set()

    def _open_runs(self) -> Iterable[Item]:
        runs = self.books.items.runs
        ids = [*self.lane.runs, *self.lane.active, *self.lane.already_started, *self._wanted]
        return (runs[id] for id in ids if id in runs and id not in self.pilot.cancelled)

    def _enqueue(self, runs: list[Item]) -> None:
        runs = [run for run in runs if run.id not in self.lane]
        self._wanted -= {run.id for run in runs}
        builds = [build for build in self.books.items.builds_for(runs) if self._must_build(build)]
        for build in builds:
            self._stale_builds.discard(build.id)
            self.pilot.cancelled.pop(build.id, None)
            self.books.reopen(build)
        for item in [*builds, *runs]:
            if item.id in self.pilot.under_way:
                self.lane.already_started[item.id] = item
            else:
                self.lane.add(item)
        self.on_open([*builds, *runs])

    def _must_build(self, build: Item) -> bool:
        is_good = self.books.current(build).status == "ok" and build.id not in self._stale_builds
        return not is_good and build.id not in self.lane

    def _steer(self) -> None:
        if self._steering is None:
            return
        step = self._steering.step(self.books.records)
        self._enqueue([self.books.items.runs[run.id] for run in step.start if run.id in self._wanted])
        for id in self._wanted & step.dropped.keys():
            self._wanted.remove(id)
            self.dropped[id] = step.dropped[id]
            item = self.books.items.runs[id]
            self.on_close(item, replace(blank_record(item), status="skipped", reason=step.dropped[id]))

    def _carry_on(self) -> None:
        if self._closing:
            return
        self._engine.gate.admit()
        for conductor in list(self._engine.conductors):
            conductor._collect_if_over()

    def _collect_if_over(self) -> None:
        if self.lane.is_empty and not self._closing:
            self._closing = True
            self._quit_gate()
            self._spawn(self._engine.graphs.collect(self.books.items.plan.name, self.finish))

    def _quit_gate(self) -> None:
        for item, _ in list(self.lane.active.values()):
            self._engine.gate.release(self.lane, item, 0.0)
        self._engine.gate.lanes.remove(self.lane)
        self._engine.conductors.remove(self)

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._reap)

    def _reap(self, task: asyncio.Task) -> None:
        """A bug of ours must reach whoever waits, not hang them."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.error, self.lane.halted = self.error or error, f"the driver failed: {error!r}"
            if self._closing:
                self._lock.release()
                self.done.set()
            self._carry_on()

    def _start(self, item: Item, seat: Seat) -> None:
        self._spawn(self._conduct(item, seat))

    def _refuse(self, item: Item, reason: str) -> None:
        self.books.folder.state.halted = reason
        self.books.leave_pending(item, f"not started: {reason.partition('. ')[0]}")
        self.on_close(item, self.books.records[item.id])

    async def _conduct(self, item: Item, seat: Seat) -> None:
        held_before = self.books.current(item).seconds_held
        record = None
        try:
            record = await self.pilot.attempt(item, seat)
        except StorageError as error:
            self.lane.halted = str(error)
        except OSError as error:
            self.lane.halted = str(StorageError(self.books.folder.path / item.place, error))
        except ScalesweepError as error:
            record = replace(self.books.current(item), status="failed", reason=str(error))
        except Exception as error:  # a bug of ours: `result` raises it, and the run's future still resolves
            self.error, self.lane.halted = self.error or error, f"the driver failed: {error!r}"
        finally:
            self.pilot.land(item)
            self._engine.gate.release(self.lane, item, record.seconds_held - held_before if record else 0.0)
        if record is None and (self.lane.halted or self.pilot.lacks_build(item)):
            self._refuse(item, self.lane.halted or "a build that it needs was not done")
        elif record is None:
            self.lane.add(item, first=True)
        elif record.status in UNFINISHED:
            self._try_again(item, record)
        else:
            self._close(item, record)
            self._steer()
        self._carry_on()

    def _try_again(self, item: Item, record: Record) -> None:
        if record.reason:
            spent = len(record.faults) > item.site.retries
            if self._engine.pool and BROKEN_ALLOCATION in record.reason:
                self._engine.pool.replace(record.job_id)
        else:  # its allocation had too little time left
            self._refused_allocations += self._engine.pool.replace(record.job_id) if self._engine.pool else 1
            spent = self._refused_allocations > _MOST_REFUSED_ALLOCATIONS
        if item.id in self.pilot.cancelled:
            self._close(item, replace(record, status="cancelled", reason=self.pilot.cancelled[item.id]))
        elif spent:
            why = record.reason or "no allocation had enough time left; raise the site's `workers.walltime`"
            self._close(
                item,
                replace(record, status="failed", reason=f"gave up after {record.attempt} attempts: {why}"),
            )
        else:
            self.books.records[item.id] = record  # stored with the next intent, so a fault never counts twice
            self.lane.add(item, first=True)
        self._steer()

    def _close(self, item: Item, record: Record) -> None:
        self._wanted.discard(item.id)
        if record.started:
            self._refused_allocations = 0
        self.pilot.store(item, record)
        self.meter.note_finished(item)
        self.lane.canary.learn(item, record, self.books.items.label(item))
        self.on_close(item, record)

    async def _keep_house(self) -> None:
        folder = self.books.folder
        while not self._closing:
            if self._lock.lost:
                self.lane.halted = "another driver has taken over the folder"
            elif folder.cancel_request.exists():
                with suppress(ScalesweepError):  # `scalesweep cancel` sweeps up after us
                    await self.cancel(list(self.books.items.all))
            with suppress(StorageError):
                self.meter.save_now_and_then()
            await asyncio.sleep(_HOUSEKEEPING_SECONDS)
