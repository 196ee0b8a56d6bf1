"""A real `distributed.Future` for each run of a study."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from distributed import Future

from scalesweep.driver.engine import Engine
from scalesweep.driver.pilot import DETAILED_RUNS
from scalesweep.model.record import Record
from scalesweep.results.items import Item, Items


class RunFutures(Mapping[str, Future]):
    """Each resolves to its run's Record, whatever the status, and lives in the driver, so no worker is kept.

    In a large study a future is made when it is first asked for.
    """

    def __init__(self, engine: Engine, on_cancel: Callable[[str], None]) -> None:
        self.arrivals: list[Record] = []  # runs, in the order in which they closed
        self.arrived = threading.Condition()
        self._engine, self._on_cancel = engine, on_cancel
        self._labels: Callable[[str], str] = str
        self._ids: dict[str, None] = {}  # of the runs, in order
        self._closed: dict[str, Record] = {}
        self._awaited: dict[str, list[asyncio.Future[Record]]] = {}
        self._futures: dict[str, Future] = {}
        self._is_small = True
        self._record_task = engine.graphs.expose(self._record)

    def __getitem__(self, id: str) -> Future:
        if id not in self._ids:
            raise KeyError(id)
        self._create("record", [id])
        return self._futures[id]

    def __contains__(self, id: object) -> bool:
        return id in self._ids

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._ids))

    def __len__(self) -> int:
        return len(self._ids)

    def __repr__(self) -> str:
        return f"<futures of {len(self)} runs, by run id>"

    def follow(self, items: Items) -> None:
        self._labels = lambda id: items.label(items.all[id])
        self._is_small = len(items.runs) <= DETAILED_RUNS

    def open(self, items: list[Item]) -> None:
        for item in items:
            if self._closed.pop(item.id, None):
                self._futures.pop(item.id, None)
        runs = [item.id for item in items if not item.build]
        self._ids |= dict.fromkeys(runs)
        if self._is_small:
            self._create("record", runs)

    def close(self, item: Item, record: Record) -> None:
        if item.id in self._closed:
            return
        self._closed[item.id] = record
        for awaited in self._awaited.pop(item.id, ()):
            if not awaited.done():
                awaited.set_result(record)
        if not item.build and (record.attempt or record.status != "skipped"):
            self._ids[item.id] = None
            with self.arrived:
                self.arrivals.append(record)
                self.arrived.notify_all()

    def is_current(self, record: Record) -> bool:
        return self._closed.get(record.id) is record

    def of_builds(self, item: Item) -> list[Future]:
        self._create("built", list(item.work.builds))
        return [self._futures[id] for id in item.work.builds]

    def _create(self, stage: str, ids: list[str]) -> None:
        labels = {id: self._labels(id) for id in ids if id not in self._futures}
        for id, future in self._engine.graphs.futures(stage, self._record_task, labels).items():
            self._futures[id] = future
            if id not in self._closed:
                future.add_done_callback(partial(self._notice_cancel, id))

    def _notice_cancel(self, id: str, future: Future) -> None:
        if future.cancelled() and future.client.status == "running" and id not in self._closed:
            self._futures.pop(id, None)
            self._on_cancel(id)

    async def _record(self, id: str) -> Record:
        if id in self._closed:
            return self._closed[id]
        self._awaited.setdefault(id, []).append(awaited := asyncio.get_running_loop().create_future())
        return await awaited
