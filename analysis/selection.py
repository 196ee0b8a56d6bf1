"""Part of a Dataset of either form."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from scalesweep.analysis.layout import axes_of, keys_of
from scalesweep.analysis.wording import label
from scalesweep.model.errors import InputError, did_you_mean


def select(ds: xr.Dataset, wanted: Mapping[Any, Sequence[str]]) -> xr.Dataset:
    """Keep the labels that read as one of the given texts. No dimension is dropped."""
    for name, texts in wanted.items():
        if ds[name].ndim:
            ds = ds.isel({ds[name].dims[0]: np.isin(_texts(ds, name), texts)})
    return ds


def _texts(ds: xr.Dataset, name: str) -> list[str]:
    return [label(value) for value in np.atleast_1d(ds[name].values).tolist()]


def select_text(datasets: Sequence[xr.Dataset], selection: Sequence[tuple[str, str]]) -> list[xr.Dataset]:
    """Apply `--select AXIS=VALUE` to each Dataset that has the axis."""
    names = [{*axes_of(ds), *keys_of(ds), "repeat"} & set(ds.variables) for ds in datasets]
    wanted = defaultdict(list)
    for name, text in selection:
        known = {
            text for ds, own in zip(datasets, names, strict=True) if name in own for text in _texts(ds, name)
        }
        if not known:
            axes = [str(axis) for own in names for axis in own]
            raise InputError(f"there is no axis '{name}'", key="--select", fix=did_you_mean(name, axes))
        if text not in known:
            raise InputError(f"{name} is never '{text}'", key="--select", fix=did_you_mean(text, known))
        wanted[name].append(text)
    return [
        select(ds, {name: texts for name, texts in wanted.items() if name in own})
        for ds, own in zip(datasets, names, strict=True)
    ]
