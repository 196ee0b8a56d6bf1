"""Counts a study's runs and cost from its records."""

from collections import Counter
from collections.abc import Collection, Mapping

from scalesweep.model.cost import billed_rate
from scalesweep.model.progress import Progress, RunNote
from scalesweep.model.record import GOOD, UNFINISHED, Record
from scalesweep.results.folder import Folder
from scalesweep.results.items import Item, Items

Whereabouts = tuple[str, str]  # "queued" or "running", and SLURM's reason
_MOST_NOTES = 200


def hourly_rate(items: Items, item: Item) -> float:
    """Nothing for what runs inside a worker's job, which is paid for as a whole."""
    if item.site.scheduler == "slurm" and item.route != "batch":
        return 0.0
    return billed_rate(item.work, items.plan.site, items.uses_gpus)


def hours_spent(items: Items, records: Mapping[str, Record], folder: Folder) -> float:
    """On all the folder's runs and builds, but not on workers."""
    held = [(items.all[id], record.seconds_held) for id, record in records.items() if id in items.all]
    planned = sum(hourly_rate(items, item) * seconds for item, seconds in held if seconds) / 3600
    return planned + sum(folder.state.unplanned_hours.values())


def tally(
    items: Items,
    folder: Folder,
    records: Mapping[str, Record],
    live: Mapping[str, Whereabouts],
    dropped: Collection[str],
    spent: float,
) -> Progress:
    counts: Counter[str] = Counter()
    notes: dict[bool, list[RunNote]] = {True: [], False: []}
    for id, item in items.all.items():
        record = records.get(id)
        status: str = record.status if record else "pending"
        reason = record.reason if record else ""
        if status in UNFINISHED:
            status, reason = live.get(id) or ("skipped" if id in dropped else "pending", "")
        counts[status] += item.build is None
        shown = notes[status in ("queued", "running")]
        if record and status not in GOOD and status != "pending" and len(shown) < _MOST_NOTES:
            shown.append(RunNote(id, items.label(item), status, reason, record.job_id, record.stderr_tail))
    return Progress(
        items.plan.name,
        str(folder.path),
        len(items.runs),
        dict(+counts),
        live=notes[True],
        failures=notes[False],
        spent=spent,
        budget=folder.state.budget,
        unit=items.cost_unit,
        halted=folder.state.halted,
    )
