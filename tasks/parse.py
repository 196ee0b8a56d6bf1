"""Turns an attempt that has ended into its record."""

import glob
import hashlib
import inspect
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from scalesweep.cluster.slurm import host_names
from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Parser, Reading
from scalesweep.model.record import Record
from scalesweep.tasks.extract import extract, tail
from scalesweep.tasks.order import JOURNAL_PREFIX, Order
from scalesweep.tasks.outcome import Outcome
from scalesweep.tasks.prepare import RECORD_FILE

_LATE_FILE_SECONDS = 10.0  # a shared file system may show another node's file this late
_WALL_TIME = Field("s", "lower")


def parse(order: Order, intent: Record, reading: Reading, outcome: Outcome) -> Record:
    """The record of the attempt. It stays `pending` if the machine was at fault."""
    journal = outcome.journal
    record = replace(
        intent,
        reason=outcome.reason,
        exit_code=journal.code,
        job_id=outcome.job_id or intent.job_id,
        nodes=tuple(host_names(journal.nodes or journal.host)),
        started=journal.started or journal.claimed,
        ended=journal.ended,
        seconds_held=intent.seconds_held + outcome.seconds_held,
        command=outcome.command or intent.command,
        modules=tuple(filter(None, (journal.modules or "").split(":"))),
        gpu_model=journal.gpu,
    )
    if outcome.verdict == "out_of_time" or outcome.verdict == "unlaunched":
        return replace(record, status="pending")
    if outcome.verdict == "fault":
        return replace(record, status="pending", faults=(*record.faults, outcome.reason))
    if outcome.verdict != "exited":
        return replace(record, status=outcome.verdict, stderr_tail=tail(order.folder / "stderr"))
    deadline = min(journal.ended or 0, time.time()) + _LATE_FILE_SECONDS
    while (measured := measure(order.folder, record, reading, journal.wall_time)).status == "unparsed":
        if order.route == "process" or time.time() > deadline:
            break
        time.sleep(1)
    return measured


def measure(folder: Path, record: Record, reading: Reading, wall_time: float | None) -> Record:
    """Read the output of a run that exited with 0."""
    record = replace(record, reading=reading_digest(reading))
    try:
        found = extract(reading, folder, record.params | {"repeat": record.repeat, "wall_time": wall_time})
    except (ParseError, OSError) as error:
        status = error.status if isinstance(error, ParseError) else "unparsed"
        empty = Record(record.id).measurements
        return replace(
            record, status=status, reason=str(error), measurements=empty, stderr_tail=tail(folder / "stderr")
        )
    values, fields = dict(found.values), dict(found.fields)
    if "wall_time" in values:
        values["reported_wall_time"] = values["wall_time"]
        fields["reported_wall_time"] = fields.pop("wall_time", Field())
    found = replace(
        found, values=values | {"wall_time": wall_time}, fields=fields | {"wall_time": _WALL_TIME}
    )
    return replace(record, status="ok", reason="", stderr_tail="", measurements=found)


def discard(folder: Path, patterns: tuple[str, ...]) -> None:
    """Delete what `[run] discard` names. Call it only once the record is stored."""
    for pattern in patterns:
        for name in glob.glob(pattern, root_dir=folder, recursive=True):
            path = folder / name
            inside = path.parent.resolve().is_relative_to(folder.resolve()) and path.name not in ("", "..")
            if not inside or path == folder or name == RECORD_FILE or name.startswith(JOURNAL_PREFIX):
                continue
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def reading_digest(reading: Reading) -> str:
    """Changes when the same output could give other numbers."""
    rules = repr((reading.metrics, reading.checks, reading.parser_files, _parser_text(reading.parser)))
    return hashlib.sha256(rules.encode(errors="replace")).hexdigest()[:12]


def _parser_text(parser: Any) -> str:
    if parser is None or isinstance(parser, str):
        file = str(parser).rpartition(":")[0]
        if file.endswith(".py") and os.path.isfile(file):
            return Path(file).read_text(errors="replace") + str(parser).rpartition(":")[2]
        return str(parser)
    if isinstance(parser, Parser):
        return repr((_source(parser.parse), parser.keys, dict(parser.fields), parser.file))
    return _source(parser)


@lru_cache(maxsize=64)
def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return getattr(function, "__qualname__", type(function).__qualname__)
