"""The Intel MPI Benchmarks: one row for each benchmark, rank count and message size."""

import re
from collections.abc import Iterable, Iterator

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import is_not_finite, is_number, measured, read_number
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found, quoted

_BENCHMARK = re.compile(r"# Benchmarking (\S+)")
_RANKS = re.compile(r"# (?:#processes =|\( *\d+ groups? of) *(\d+)")
_MODE = re.compile(r"#\s+MODE: (\S+)")
_FAILURE = re.compile(r"Got invalid buffer|Application error code")
_NO_VALUE = re.compile(r"out-of-mem|time-out|int-overflow|Msg\. size|failed")
_COLUMNS = {
    "Group": "group",
    "#bytes": "size",
    "#repetitions": "repetitions",
    "t[usec]": "latency",
    "t_avg[usec]": "latency",
    "t_ovrl[usec]": "latency",
    "t_min[usec]": "min_latency",
    "t_max[usec]": "max_latency",
    "Mbytes/sec": "bandwidth",
    "Msg/sec": "msg_rate",
    "overlap[%]": "overlap",
    "defects": "defects",
}


def parse(lines: Iterable[str]) -> Iterator[Row]:
    labels: Row = {}
    columns: list[str] = []
    has_values = finished = False
    for line in map(str.strip, lines):
        if _FAILURE.search(line):
            raise failed("IMB", line)
        if line[:1].isdigit():
            if columns and (values := _values(line, columns)):
                has_values = has_values or "repetitions" in values
                yield {**labels, "size": 0, **values}
        elif benchmark := _BENCHMARK.match(line):
            labels, columns, finished = {"benchmark": benchmark[1]}, [], False
        elif ranks := _RANKS.match(line):
            labels["ranks"] = read_number(ranks[1])
        elif mode := _MODE.match(line):
            labels["mode"] = mode[1].lower()
        elif "#repetitions" in line and labels:
            columns = [_COLUMNS.get(heading, "") for heading in line.split()]
        elif line.startswith("# All processes entering MPI_Finalize"):
            columns, finished = [], True
        elif line.startswith("# List of Benchmarks to run"):
            finished = False
    if not has_values:
        raise not_found("table of results", "IMB")
    if not finished:
        raise cut_off("'All processes entering MPI_Finalize' is missing")


def _values(line: str, columns: list[str]) -> Row:
    """A row's values; its size alone where IMB gave that size up; nothing for any other line."""
    cells = line.split()
    count = next(
        (i for i, cell in enumerate(cells) if not is_number(cell) and not is_not_finite(cell)), len(cells)
    )
    if count >= len(columns):
        values = measured(zip(columns, cells, strict=False))
        if values.pop("defects", 0):
            raise failed("IMB", line, " has defects")
        return values
    if count and _NO_VALUE.search(line):
        return measured(
            pair for pair in zip(columns, cells[:count], strict=False) if pair[0] in ("group", "size")
        )
    if count > 1:
        raise ParseError(f"the row {quoted(line)} is cut off or mixed with other output")
    return {}


parser = Parser(
    parse,
    keys=("benchmark", "mode", "ranks", "group", "size"),
    fields={
        "latency": Field("us", "lower"),
        "bandwidth": Field("MB/s", "higher"),
        "min_latency": Field("us", "lower"),
        "max_latency": Field("us", "lower"),
        "msg_rate": Field("1/s", "higher"),
        "overlap": Field("%", "higher"),
    },
)
