"""The two forms of the Dataset: dense, with a dimension per axis, and flat, with one in all."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd
import xarray as xr

from scalesweep.dataset.columns import Column, Dimension, take
from scalesweep.dataset.tidy import Tidy
from scalesweep.model.errors import ScalesweepError

MAX_TABLE_CELLS = 30_000_000  # 240 MB


def dense(data: Tidy) -> xr.Dataset:
    run_dimensions = [*_select(data.axes, data.case_of_run), data.repeat]
    row_dimensions = [*_select(run_dimensions, data.run_of_row), *data.keys]
    coords = {each.name: xr.Variable(each.name, each.labels) for each in row_dimensions}
    coords |= {column.name: _parameter(column, data.axes) for column in data.params}

    of_axes = {
        column.name: _fact(column, _select(run_dimensions[:-1], data.good_runs), data.good_runs)
        for column in data.values
        if _is_text_fact(column)
    }
    of_keys = {column.name: _table_fact(column, data.keys, row_dimensions) for column in data.fields}
    coords |= {name: variable for name, variable in (of_axes | of_keys).items() if variable is not None}

    per_row = [column for column in data.fields if column.name not in coords]
    per_run = [column for column in [*data.values, *data.facts] if column.name not in coords]
    _check_size(row_dimensions, len(per_row))
    return xr.Dataset(_spread(per_row, row_dimensions) | _spread(per_run, run_dimensions), coords)


def flat(data: Tidy) -> xr.Dataset:
    """A record for each row of a table, and one for each run that gave no table."""
    rowless = np.setdiff1d(np.arange(len(data.case_of_run)), data.run_of_row)
    runs = np.concatenate([data.run_of_row, rowless]).astype(np.intp)
    rows = np.concatenate([np.arange(len(data.run_of_row)), np.full(len(rowless), -1)])
    cases = data.case_of_run[runs]
    places = [*(axis.positions[cases] for axis in data.axes), data.repeat.positions[runs]]
    order = np.lexsort(places[::-1])
    runs, rows, cases = runs[order], rows[order], cases[order]

    def along(columns: Sequence[Column], positions: np.ndarray) -> dict[str, xr.Variable]:
        return {each.name: _variable(["record"], take(each.values, positions), each) for each in columns}

    coords = along([axis.column() for axis in data.axes], cases) | along([data.repeat.column()], runs)
    coords |= along([key.column() for key in data.keys], rows) | along(data.params, cases)
    return xr.Dataset(along(data.fields, rows) | along([*data.values, *data.facts], runs), coords)


def _variable(dims: Sequence[str], values: np.ndarray, column: Column) -> xr.Variable:
    return xr.Variable(tuple(dims), values, column.attrs)


def _select(dimensions: Sequence[Dimension], entries: np.ndarray) -> list[Dimension]:
    return [replace(each, positions=each.positions[entries]) for each in dimensions]


def _layout(dimensions: Sequence[Dimension], entries: np.ndarray) -> np.ndarray:
    """Which of `entries` lies in each cell, or -1."""
    grid = np.full([len(each.labels) for each in dimensions], -1, dtype=np.intp)
    if not dimensions:
        return np.array(entries[0] if len(entries) else -1)
    positions = np.array([each.positions[entries] for each in dimensions])
    placed = (positions >= 0).all(axis=0)
    # A case that was skipped before it had, say, a decomposition stands for all of them.
    for entry, place in zip(entries[~placed], positions.T[~placed], strict=True):
        grid[tuple(slice(None) if index < 0 else index for index in place)] = entry
    grid[tuple(positions[:, placed])] = entries[placed]
    return grid


def _spread(columns: Sequence[Column], dimensions: Sequence[Dimension]) -> dict[str, xr.Variable]:
    if not columns:
        return {}
    grid = _layout(dimensions, np.arange(len(columns[0].values)))
    dims = [each.name for each in dimensions]
    return {column.name: _variable(dims, take(column.values, grid), column) for column in columns}


def _depends_only_on(codes: np.ndarray, dimensions: Sequence[Dimension], entries: np.ndarray) -> bool:
    places = tuple(each.positions[entries] for each in dimensions)
    return bool((codes[_layout(dimensions, entries)[places]] == codes[entries]).all())


def _coordinate(column: Column, dimensions: Sequence[Dimension], entries: np.ndarray) -> xr.Variable:
    grid = _layout(dimensions, entries)
    values = take(column.values, grid.ravel()).reshape(grid.shape)
    return _variable([each.name for each in dimensions], values, column)


def _codes(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """A number for each distinct value, and the entries that have a value."""
    codes, _ = pd.factorize(column.values)
    present = (codes >= 0) & (column.values != "" if column.values.dtype == object else True)
    return codes, np.flatnonzero(present)


def _parameter(column: Column, axes: Sequence[Dimension]) -> xr.Variable:
    """A parameter on the fewest axes that fix it. Of two that both do, the earlier is kept."""
    codes, entries = _codes(column)
    needed = list(axes)
    for axis in reversed(axes):
        others = [each for each in needed if each is not axis]
        if _depends_only_on(codes, others, entries):
            needed = others
    return _coordinate(column, needed, entries)


def _is_text_fact(column: Column) -> bool:
    return column.values.dtype == object and "better" not in column.attrs


def _fact(column: Column, dimensions: Sequence[Dimension], rows: np.ndarray) -> xr.Variable | None:
    """A reported fact as a coordinate, if it is constant or follows from one of `dimensions`."""
    column = replace(column, values=column.values[rows])
    codes, entries = _codes(column)
    for fixed_by in [[], *([each] for each in dimensions)]:
        if _depends_only_on(codes, fixed_by, entries):
            return _coordinate(column, fixed_by, entries)
    return None


def _table_fact(column: Column, keys: list[Dimension], dimensions: list[Dimension]) -> xr.Variable | None:
    """A table's field as a coordinate: text, or a bare number that a key of text spells out."""
    if column.attrs.keys() & {"units", "better"}:
        return None
    codes, entries = _codes(column)
    if _is_text_fact(column):
        candidates = [
            *keys,
            *(each for each in dimensions[: len(dimensions) - len(keys)] if each.name != "repeat"),
        ]
    else:
        candidates = [key for key in keys if key.labels.dtype == object and len(entries) > len(key.labels)]
    fixed_by = next((each for each in candidates if _depends_only_on(codes, [each], entries)), None)
    return _coordinate(column, [fixed_by], entries) if fixed_by else None


def _check_size(dimensions: Sequence[Dimension], variables: int) -> None:
    cells = variables * prod(len(each.labels) for each in dimensions)
    if cells > MAX_TABLE_CELLS:
        sizes = " × ".join(f"{len(each.labels):,} {each.name}" for each in dimensions)
        raise ScalesweepError(
            f"The table would take {cells:,} cells in the dense form ({sizes}), and the limit is "
            f'{MAX_TABLE_CELLS:,}. Set form = "flat" in the campaign and run it again: no run is lost.'
        )
