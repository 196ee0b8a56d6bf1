"""One self-contained page."""

import html

import xarray as xr

from scalesweep.analysis.storage import StrPath, write_text
from scalesweep.analysis.summary import summary_text


def write_report(ds: xr.Dataset, path: StrPath) -> None:
    write_text(f"<!doctype html><meta charset=utf-8><pre>{html.escape(summary_text(ds))}</pre>", path)
