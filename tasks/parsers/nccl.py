"""nccl-tests and rccl-tests: one row for each message size, type and operator."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import is_number, measured, read_number, refuse_cut_number
from scalesweep.tasks.parsers.running import limit_rows
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found, quoted

_HEADER = re.compile(r"#\s*size\s+count\s+type\s.*\balgbw\b")
_GPUS_PER_PROCESS = re.compile(r"# nThread (\d{1,6}) nGpus (\d{1,6})")
_DEVICE = re.compile(r"#\s+Rank\s+(\d{1,9}) ")
_ROW_START = re.compile(r"\s*\d+\s+\d+\s+[A-Za-z]")
_DEBUG = re.compile(r":\d+:\d+ \[\d+\] .{0,200}?[NR]CCL (?:INFO|WARN|TRACE)")
_CELL_BEFORE_HOST = re.compile(
    r"-?\d|N/A|sum|prod|min|max|avg|mulsum|none|b?float(?:16)?|double|half|u?int(?:8|32|64)"
)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_FAILURE = re.compile(
    r"# (?:Out of bounds values|Avg bus bandwidth).*FAILED|.*Test (?:NCCL|CUDA|HIP) failure"
)
_MEASURED = {"time": "time", "cputime": "time", "algbw": "algbw", "busbw": "busbw", "#wrong": "wrong"}


@dataclass
class _Table:
    columns: list[str]  # those from the first time on: the ones before differ by version and may be blank
    rows: list[Row] = field(default_factory=list)
    cells: list[str] = field(default_factory=list)  # of a row that debug lines have split
    checked: bool = False

    def add(self, line: str) -> None:
        cells = _cells(line)
        if _ROW_START.match(line):
            self.require_whole_row()
        elif not (self.cells and cells and is_number(cells[0])):
            return
        self.cells += cells
        if len(self.cells) >= 3 + len(self.columns):
            self.rows.append(self._row(self.cells))
            limit_rows(len(self.rows))
            self.cells = []

    def require_whole_row(self) -> None:
        if self.cells:
            raise ParseError(f"the row {quoted(' '.join(self.cells))} is cut off or mixed with other output")

    def _row(self, cells: list[str]) -> Row:
        (size, _, datatype, *optional), values = cells[: -len(self.columns)], cells[-len(self.columns) :]
        if len(optional) > 2:
            raise ParseError(f"the row {quoted(' '.join(cells))} has more values than there are headings")
        row = measured(pair for pair in zip(self.columns, values, strict=True) if pair[1] != "N/A")
        if any([row.pop("wrong", 0), row.pop("wrong_inplace", 0)]):
            raise failed("The NCCL test", " ".join(cells), " has wrong values")
        redop = optional[0] if optional and optional[0].isalpha() else "none"
        return {"size": read_number(size), "type": datatype, "redop": redop, **row}


@dataclass
class _Devices:
    """Counts the MPI ranks from the list of GPUs, of which each rank may drive several."""

    per_process: int = 0
    listed: int = 0

    def read(self, line: str) -> None:
        if settings := _GPUS_PER_PROCESS.match(line):
            self.per_process, self.listed = int(settings[1]) * int(settings[2]), 0
        elif device := _DEVICE.match(line):
            self.listed = max(self.listed, int(device[1]) + 1)

    def ranks(self) -> Row:
        is_whole = self.per_process and self.listed and self.listed % self.per_process == 0
        return {"ranks": self.listed // self.per_process} if is_whole else {}


def parse(lines: Iterable[str]) -> Iterator[Row]:
    table: _Table | None = None
    devices = _Devices()
    found = in_place_only = False
    for line in lines:
        text = line.strip()
        if _FAILURE.match(text[:500]):
            raise failed("The NCCL test", text)
        if text.startswith("#") and "-place" in text:
            in_place_only = "out-of-place" not in text
        elif _HEADER.match(text[:1000]):
            if table and table.rows:
                break
            table = _Table(_columns(text[1:].split(), in_place_only))
        elif table is None:
            devices.read(text)
        elif text.startswith("# Out of bounds values"):
            table.checked = text.endswith("OK")
        elif text.startswith("# Avg bus bandwidth") and table.checked:
            table.require_whole_row()
            refuse_cut_number(line)
            average = measured([("avg_busbw", text.partition(":")[2].removesuffix("OK").strip())])
            yield from (row | average | devices.ranks() for row in table.rows)
            table, found = None, True
        else:
            table.add(line)
    if table is not None:
        raise cut_off("'Out of bounds values' and 'Avg bus bandwidth' do not follow the table")
    if not found:
        raise not_found("table headed 'size count type'", "the NCCL test")


def _columns(headings: list[str], in_place: bool) -> list[str]:
    columns: list[str] = []
    for heading in headings:
        name = _MEASURED.get(heading, "")
        in_place = in_place or (name == "time" and bool(columns))
        if (columns or name) and heading != "timestamp":
            columns.append(name + "_inplace" if name and in_place else name)
    return columns


def _cells(line: str) -> list[str]:
    """A line's cells, less a debug message, whose host name runs on from the last of them."""
    debug = _DEBUG.search(line) if "CCL " in line else None
    if debug is None:
        return _TIMESTAMP.sub("", line).split()
    *cells, last = line[: debug.start()].split() or [""]
    cell = _CELL_BEFORE_HOST.match(last)
    return [*cells, cell[0]] if cells and cell and is_number(cells[0]) else cells


_BANDWIDTH, _TIME = Field("GB/s", "higher"), Field("us", "lower")
parser = Parser(
    parse,
    keys=("size", "type", "redop"),
    fields={
        "busbw": _BANDWIDTH,
        "algbw": _BANDWIDTH,
        "time": _TIME,
        "busbw_inplace": _BANDWIDTH,
        "algbw_inplace": _BANDWIDTH,
        "time_inplace": _TIME,
        "avg_busbw": _BANDWIDTH,
    },
)
