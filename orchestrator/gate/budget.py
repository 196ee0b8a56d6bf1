"""Nothing starts unless what is spent, plus the time limits of all live jobs, fits the budget."""

import math
from collections.abc import Callable

from scalesweep.cluster.worker_settings import worker_rate, worker_seconds
from scalesweep.results.items import Item, Items
from scalesweep.results.tally import hourly_rate

_ROUNDING = 1e-9


class Budget:
    """Hours as billed. One worker's whole walltime is always set aside, since parsing will need one."""

    def __init__(self, items: Items, limit: float | None, spent_by_workers: Callable[[], float]) -> None:
        site = items.plan.site
        self.limit = limit
        self.spent_by_runs = 0.0
        self.worker_rate = worker_rate(site, items.uses_gpus)
        self.worker_limit = self.worker_rate * worker_seconds(site) / 3600 if self.worker_rate else 0.0
        self._items, self._spent_by_workers = items, spent_by_workers
        self._promised: dict[str, float] = {}

    def worst_case(self, item: Item) -> float:
        seconds = item.work.time_limit
        if item.route == "batch":
            seconds = 60 * math.ceil(seconds / 60)  # SLURM counts limits in minutes
        return hourly_rate(self._items, item) * seconds / 3600

    def allows(self, item: Item | None = None) -> bool:
        """Whether one more job fits; with no item, a worker's."""
        if self.limit is None:
            return True
        more = self.worker_limit + (self.worst_case(item) if item else 0.0)
        return self._spent + sum(self._promised.values()) + more <= self.limit + _ROUNDING

    def promise(self, item: Item) -> None:
        self._promised[item.id] = self.worst_case(item)

    def settle(self, item: Item, seconds: float) -> None:
        self._promised.pop(item.id, None)
        self.spent_by_runs += hourly_rate(self._items, item) * seconds / 3600

    def refusal(self, item: Item) -> str:
        needs = [f"a job that may cost {self.worst_case(item):.4g}"] if self.worst_case(item) else []
        needs += [f"a worker that may cost {self.worker_limit:.4g}"] if self.worker_limit else []
        limits = "`time_limit`" + (" or the site's `workers.walltime`" if self.worker_limit else "")
        return (
            f"the budget of {self.limit:g} {self._items.cost_unit}, with {self._spent:.4g} spent, "
            f"leaves no room for {' and '.join(needs) or 'more'}. "
            f"Raise --budget or lower {limits}, then run again."
        )

    @property
    def _spent(self) -> float:
        return self.spent_by_runs + self._spent_by_workers()
