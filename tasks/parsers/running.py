"""Runs a parser on a file, and holds what it returns to flat, finite, JSON-able rows."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from os import PathLike
from typing import Any

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Parser, Row, Value
from scalesweep.tasks.parsers.finding import describe_fault, get_parser
from scalesweep.tasks.parsers.lines import read_lines

MAX_ROWS = 500_000


def parse_file(parser_spec: Any, path: str | PathLike[str]) -> list[Row]:
    """A program's output as flat rows in the file's own units, or a ParseError that says why not."""
    parser = get_parser(parser_spec)
    return _call(parser.parse, read_lines(path))


def combine_rows(parser: Parser, rows: list[Row]) -> list[Row]:
    """What a campaign keeps of the rows from all of a run's files."""
    return rows if parser.combine is None else _call(parser.combine, rows)


def last_run(rows: list[Row]) -> list[Row]:
    """A `combine` for programs that number several runs in one file: the last gives the single values."""
    return [{name: value for name, value in rows[-1].items() if name != "run"}]


def limit_rows(count: int) -> None:
    """For a parser that holds rows back, so that its memory is bounded too."""
    if count > MAX_ROWS:
        raise ParseError(f"the output has more than {MAX_ROWS:,} rows, which is the limit")


def _call(function: Callable[[Any], Any], argument: Any) -> list[Row]:
    try:
        rows = _rows(function(argument))
    except ParseError:
        raise
    except (Exception, SystemExit) as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        raise ParseError(f"the parser raised {describe_fault(error, file)}") from error
    limit_rows(len(rows))
    if not any(rows):
        raise ParseError("the parser found no result")
    return rows


def _rows(result: Any) -> list[Row]:
    if result is None:
        return []
    if isinstance(result, Mapping | str) or not isinstance(result, Iterable):
        result = [result]
    return [_flat_row(row) for row in islice(result, MAX_ROWS + 1)]


def _flat_row(row: Any) -> Row:
    if not isinstance(row, Mapping):
        raise ParseError(f"the parser gave a {type(row).__name__}: it must give a dict, or a dict per row")
    return {str(name): _plain_value(name, value) for name, value in row.items()}


def _plain_value(name: str, value: Any) -> Value:
    if hasattr(value, "tolist"):  # a NumPy scalar
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        raise ParseError(f"the parser gave {value} for '{name}', which is not a finite number")
    if value is None or isinstance(value, int | float | str):
        return value
    raise ParseError(f"the parser gave a {type(value).__name__} for '{name}': it must be a number or text")
