"""A study's records as its driver knows them. The driver is their only writer."""

import time
from collections.abc import Mapping
from dataclasses import replace

from scalesweep.gate.refusals import oversubscription
from scalesweep.model.record import UNFINISHED, Record
from scalesweep.model.writing import StorageError
from scalesweep.results.fingerprint import FILE, PROGRAM, Fingerprint, Fingerprints, differences
from scalesweep.results.folder import Folder, blank_record
from scalesweep.results.items import Item, Items
from scalesweep.tasks.journal import spoil
from scalesweep.tasks.parse import discard


class Books:
    def __init__(self, items: Items, folder: Folder) -> None:
        self.folder = folder
        self.records: dict[str, Record] = {}
        self._superseded: dict[str, Record] = {}  # finished on disk, but about to be done again
        self._files: Fingerprint = {}  # as this driver's ok runs saw them
        self.adopt(items, {})

    def adopt(self, items: Items, records: Mapping[str, Record]) -> None:
        self.items = items
        self.fingerprints = Fingerprints(items, self.folder)
        self.records.update(records)

    def current(self, item: Item) -> Record:
        return self.records.get(item.id) or blank_record(item)

    def is_finished(self, id: str) -> bool:
        return id in self.records and self.records[id].status not in UNFINISHED

    def reopen(self, item: Item) -> None:
        """The old result stays on disk until the new attempt is admitted."""
        if self.is_finished(item.id):
            old = self._superseded[item.id] = self.records[item.id]
            self.records[item.id] = replace(
                blank_record(item), attempt=old.attempt, seconds_held=old.seconds_held
            )

    def leave_pending(self, item: Item, reason: str) -> None:
        old = self._superseded.pop(item.id, None)
        self.records[item.id] = old or replace(self.current(item), reason=reason)

    def open_attempt(self, item: Item, own: Fingerprint) -> Record:
        """Store the intent, which must be on disk before anything is launched."""
        last = self._superseded.pop(item.id, None) or self.current(item)
        # Even an attempt that was never launched is replaced: its inputs may be stale.
        intent = self.folder.next_attempt(item, last)
        builds = {id: self.records[id].fingerprint for id in self.items.builds if id in self.records}
        fingerprint = self.fingerprints.with_builds(item, own, builds)
        oversubscribed = bool(item.site.oversubscribe and oversubscription(item))
        intent = replace(
            intent, fingerprint=fingerprint, oversubscribed=oversubscribed, submitted=time.time()
        )
        self.store(item, intent)
        return intent

    def store(self, item: Item, record: Record) -> None:
        self.records[item.id] = record
        self._superseded.pop(item.id, None)
        try:
            self.folder.save_record(item, record)
        except StorageError as error:
            if error.is_full and record.ended is not None:
                reason = "the disk was full, so its output may be cut off"
                spoil(self.folder.order(item, record, "").journal, reason)
                self.records[item.id] = replace(blank_record(item), reason=reason)
            raise
        if record.status == "ok" and item.reading.discard:
            discard(self.folder.path / item.place, item.reading.discard)

    def changed_midway(self, item: Item, fingerprint: Fingerprint, finished: bool) -> list[str]:
        """Before a run only programs count: another file may turn out to be one that runs write to."""
        kinds = (PROGRAM, FILE) if finished else (PROGRAM,)
        files = {} if item.build else {key: v for key, v in fingerprint.items() if key.startswith(kinds)}
        changed = differences(files, self._files)
        if finished:
            self._files = files | self._files
        return changed
