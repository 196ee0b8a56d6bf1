"""Makes an attempt at what the gate has admitted: last checks, the stored intent, then the flight."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from distributed import Future

from scalesweep.driver.books import Books
from scalesweep.driver.ending import end_flights
from scalesweep.driver.engine import Engine
from scalesweep.driver.flight import Flight
from scalesweep.gate.admission import Lane
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.model.writing import StorageError
from scalesweep.results.fingerprint import Fingerprint
from scalesweep.results.items import Item
from scalesweep.tasks.order import Seat

DETAILED_RUNS = 100  # a larger local study fuses each run's tasks, and makes futures only on request


class Pilot:
    def __init__(self, engine: Engine, books: Books, lane: Lane) -> None:
        self.flights: dict[str, Flight] = {}
        self.under_way: set[str] = set()  # launched by an earlier driver
        self.cancelled: dict[str, str] = {}  # id -> reason
        self.build_futures: Callable[[Item], list[Future]] = lambda item: []
        self._engine, self._books, self._lane = engine, books, lane

    async def attempt(self, item: Item, seat: Seat) -> Record | None:
        """None if it was not launched. The record is unfinished if another attempt is due."""
        if item.id in self.under_way:
            record = await (await self._flight(item, seat)).follow()
        else:
            for build in (self._books.items.builds[id] for id in item.work.builds):
                if (made := self._books.current(build)).status != "ok":
                    return self._without_build(item, build, made)
            record = await self._launch(item, seat)
        if record is not None and record.status in UNFINISHED and record.reason and item.route != "process":
            await self._engine.queue.next()  # an outage would use up every retry
        if record is None or record.status != "ok":
            return record
        fingerprint = await self._look_at_files(self._books.fingerprints.settle, item, record)
        self._halt_on_change(item, fingerprint, finished=True)
        return replace(record, fingerprint=fingerprint)

    def lacks_build(self, item: Item) -> bool:
        return any(not self._books.is_finished(id) and id not in self._lane for id in item.work.builds)

    def holds_allocation(self) -> bool:
        """Whether a step is admitted or running, however long its next task takes to come."""
        active = (item for item, _ in self._lane.active.values() if item.id not in self.under_way)
        return not self._lane.halted and any(item.route == "packed" for item in active)

    def land(self, item: Item) -> None:
        self.flights.pop(item.id, None)
        self.under_way.discard(item.id)

    def store(self, item: Item, record: Record) -> None:
        try:
            self._books.store(item, record)
        except StorageError as error:  # the journal still has it, and the next driver stores it
            self._halt(str(error))

    async def _launch(self, item: Item, seat: Seat) -> Record | None:
        books = self._books
        if self._engine.pool:
            await self._engine.pool.accepting()
        fingerprint = await self._look_at_files(books.fingerprints.take, item)
        self._halt_on_change(item, fingerprint, finished=False)
        if item.id in self.cancelled:
            return replace(books.current(item), status="cancelled", reason=self.cancelled[item.id])
        if self._lane.halted:
            return None
        books.open_attempt(item, fingerprint)
        flight, fused = await self._flight(item, seat), self._is_fused(item)
        return await flight.fly(books.items.label(item), [] if fused else self.build_futures(item), fused)

    async def _flight(self, item: Item, seat: Seat) -> Flight:
        intent = self._books.current(item)
        order = self._books.folder.order(item, intent, self._books.items.plan.campaign_dir, seat)
        flight = self.flights[item.id] = Flight(self._engine, item, order, intent, partial(self.store, item))
        if item.id in self.cancelled:
            await end_flights([flight], self.cancelled[item.id])
        return flight

    def _without_build(self, item: Item, build: Item, made: Record) -> Record | None:
        if made.status in UNFINISHED:
            return None
        reason = f"{self._books.items.label(build)} ended {made.status}: {made.reason} (see {build.place})"
        blank = replace(self._books.current(item), job_name="", stderr_tail=made.stderr_tail)
        return replace(blank, status="failed", reason=reason)

    def _is_fused(self, item: Item) -> bool:
        is_large = len(self._books.items.runs) > DETAILED_RUNS
        return is_large and item.site.scheduler == "local" and not item.build

    async def _look_at_files(self, look: Callable[..., Fingerprint], item: Item, *more: Any) -> Fingerprint:
        """Digests are cached, so among many local runs a thread costs more than it saves."""
        return look(item, *more) if self._is_fused(item) else await asyncio.to_thread(look, item, *more)

    def _halt_on_change(self, item: Item, fingerprint: Fingerprint, finished: bool) -> None:
        if changed := self._books.changed_midway(item, fingerprint, finished):
            self._halt(f"{', '.join(changed)} changed during the study. Run again to see the choices.")

    def _halt(self, reason: str) -> None:
        self._lane.halted = self._books.folder.state.halted = reason
