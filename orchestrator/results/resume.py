"""What a folder already has, and so what is left to do."""

import shutil
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from scalesweep.model.errors import InputError
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.results.fingerprint import FILE, Fingerprint, Fingerprints, differences
from scalesweep.results.folder import Folder
from scalesweep.results.items import Item, Items
from scalesweep.tasks.journal import read_journal
from scalesweep.tasks.parse import measure, reading_digest

OnChange = Literal["stop", "rerun", "accept"]
FAILURES = frozenset({"failed", "timeout", "out_of_memory", "unparsed", "invalid", "cancelled"})
_MOST_CHANGES_SHOWN = 8


@dataclass
class Resumption:
    records: dict[str, Record]  # all that were found, of builds too
    todo: list[Item] = field(default_factory=list)  # runs, in the plan's order
    under_way: set[str] = field(default_factory=set)  # launched by an earlier driver
    stale_builds: set[str] = field(default_factory=set)


def resume(
    items: Items,
    folder: Folder,
    *,
    redo: Collection[str] = ("cancelled",),
    on_change: OnChange = "stop",
    busy: Collection[str] = (),
) -> Resumption:
    """Runs whose status is in `redo` are done again. The caller holds the lock, and looks after `busy`."""
    records = folder.read_records(item for item in items.all.values() if item.id not in busy)
    found = Resumption(records)
    found.under_way = {id for id, record in records.items() if folder.is_under_way(items.all[id], record)}
    if on_change == "rerun":
        _start_over(items, folder, found)
    else:
        _check_fingerprints(items, folder, found, accept=on_change == "accept")
        reread(items, folder, records, store=True)
    for item in items.runs.values():
        record = records.get(item.id)
        if item.id not in busy and (record is None or _is_open(record, redo)):
            found.todo.append(item)
    return found


def reread(items: Items, folder: Folder, records: dict[str, Record], store: bool) -> None:
    """Parse again the output of runs whose metrics, checks or parser have changed."""
    digests: dict[int, str] = {}  # runs share their Reading, and digesting one may read a file
    for old in records.values():
        item = items.runs.get(old.id)
        if item is None or not old.reading:
            continue
        if id(item.reading) not in digests:
            digests[id(item.reading)] = reading_digest(item.reading)
        if old.reading == digests[id(item.reading)] and old.status != "unparsed":
            continue
        order = folder.order(item, old, "")
        journal = read_journal(order.journal)
        wall_time = journal.wall_time if journal else old.metrics.get("wall_time")
        new = measure(order.folder, replace(old, params=item.params), item.reading, wall_time)
        output_is_gone = item.reading.discard or not order.prepared_mark.exists()
        if new != old and not (old.status == "ok" and new.status == "unparsed" and output_is_gone):
            records[old.id] = new
            if store:
                folder.save_record(item, new)


def _is_open(record: Record, redo: Collection[str]) -> bool:
    never_launched = not record.job_name and record.status == "failed"  # its build had failed
    return record.status in UNFINISHED or record.status in redo or never_launched


def _start_over(items: Items, folder: Folder, found: Resumption) -> None:
    if found.under_way:
        cause = f"{len(found.under_way)} runs may still be queued or running"
        raise InputError(cause, file=folder.path, fix="End them with `scalesweep cancel`, then rerun.")
    if folder.dataset_file.exists() and any(record.status == "ok" for record in found.records.values()):
        shutil.copyfile(folder.dataset_file, folder.path / "results-before-rerun.nc")
    folder.state.accepted.clear()
    for id, record in found.records.items():
        found.records[id] = folder.next_attempt(items.all[id], record)
        folder.save_record(items.all[id], found.records[id])


def _check_fingerprints(items: Items, folder: Folder, found: Resumption, accept: bool) -> None:
    fingerprints = Fingerprints(items, folder)
    judged = {id: r for id, r in found.records.items() if r.status == "ok" or id in found.under_way}
    builds = {id: fingerprints.take(build) for id, build in items.builds.items()} if judged else {}
    by_work: dict[int, Fingerprint] = {}
    changes: Counter[tuple[str, str, str]] = Counter()
    for record in judged.values():
        item = items.all[record.id]
        if item.build:
            if record.status == "ok" and differences(record.fingerprint, builds[item.id]):
                found.stale_builds.add(item.id)
            continue
        if id(item.work) not in by_work:
            by_work[id(item.work)] = fingerprints.with_builds(item, fingerprints.take(item), builds)
        now = by_work[id(item.work)]
        changed = differences(record.fingerprint, now)
        if record.id in found.under_way:  # it may be writing to a file that it names
            changed = [key for key in changed if not key.startswith(FILE)]
        if record.id in found.under_way and "placement" in changed:
            cause = f"has {record.fingerprint['placement']} runs that may still be queued or running"
            raise InputError(
                cause, file=folder.path, fix="Give the same --site, or `scalesweep cancel` them."
            )
        changes.update((key, record.fingerprint[key], now[key]) for key in changed)
    for build in items.builds.values():
        if found.stale_builds.intersection(build.work.builds):
            found.stale_builds.add(build.id)
    _accept_or_stop(folder, changes, accept)


def _accept_or_stop(folder: Folder, changes: Counter[tuple[str, str, str]], accept: bool) -> None:
    accepted = folder.state.accepted
    fresh = {change: n for change, n in changes.items() if _pair(change) not in accepted.get(change[0], ())}
    if fresh and not accept:
        raise InputError("\n".join(_describe(fresh.items())), file=folder.path)
    for change in fresh:
        accepted.setdefault(change[0], []).append(_pair(change))


def _pair(change: tuple[str, str, str]) -> str:
    return f"{change[1]} -> {change[2]}"


def _describe(changes: Iterable[tuple[tuple[str, str, str], int]]) -> list[str]:
    lines = [f"  {key} changed: {old!r} is now {new!r} ({runs} runs)" for (key, old, new), runs in changes]
    if len(lines) > _MOST_CHANGES_SHOWN:
        lines[_MOST_CHANGES_SHOWN:] = [f"  and {len(lines) - _MOST_CHANGES_SHOWN} more"]
    return [
        "what would run now is not what gave the results here, so nothing was started.",
        *lines,
        "Choose a new folder with --out, measure everything again with --rerun, or keep the old results",
        "beside new ones with --accept-changes. List a file that does not matter in `[run] untracked`.",
    ]
