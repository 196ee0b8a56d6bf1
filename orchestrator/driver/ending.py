"""Ends attempts that are in flight."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from scalesweep.cluster.processes import end_attempts
from scalesweep.cluster.scheduler import SchedulerError
from scalesweep.cluster.slurm import Slurm
from scalesweep.driver.flight import Flight
from scalesweep.tasks.journal import seal
from scalesweep.tasks.order import Order

_SBATCH_SECONDS = 2.0
_OUTAGE_PAUSE_SECONDS = 10.0


async def end_flights(flights: Sequence[Flight], reason: str) -> None:
    orders = [flight.order for flight in flights]
    may_be_in_sbatch = any(f.order.route == "batch" and not f.intent.job_id for f in flights)
    for flight in flights:
        flight.withdraw(ending=True)
    try:
        seal_all(orders, reason)
        await _until_ended(orders)
        if may_be_in_sbatch:  # such a job could not start its program, but it would sit in the queue
            await asyncio.sleep(_SBATCH_SECONDS)
            await _until_ended(orders)
    finally:
        for flight in flights:
            flight.ended()


async def _until_ended(orders: Sequence[Order]) -> None:
    """A run must not count as cancelled, and so be started again, while its job may go on."""
    while True:
        try:
            return await asyncio.to_thread(end_jobs_and_processes, orders)
        except SchedulerError as error:
            if not error.transient:
                raise
        await asyncio.sleep(_OUTAGE_PAUSE_SECONDS)


def seal_all(orders: Sequence[Order], reason: str) -> None:
    for order in orders:
        with suppress(OSError):
            seal(order.journal, reason)


def end_jobs_and_processes(orders: Sequence[Order]) -> None:
    if on_slurm := [order.name for order in orders if order.route != "process"]:
        Slurm().cancel(on_slurm)
    if here := {order.name for order in orders if order.route == "process"}:
        end_attempts(here)
