"""The package of docs/how-to/new-suite.md, installed and run as it stands on the page."""

import os
import subprocess
import sys

import xarray as xr

from support.tools import code_blocks

PAGE = "how-to/new-suite.md"


def test_a_suite_of_under_40_lines_installs_and_runs(tmp_path):
    project, campaign = code_blocks(PAGE, "toml")
    [module] = code_blocks(PAGE, "python")
    assert len((project + module).splitlines()) < 40
    package, target = tmp_path / "package", tmp_path / "site-packages"
    package.mkdir()
    (package / "pyproject.toml").write_text(project)
    (package / "scalesweep_dd.py").write_text(module)
    (tmp_path / "copy.toml").write_text(campaign)

    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", target, package], check=True
    )
    subprocess.run(
        [sys.executable, "-m", "scalesweep", "run", "copy.toml", "--out", "out"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(target)},
        check=True,
    )

    with xr.open_dataset(tmp_path / "out" / "results.nc") as ds:
        assert ds.rate.sizes == {"block": 2, "repeat": 2}
        assert (ds.rate > 0).all()
        assert ds.rate.units == "MB/s"
