"""Lays out an attempt's working folder."""

import os
import shutil

from scalesweep.model.writing import DRAFT_PREFIX
from scalesweep.tasks.inputs import write_inputs
from scalesweep.tasks.order import JOURNAL_PREFIX, Order

RECORD_FILE = "record.json"


def prepare(order: Order) -> Order:
    """Safe to call again: a folder that is ready, and so may be in use, is left alone."""
    if not order.prepared_mark.exists():
        order.folder.mkdir(parents=True, exist_ok=True)
        if order.attempt > 1:
            _clear(order)
        write_inputs(order.work.inputs, order.folder, order.place)
        os.close(os.open(order.prepared_mark, os.O_WRONLY | os.O_CREAT, 0o666))
    return order


def _clear(order: Order) -> None:
    """What an earlier attempt wrote must not be parsed as this one's."""
    for entry in os.scandir(order.folder):
        if entry.name == RECORD_FILE or entry.name.startswith((JOURNAL_PREFIX, DRAFT_PREFIX)):
            continue
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)
