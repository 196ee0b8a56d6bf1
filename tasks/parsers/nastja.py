"""NAStJA: its log, which gives one row, or a timing file, which gives one for each timer."""

import re
from collections.abc import Iterable, Iterator

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import measured, read_number
from scalesweep.tasks.parsers.verdicts import cut_off, not_found, quoted

_START = re.compile(r"Start simulation with ([\d,]+) process(?:es)? on (\d+x\d+x\d+)")
_END = re.compile(r"Simulation completed\..{0,100}average time per step: *(\S+) s\b")
_TIMING_HEADER = re.compile(r"#\s*Name\s+Rank\s")
_COLUMNS = {
    "Rank": "rank",
    "Calls": "calls",
    "TotalTime": "total_time",
    "AverageTime": "avg_time",
    "MinTime": "min_time",
    "MaxTime": "max_time",
}


def parse(lines: Iterable[str]) -> Iterator[Row]:
    lines = map(str.strip, lines)
    row: Row = {}
    last = ""
    for line in filter(None, lines):
        if _TIMING_HEADER.match(line) and not row:
            yield from _timers(line, lines)
            return
        if start := _START.search(line):
            row = {"ranks": read_number(start[1].replace(",", "")), "decomposition": start[2]}
        elif end := _END.search(line):
            row = {"time_per_step": read_number(end[1]), **row}
        last = line
    if not last:
        raise not_found("text", "NAStJA")
    if "time_per_step" not in row:
        raise ParseError(f"NAStJA did not print 'Simulation completed' and its time. It ends {quoted(last)}")
    yield row


def _timers(header: str, lines: Iterable[str]) -> Iterator[Row]:
    columns = [_COLUMNS.get(heading, "") for heading in header.lstrip("# ").split()[1:]]
    has_whole_step = False
    for line in lines:
        if line and not line.startswith("#"):
            name, *cells = line.rsplit(maxsplit=len(columns))
            if len(cells) < len(columns):
                raise cut_off(f"the row {quoted(line)} does not have {len(columns)} values")
            has_whole_step = has_whole_step or name == "TimeStep"
            yield {"name": name, **measured(zip(columns, cells, strict=True))}
    if not has_whole_step:
        raise cut_off("the timer 'TimeStep' is missing")


parser = Parser(
    parse,
    keys=("name", "rank"),
    fields={
        "time_per_step": Field("s", "lower"),
        **{name: Field("us", "lower") for name in ("total_time", "avg_time", "min_time", "max_time")},
    },
)
