"""Ends attempts that are in flight."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from scalesweep.cluster.processes import end_attempts
from scalesweep.cluster.slurm import Slurm
from scalesweep.driver.flight import Flight
from scalesweep.tasks.journal import seal
from scalesweep.tasks.order import Order

_SBATCH_SECONDS = 2.0


async def end_flights(flights: Sequence[Flight], reason: str) -> None:
    orders = [flight.order for flight in flights]
    may_be_in_sbatch = any(f.order.route == "batch" and not f.intent.job_id for f in flights)
    for flight in flights:
        flight.withdraw(ending=True)
    try:
        seal_all(orders, reason)
        await asyncio.to_thread(end_jobs_and_processes, orders)
        if may_be_in_sbatch:  # such a job could not start its program, but it would sit in the queue
            await asyncio.sleep(_SBATCH_SECONDS)
            await asyncio.to_thread(end_jobs_and_processes, orders)
    finally:
        for flight in flights:
            flight.ended()


def seal_all(orders: Sequence[Order], reason: str) -> None:
    for order in orders:
        with suppress(OSError):
            seal(order.journal, reason)


def end_jobs_and_processes(orders: Sequence[Order]) -> None:
    if on_slurm := [order.name for order in orders if order.route != "process"]:
        Slurm().cancel(on_slurm)
    if here := {order.name for order in orders if order.route == "process"}:
        end_attempts(here)
