"""Runs a parser on a file, and holds what it returns to flat, finite, JSON-able rows."""

import math
from collections.abc import Iterable, Mapping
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
    try:
        rows = _rows(parser.parse(read_lines(path)))
    except ParseError:
        raise
    except (Exception, SystemExit) as error:
        raise ParseError(f"the parser raised {describe_fault(error, _source_file(parser))}") from error
    limit_rows(len(rows))
    if not any(rows):
        raise ParseError("the parser found no result")
    return rows


def limit_rows(count: int) -> None:
    """For a parser that holds rows back, so that its memory is bounded too."""
    if count > MAX_ROWS:
        raise ParseError(f"the output has more than {MAX_ROWS:,} rows, which is the limit")


def _source_file(parser: Parser) -> str | None:
    code = getattr(parser.parse, "__code__", None)
    return code.co_filename if code else None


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
