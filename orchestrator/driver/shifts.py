"""Lets short local runs share a Dask task, since a trip through the scheduler costs more than they do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from scalesweep.cluster.processes import usable_cores
from scalesweep.model.record import Record

Attempt = Callable[[], Record]
RunAsTask = Callable[[str, Callable[[], Awaitable[None]]], Awaitable[None]]
_Turn = tuple[Attempt, asyncio.Future[Record]]

_SHIFT_SECONDS = 1.0  # so a longer run has a task of its own, with its name
_IDLE_SECONDS = 0.05
_SPARE_THREADS = 4  # for attempts that were withdrawn and are still ending


class Shifts:
    """A shift is a task that makes one attempt and then, for a while, those that the gate admits next."""

    def __init__(self, run_as_task: RunAsTask) -> None:
        self._run_as_task = run_as_task
        self._threads = ThreadPoolExecutor(len(usable_cores()) + _SPARE_THREADS, "scalesweep-run")
        self._idle: list[asyncio.Future[_Turn]] = []
        self._tasks: set[asyncio.Future] = set()

    async def make(self, label: str, attempt: Attempt) -> Record:
        answer: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        if self._idle:
            self._idle.pop().set_result((attempt, answer))
        else:
            task = asyncio.ensure_future(self._run_as_task(label, partial(self._work, (attempt, answer))))
            self._tasks.add(task)
            task.add_done_callback(partial(self._reap, answer))
        return await answer

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def _work(self, turn: _Turn | None) -> None:
        deadline = time.monotonic() + _SHIFT_SECONDS
        while turn is not None:
            await self._take(*turn)
            turn = await self._next_turn() if time.monotonic() < deadline else None

    async def _take(self, attempt: Attempt, answer: asyncio.Future[Record]) -> None:
        if answer.done():  # it was withdrawn
            return
        try:
            record = await asyncio.get_running_loop().run_in_executor(self._threads, attempt)
        except Exception as error:
            if not answer.done():
                answer.set_exception(error)
        else:
            if not answer.done():
                answer.set_result(record)

    async def _next_turn(self) -> _Turn | None:
        self._idle.append(offer := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([offer], timeout=_IDLE_SECONDS)
        finally:
            if not offer.done():
                self._idle.remove(offer)
        return offer.result() if offer.done() else None

    def _reap(self, answer: asyncio.Future[Record], task: asyncio.Future) -> None:
        """If Dask never ran the task, its first attempt must hear why."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not answer.done():
            answer.set_exception(error)
