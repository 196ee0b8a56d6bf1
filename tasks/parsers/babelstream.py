"""BabelStream (once GPU-STREAM), as a table or as CSV: one row for each kernel."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from scalesweep.model.reading import CheckRule, Field, Parser, Row
from scalesweep.tasks.parsers.numbers import measured, refuse_cut_number
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found, quoted

_FAILURE = "Validation failed|FAILED validation"
_ADVICE = "Rounding alone often fails Dot's sum on large arrays: try a smaller one"
_TABLE_HEADER = re.compile(r"Function\s+([KMGT]i?)B\w*/s")
_CSV_HEADER = re.compile(r"function,.{0,200}max_([kmgt]i?)b\w*_per_sec", re.IGNORECASE)
_ROW_START = re.compile(r"(Copy|Mul|Add|Triad|Dot|Nstream)(?:$|[\s,]+(?:$|[\d-]|inf|nan))", re.IGNORECASE)
_COLUMNS = ("bandwidth", "min_time", "max_time", "avg_time")


@dataclass
class _Table:
    unit: str
    width: int
    is_csv: bool
    kernels: set[str] = field(default_factory=set)

    def row(self, line: str) -> Row:
        cells = line.strip().rstrip(",").split("," if self.is_csv else None)
        if len(cells) < self.width:
            raise cut_off(f"the row {quoted(line)} does not have {self.width} values")
        refuse_cut_number(line, decimals=None if self.is_csv else 5)
        self.kernels.add(cells[0])
        values = measured(zip(_COLUMNS, cells[self.width - len(_COLUMNS) :], strict=False))
        unit = {} if self.unit == "MB/s" else {"bandwidth_unit": self.unit}
        return {"kernel": cells[0], **values, **unit}

    def require_whole(self, has_dot: bool) -> None:
        """A run has one kernel or all of them."""
        last = "Dot" if has_dot else "Triad"
        if not self.kernels or (len(self.kernels) > 1 and last not in self.kernels):
            raise cut_off(f"the table ends before {last}")


def parse(lines: Iterable[str]) -> Iterator[Row]:
    table: _Table | None = None
    has_dot = False
    for line in lines:
        text = line.strip()
        if re.search(_FAILURE, text):
            raise failed("BabelStream", text, f". {_ADVICE}" if "sum" in text else "")
        if text == "BabelStream":
            has_dot = True
        elif header := _TABLE_HEADER.match(text) or _CSV_HEADER.match(text):
            if table:
                table.require_whole(has_dot=False)
            is_csv = header.re is _CSV_HEADER
            width = len(text.rstrip(",").split(",")) if is_csv else 1 + len(_COLUMNS)
            table = _Table(f"{header[1].capitalize()}B/s", width, is_csv)
        elif table and _ROW_START.match(text):
            yield table.row(line)
    if table is None:
        raise not_found("table headed 'Function'", "BabelStream")
    table.require_whole(has_dot)


parser = Parser(
    parse,
    keys=("kernel",),
    fields={"bandwidth": Field("MB/s", "higher"), **{name: Field("s", "lower") for name in _COLUMNS[1:]}},
    checks=(CheckRule(forbid=_FAILURE, file="stderr", reason=f"BabelStream's validation failed. {_ADVICE}"),),
)
