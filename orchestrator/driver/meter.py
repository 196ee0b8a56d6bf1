"""What a study has cost, and how long the rest may take."""

import time
from typing import TYPE_CHECKING

from scalesweep.driver.books import Books
from scalesweep.gate.budget import Budget
from scalesweep.results.items import Item
from scalesweep.results.tally import hours_spent

if TYPE_CHECKING:
    from scalesweep.driver.engine import Engine

_SAVE_SECONDS = 5.0


class Meter:
    """A worker that serves several studies at once counts in full for each."""

    def __init__(self, engine: "Engine", books: Books, limit: float | None) -> None:
        self._books, self._pool = books, engine.pool
        self._state = books.folder.state
        self._earlier_worker_hours = self._state.worker_hours
        self._pool_start = self._pool.seconds_used if self._pool else 0.0
        self._saved = self._runs_began = time.monotonic()
        self._runs_finished = 0
        self._state.budget = limit
        # The live worker is covered by the walltime that the budget sets aside.
        self.budget = Budget(books.items, limit, lambda: self._worker_hours(live=False))

    @property
    def spent(self) -> float:
        return self.budget.spent_by_runs + self._state.worker_hours

    def recount(self) -> None:
        self.budget.spent_by_runs = hours_spent(self._books.items, self._books.records, self._books.folder)

    def note_finished(self, item: Item) -> None:
        if not item.build:
            self._runs_finished += 1
        elif not self._runs_finished:
            self._runs_began = time.monotonic()

    def seconds_left(self, runs_left: int) -> float | None:
        if not self._runs_finished or not runs_left:
            return None
        return (time.monotonic() - self._runs_began) / self._runs_finished * runs_left

    def save(self, last: bool = False) -> None:
        self._state.worker_job = "" if last else self._worker_job
        self._saved = time.monotonic()
        self._state.worker_hours = self._worker_hours(live=True)
        self._books.folder.save_state()

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved > _SAVE_SECONDS or self._worker_job != self._state.worker_job:
            self.save()

    @property
    def _worker_job(self) -> str:
        return self._pool.job_name if self._pool else ""

    def _worker_hours(self, live: bool) -> float:
        if self._pool is None:
            return self._earlier_worker_hours
        seconds = (self._pool.seconds_used if live else self._pool.seconds_ended) - self._pool_start
        return self._earlier_worker_hours + self.budget.worker_rate * max(seconds, 0.0) / 3600
