"""LAMMPS and HPCC, run for real from the example campaigns."""

import pytest

import scalesweep as ss
from support.tools import ROOT, require


def run_once(example, out):
    campaign = ss.load(ROOT / "examples" / example).model_copy(update={"repeats": 1})
    return ss.run(campaign, out=out).squeeze("repeat")


def cases(ds):
    """Each planned case, by its decomposition."""
    planned = ds.stack(case=["ranks", "decomposition"])
    planned = planned.isel(case=(planned.status != "").values)
    assert (planned.status == "ok").all(), planned.reason.values
    return {name: planned.isel(case=index) for index, name in enumerate(planned.decomposition.values)}


def test_lammps_gives_its_loop_time_by_rank_count_and_decomposition(tmp_path):
    require("lmp")
    ds = run_once("lammps.toml", tmp_path / "out")
    assert ds.time.attrs["units"] == "s"
    assert cases(ds).keys() == {"1x1x1", "1x1x2", "1x2x1", "2x1x1"}
    for decomposition, case in cases(ds).items():
        log = (tmp_path / "out/runs" / case.run_id.item() / "stdout").read_text()
        assert f"{decomposition.replace('x', ' by ')} MPI processor grid" in log
        assert f"Loop time of {case.time.item():g} on {case.ranks.item()} procs for 100 steps" in log
        assert case.atoms.item() == 4 * 12**3
        assert case.timesteps_per_s.item() == pytest.approx(100 / case.time.item(), rel=1e-3)


def test_hpcc_gives_its_summary_for_each_process_grid(tmp_path):
    require("hpcc")
    ds = run_once("hpcc.toml", tmp_path / "out")
    assert ds.hpl_tflops.attrs["units"] == "Tflop/s"
    assert cases(ds).keys() == {"1x1", "1x2", "2x1"}
    for decomposition, case in cases(ds).items():
        assert f"{case.hpl_nprow.item():g}x{case.hpl_npcol.item():g}" == decomposition
        assert case.hpl_n.item() == 512
        assert case.hpl_tflops.item() > 0 and case.starstream_triad.item() > 0
        assert case.avgpingponglatency_usec.isnull() == (case.ranks == 1)
