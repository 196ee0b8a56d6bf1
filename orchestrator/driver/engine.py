"""What the studies of one session share."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from scalesweep.cluster.dask_cluster import DaskCluster
from scalesweep.cluster.queue_watch import QueueWatch
from scalesweep.cluster.slurm import Slurm
from scalesweep.cluster.worker_settings import has_job_workers
from scalesweep.driver.graphs import Graphs
from scalesweep.gate.admission import Gate
from scalesweep.gate.capacity import Capacity
from scalesweep.model.site import Site

if TYPE_CHECKING:
    from scalesweep.cluster.workers import WorkerPool, WorkersUnavailable
    from scalesweep.driver.conductor import Conductor

T = TypeVar("T")


class Engine:
    """All of it lives on the Dask cluster's event loop; other threads come in through `call`."""

    def __init__(self, site: Site) -> None:
        self.dask = DaskCluster(site)
        self.graphs = Graphs(self.dask.client)
        self.gate = Gate(Capacity(site))
        self.queue = QueueWatch(Slurm(), site.poll_interval)
        self.conductors: list[Conductor] = []
        self.pool: WorkerPool | None = self.call(self._start_pool, site) if has_job_workers(site) else None

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        return self.dask.cluster.sync(function, *arguments, asynchronous=False)

    def close(self, steps_are_running: bool) -> None:
        self.call(self._stop, steps_are_running)
        self.dask.close()
        self.graphs.close()

    async def _start_pool(self, site: Site) -> "WorkerPool":
        from scalesweep.cluster.workers import WorkerPool

        pool = WorkerPool(self.dask.cluster, site, self.queue)
        pool.before_start, pool.on_failure = self._check_budgets, self._do_without_workers
        pool.is_held = lambda: any(conductor.pilot.holds_allocation() for conductor in self.conductors)
        return pool

    def _check_budgets(self) -> None:
        for conductor in self.conductors:
            if not conductor.lane.budget.allows():
                conductor.do_without_workers()  # the gate asks for one again if ended jobs leave room

    def _do_without_workers(self, error: "WorkersUnavailable") -> None:
        for conductor in self.conductors:
            conductor.do_without_workers(str(error))

    async def _stop(self, steps_are_running: bool) -> None:
        self.queue.close()
        if self.pool:
            self.pool.close(keep_running=steps_are_running)
