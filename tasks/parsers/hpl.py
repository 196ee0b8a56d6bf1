"""High-Performance Linpack, with its vendors' builds: one row for each test."""

import re
from collections.abc import Iterable, Iterator

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import measured, read_number
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found, quoted

_RESULT = re.compile(r"(W[RC0-9]\w*)\s+(\d+)\s+(\d+)\s+(\d+)\s+(\d+)\s+(\S+)\s+([^\s(]+)")
_COLUMNS = ("n", "nb", "p", "q", "time", "gflops")
_RESIDUAL = re.compile(r"\|\|Ax-b\|\|[^=]*=\s*(\S+)\s*\.{3,}\s*(PASSED|FAILED)")
_FAILED_TESTS = re.compile(r"[1-9]\d* tests completed and failed")
_FINISHED = re.compile(r"Finished\s+\d+ tests")


def parse(lines: Iterable[str]) -> Iterator[Row]:
    row: Row = {}
    finished, complaint = False, ""
    for line in map(str.strip, lines):
        if result := _RESULT.match(line):
            if row:
                yield row
            row = {"variant": result[1], **measured(zip(_COLUMNS, result.groups()[1:], strict=True))}
            finished = False
        elif residual := _RESIDUAL.match(line[:200]):
            if residual[2] == "FAILED":
                raise failed("HPL", line)
            if row:
                row.setdefault("residual", read_number(residual[1]))
        elif _FAILED_TESTS.match(line):
            raise failed("HPL", line)
        elif _FINISHED.match(line):
            finished = True
        elif line.startswith("HPLinpack "):
            finished = False
        elif line.startswith(">>>"):
            complaint = complaint or line
    if not row and complaint:
        raise ParseError(f"HPL ran no test: {quoted(complaint)}")
    if not row:
        raise not_found("result row under 'T/V N NB P Q'", "HPL")
    if not finished:
        raise cut_off("'Finished N tests' is missing")
    yield row


parser = Parser(
    parse,
    keys=("variant", "n", "nb", "p", "q"),
    fields={"gflops": Field("Gflop/s", "higher"), "time": Field("s", "lower")},
)
