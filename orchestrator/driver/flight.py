"""One attempt, from its stored intent to its record."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from distributed import Future

from scalesweep.driver.engine import Engine
from scalesweep.driver.waiting import Waiter
from scalesweep.model.record import Record
from scalesweep.results.items import Item
from scalesweep.results.tally import Whereabouts
from scalesweep.tasks.launch import Launch
from scalesweep.tasks.order import Order
from scalesweep.tasks.outcome import Outcome
from scalesweep.tasks.parse import parse

T = TypeVar("T")


class Flight:
    """`store` keeps the intent up to date on disk."""

    def __init__(
        self, engine: Engine, item: Item, order: Order, intent: Record, store: Callable[[Record], None]
    ):
        self.item, self.order, self.intent = item, order, intent
        self.whereabouts: Whereabouts = ("running", "") if order.site.scheduler == "local" else ("queued", "")
        self._engine, self._store = engine, store
        self._graph: asyncio.Future | None = None
        self._withdrawn = False
        self._settled = asyncio.Event()  # clear while its processes are being ended
        self._settled.set()

    async def fly(self, label: str, builds: Sequence[Future], fused: bool) -> Record | None:
        """Through the graph. None if it was withdrawn before it was launched."""
        graphs, reading = self._engine.graphs, self.item.reading
        if fused:
            graph = graphs.fused_attempt(label, self.order, self.intent, reading)
        else:
            graph = graphs.attempt(label, self.order, self.intent, reading, self._wait, builds)
        record = await self._unless_withdrawn(asyncio.ensure_future(graph))
        if record is None and (self.order.journal.exists() or self.order.submitted_mark.exists()):
            return await self.follow()
        return record

    async def follow(self) -> Record | None:
        """Wait and parse in the driver: what is under way needs no worker. None if it never was."""
        outcome = None
        while outcome is None:
            self._withdrawn = False
            outcome = await self._unless_withdrawn(asyncio.ensure_future(self._wait(None)))
        if outcome.verdict == "unlaunched":
            return None
        return await asyncio.to_thread(parse, self.order, self.intent, self.item.reading, outcome)

    def withdraw(self, ending: bool = False) -> None:
        """Take it out of the graph. If `ending`, it is judged only after `ended`."""
        self._withdrawn = True
        if ending:
            self._settled.clear()
        if self._graph is not None:
            self._graph.cancel()

    def ended(self) -> None:
        self._settled.set()

    async def _unless_withdrawn(self, graph: asyncio.Future[T]) -> T | None:
        self._graph = graph
        try:
            if self._withdrawn:
                graph.cancel()
            await asyncio.wait([graph])
        finally:
            graph.cancel()
        await self._settled.wait()
        return None if graph.cancelled() else graph.result()

    async def _wait(self, launch: Launch | None) -> Outcome:
        if launch and launch.command:
            self.intent = replace(self.intent, command=launch.command)
        return await Waiter(self.order, self.intent, self._engine.queue, self._report).outcome(launch)

    def _report(self, job_id: str, state: str, reason: str) -> None:
        self.whereabouts = state, reason
        if job_id and job_id != self.intent.job_id:
            self.intent = replace(self.intent, job_id=job_id, submitted=self.intent.submitted or time.time())
            self._store(self.intent)
