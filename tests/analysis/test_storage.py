import json

import numpy as np
import pytest
import xarray as xr

from scalesweep import InputError
from scalesweep.analysis import join
from scalesweep.analysis.storage import read_dataset, write_dataset
from support.datasets import dataset, series, solver


@pytest.mark.parametrize("form", ["dense", "flat"])
def test_round_trip_and_plain_xarray(tmp_path, form):
    ds = solver(form).assign_coords(fast=True, domain="400x400x400")
    write_dataset(ds, tmp_path / "results.nc")
    xr.testing.assert_identical(read_dataset(tmp_path), ds)
    with xr.open_dataset(tmp_path / "results.nc") as plain:
        xr.testing.assert_equal(plain.time, ds.time)
    assert [path.name for path in tmp_path.iterdir()] == ["results.nc"]


def test_any_stderr_is_stored_and_not_padded(tmp_path):
    rows = [{"repeat": 1, "time": np.nan, "status": "failed", "stderr_tail": "a\0b\udc80é"}]
    write_dataset(dataset(rows, []), tmp_path / "results.nc")
    tails = read_dataset(tmp_path).stderr_tail
    assert (tails.item(), tails.dtype) == ("a\ufffdb?é", object)


def test_unreadable_files_get_a_message(tmp_path):
    path = tmp_path / "results.nc"
    with pytest.raises(InputError, match="no such file"):
        read_dataset(tmp_path)
    write_dataset(solver().assign_attrs(format=2), path)
    with pytest.raises(InputError, match="Upgrade"):
        read_dataset(path)
    for damaged in (path.read_bytes()[:3000], b"", b"gpus,time\n1,2\n"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="not a readable"):
            read_dataset(path)
    with pytest.raises(InputError, match="cannot be written"):
        write_dataset(solver(), path / "below-a-file.nc")


@pytest.mark.parametrize("form", ["dense", "flat"])
def test_join_keeps_cases_of_either_side(form):
    near = series({1: [8, 8], 2: [4, 4]}, provenance='{"site": "a"}').assign_coords(nodes=("gpus", [1, 1]))
    far = series({2: [3], 4: [2]}, form=form, oversubscribed=1, provenance='{"site": "b"}')
    ds = join({"near": near, "far": far}, "machine")
    speedup = ds.scaling.speedup().speedup
    assert (speedup.sel(machine="near", gpus=2), speedup.sel(machine="far", gpus=4)) == (2, 1.5)
    assert (ds.status == "ok").sum() == 6
    assert (ds.time.units, ds.attrs["oversubscribed"]) == ("s", 1)
    assert json.loads(ds.attrs["provenance"]) == {"site": "near: a; far: b"}


def test_join_keeps_tables_and_failed_runs():
    rows = [{"repeat": 1, "size": size, "latency": size / 2, "wall_time": 3} for size in (2, 4)]
    table = dataset(rows, [], keys=["size"])
    failed = dataset([{"repeat": 1, "wall_time": np.nan, "status": "failed"}], [])
    ds = join({"a": table, "b": failed})
    assert ds.latency.sel(campaign="a", repeat=1).to_series().to_dict() == {2: 1, 4: 2}
    assert ds.status.values.ravel().tolist() == ["ok", "failed"]


def test_unlike_results_are_not_joined():
    with pytest.raises(InputError, match="gpus in a, ranks in b"):
        join({"a": series({1: [1]}), "b": series({1: [1]}, axis="ranks")})
