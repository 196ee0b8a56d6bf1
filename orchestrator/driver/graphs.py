"""The Dask tasks of a study: build, prepare, launch, wait, parse and collect.

The gate hands an attempt's graph to the scheduler when it admits the attempt, so the scheduler never
holds more than what may run. Waits are coroutines on the worker inside the driver.
"""

import asyncio
import itertools
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed
from distributed import Client, Future

from scalesweep.cluster.dask_cluster import DRIVER_RESOURCE
from scalesweep.cluster.worker_settings import WORK_RESOURCE
from scalesweep.driver.shifts import Shifts
from scalesweep.model.reading import Reading
from scalesweep.model.record import Record
from scalesweep.tasks.launch import Launch, launch
from scalesweep.tasks.order import Order
from scalesweep.tasks.outcome import Outcome, judge
from scalesweep.tasks.parse import parse
from scalesweep.tasks.prepare import prepare

Wait = Callable[[Launch], Awaitable[Outcome]]

# Tasks are pickled even for a worker in this process, so they name the driver's objects and do not hold them.
_coroutines: dict[str, Callable[..., Awaitable[Any]]] = {}


class Graphs:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._token = uuid.uuid4().hex[:6]
        self._numbers = itertools.count()
        self._shifts = Shifts(self._run_shift)

    async def attempt(
        self, label: str, order: Order, intent: Record, reading: Reading, wait: Wait, builds: Sequence[Future]
    ) -> Record:
        """prepare and launch on a worker, wait in the driver, parse on a worker."""
        task = partial(self._task, label)
        with _reachable(wait) as wait_task:
            prepared = task("prepare", WORK_RESOURCE, partial(_prepare_after, order), *builds)
            launched = task("build" if order.is_build else "launch", WORK_RESOURCE, launch, prepared)
            ended = task("wait", DRIVER_RESOURCE, wait_task, launched)
            return await self._compute(
                task("parse", WORK_RESOURCE, partial(parse, order, intent, reading), ended)
            )

    async def fused_attempt(self, label: str, order: Order, intent: Record, reading: Reading) -> Record:
        """All of a local attempt in one step: with many short runs, tasks cost more than the runs."""
        return await self._shifts.make(label, partial(_whole_attempt, order, intent, reading))

    async def collect(self, label: str, publish: Callable[[], Any]) -> None:
        async def in_thread() -> None:
            await asyncio.to_thread(publish)

        with _reachable(in_thread) as collect:
            await self._compute(self._task(label, "collect", DRIVER_RESOURCE, collect))

    def expose(self, function: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        """`function` as a task for the driver's worker, until `close`."""
        name = f"{self._token}-{next(self._numbers)}"
        _coroutines[name] = function
        return partial(_call, name)

    def futures(self, stage: str, function: Callable[..., Any], labels: dict[str, str]) -> dict[str, Future]:
        """A future of `function(id)` for each id."""
        tasks = [
            self._task(label, stage, DRIVER_RESOURCE, partial(function, id)) for id, label in labels.items()
        ]
        return (
            dict(zip(labels, self._client.compute(tasks, optimize_graph=False), strict=True)) if tasks else {}
        )

    def close(self) -> None:
        self._shifts.close()
        for name in [name for name in _coroutines if name.startswith(self._token)]:
            del _coroutines[name]

    async def _run_shift(self, label: str, shift: Callable[[], Awaitable[None]]) -> None:
        with _reachable(shift) as task:
            await self._compute(self._task(label, "run", DRIVER_RESOURCE, task))

    def _key(self, stage: str, label: str) -> tuple[str, str, str]:
        return stage, label, f"{self._token}-{next(self._numbers)}"

    def _task(
        self, label: str, stage: str, resource: str, function: Callable[..., Any], *inputs: Any
    ) -> Delayed:
        # Without a resource, Dask may run any task on the login node.
        with dask.annotate(resources={resource: 1}):
            return dask.delayed(function, name=stage)(*inputs, dask_key_name=self._key(stage, label))

    async def _compute(self, last: Delayed) -> Any:
        return await _result(self._client.compute(last, optimize_graph=False))


async def _result(future: Future) -> Any:
    try:
        return await future
    finally:
        future.release()  # a result held on a worker would keep its job alive


@contextmanager
def _reachable(function: Callable[..., Awaitable[Any]]) -> Iterator[Callable[..., Any]]:
    """Dask lets a withdrawn task run on, so the calls are ended here."""
    calls: list[asyncio.Future] = []

    async def tracked(*arguments: Any) -> Any:
        calls.append(call := asyncio.ensure_future(function(*arguments)))
        await asyncio.wait([call])
        return None if call.cancelled() else call.result()

    name = uuid.uuid4().hex
    _coroutines[name] = tracked
    try:
        yield partial(_call, name)
    finally:
        del _coroutines[name]
        for call in calls:
            call.cancel()


async def _call(name: str, *arguments: Any) -> Any:
    function = _coroutines.get(name)
    return None if function is None else await function(*arguments)


def _prepare_after(order: Order, *builds: Record) -> Order:
    return prepare(order)


def _whole_attempt(order: Order, intent: Record, reading: Reading) -> Record:
    launched = launch(prepare(order))
    return parse(order, intent, reading, judge(order, launched.journal, command=launched.command))
