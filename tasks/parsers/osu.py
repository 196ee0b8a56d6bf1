"""The OSU micro-benchmarks: one row for each message size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import (
    is_not_finite,
    is_number,
    measured,
    read_number,
    refuse_cut_number,
)
from scalesweep.tasks.parsers.running import limit_rows
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found, quoted

_TITLE = re.compile(r"# ?OSU[ -]?(?:MPI\S*(?: MANAGED)? )?(.*?)(?: Test)?(?: v\d.*)?")
# Headings hold single spaces and may touch, so each ends at its unit or is a known word.
_HEADING = re.compile(
    r"Transmit Size|Size|Iterations|Validation|Partitions|MB/s|Messages/s|[A-Z][\w. ]{0,40}?\([^()]{1,20}\)"
)
_COLUMNS = {
    "size": "size",
    "latency(us)": "latency",
    "avglatency(us)": "latency",
    "averagelatency(us)": "latency",
    "overall(us)": "latency",
    "minlatency(us)": "min_latency",
    "maxlatency(us)": "max_latency",
    "bandwidth(mb/s)": "bandwidth",
    "mb/s": "bandwidth",
    "messages/s": "msg_rate",
    "overlap(%)": "overlap",
}


@dataclass
class _Table:
    labels: Row
    columns: list[str]
    rows: list[Row] = field(default_factory=list)

    def add(self, line: str) -> None:
        cells = line.split()
        if not cells or not is_number(cells[0]) or (self.rows and "size" not in self.columns):
            return
        if "Fail" in cells:
            raise failed("OSU", line)
        is_numeric = all(is_number(cell) or is_not_finite(cell) or cell == "Pass" for cell in cells)
        if is_numeric and len(cells) >= len(self.columns):
            if self.columns[-1]:
                refuse_cut_number(line, decimals=2)
            self.rows.append({**self.labels, "size": 0, **measured(zip(self.columns, cells, strict=False))})
            limit_rows(len(self.rows))
        elif is_numeric or (self.rows and read_number(cells[0]) / 2 == self.rows[-1]["size"]):
            raise cut_off(f"the row {quoted(line)} does not have {len(self.columns)} values")


def parse(lines: Iterable[str]) -> list[Row]:
    tables: list[_Table] = []
    labels: Row = {"test": "unknown"}
    awaits_table = False
    for line in lines:
        text = " ".join(line.split())
        if "DATA VALIDATION ERROR" in text:
            raise failed("OSU", text)
        if text.startswith(("# OSU", "#OSU")) and (title := _TITLE.fullmatch(text[:200])):
            if awaits_table:
                break
            labels, awaits_table = {"test": title[1]}, True
        elif text.startswith("# Datatype:"):
            labels = {**labels, "datatype": text.partition(":")[2].strip(" .")}
        elif columns := _columns(text):
            tables.append(_Table(labels, columns))
            limit_rows(len(tables))
            awaits_table = False
        elif tables:
            tables[-1].add(line)
    if awaits_table or not all(table.rows for table in tables):
        raise cut_off("a test has no rows")
    if not tables:
        raise not_found("table of results", "the OSU benchmark")
    return _without_lone_datatype([row for table in tables for row in table.rows])


def _columns(line: str) -> list[str]:
    """The field for each heading ("" for one that is not kept), if this line heads a table."""
    if not line.startswith(("#", "Overall(us)")) or len(line) > 1000:
        return []
    line = line.replace("Bi-Bandwidth", "Bandwidth")
    columns = [_COLUMNS.get(heading.lower().replace(" ", ""), "") for heading in _HEADING.findall(line)]
    is_all_headings = not _HEADING.sub("", line).strip("# \t")
    return columns if is_all_headings and set(columns) - {"", "size"} else []


def _without_lone_datatype(rows: list[Row]) -> list[Row]:
    """The datatype identifies a row only in a run over several."""
    datatypes = {row.get("datatype") for row in rows}
    if len(datatypes) == 1 or None in datatypes:
        for row in rows:
            row.pop("datatype", None)
    return rows


parser = Parser(
    parse,
    keys=("test", "datatype", "size"),
    fields={
        "latency": Field("us", "lower"),
        "bandwidth": Field("MB/s", "higher"),
        "min_latency": Field("us", "lower"),
        "max_latency": Field("us", "lower"),
        "msg_rate": Field("1/s", "higher"),
        "overlap": Field("%", "higher"),
    },
)
