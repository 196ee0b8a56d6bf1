"""The MPI program, read by its parser."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI

from scalesweep.model.errors import ParseError, ScalesweepError
from scalesweep.tasks.lbm import program
from scalesweep.tasks.lbm.measuring import fault_of, mass_drift
from scalesweep.tasks.lbm.simulation import Problem, Simulation
from scalesweep.tasks.lbm.variant import Variant
from scalesweep.tasks.parsers.lbm import FIELDS, parser
from support.lbm.cases import cupy_doubles, library_file, mpiexec, open_device
from support.lbm.reference import TextbookD3Q19, simulate
from support.tools import ROOT

PROGRAM = ("-m", "scalesweep.tasks.lbm.program")
SMALL = ("--domain", "16", "8", "8", "--steps", "7", "--warmup", "3")
ON_GPU = Variant(target="cuda")
MADE_UP_LINE = "scalesweep-lbm " + json.dumps({"format": 1} | dict.fromkeys(FIELDS, 2))


def parsed(text):
    (row,) = parser.parse(text.splitlines())
    return row


@pytest.mark.parametrize("variant", [Variant(), ON_GPU], ids=["cpu", "gpu-shim"])
def test_two_ranks_report_consistent_figures_without_sympy(variant, tmp_path):
    options = ("--blocks", "1", "1", "2", "--overlap", "--save", tmp_path / "last.npz")
    done = mpiexec(2, "-X", "importtime", *PROGRAM, library_file(variant), *SMALL, *options)
    row = parsed(done.stdout)
    assert row["ranks"] == 2
    assert row["mlups"] == pytest.approx(16 * 8 * 8 * 7 / row["time"] / 1e6) == 2 * row["mlups_per_rank"]
    assert 0 < row["compute_time"] < row["time"] == pytest.approx(row["compute_time"] + row["exchange_time"])
    assert row["bandwidth"] == pytest.approx(row["mlups"] * 0.304)
    assert row["bandwidth_fraction"] == pytest.approx(row["bandwidth"] / row["bandwidth_limit"])
    expected = simulate(TextbookD3Q19(), (16, 8, 8), "periodic", 10)
    np.testing.assert_allclose(np.load(tmp_path / "last.npz")["velocity"], expected[1:], atol=1e-13)
    assert "numpy" in done.stderr
    assert not any(heavy in done.stderr for heavy in ("sympy", "lbmpy", "dask", "xarray", "pydantic"))


def test_a_lone_rank_exits_0_and_is_invalid():
    done = mpiexec(1, *PROGRAM, library_file(Variant()), *SMALL, "--blocks", "1", "1", "2")
    assert done.returncode == 0
    with pytest.raises(ParseError, match="MPI started 1 of the 2 ranks") as caught:
        parsed(done.stdout)
    assert caught.value.status == "invalid"


def test_a_flow_that_blows_up_gives_no_number():
    arguments = [str(library_file(Variant())), *SMALL, "--omega", "3", "--steps", "200"]
    result = program.run(program.read_arguments(arguments), MPI.COMM_SELF)
    assert list(result) == ["invalid"]
    assert "blew up" in result["invalid"]


def test_lost_mass_is_found():
    simulation = Simulation(Problem((8, 8, 8)), open_device(library_file(Variant())), MPI.COMM_SELF)
    simulation.fields[0][simulation.grid.origin] -= 1e-6
    simulation.advance(10)
    assert "changed by 2.0e-09" in fault_of(mass_drift(simulation), simulation.library.facts, 10)


def test_a_rank_without_a_gpu_ends_the_job_with_one_message():
    done = mpiexec(2, *PROGRAM, library_file(ON_GPU), *SMALL, "--blocks", "2", "1", "1", SHIM_GPUS="0")
    assert done.returncode != 0
    assert "this rank sees no GPU" in done.stderr
    assert "Traceback" not in done.stderr


def test_ranks_of_a_node_take_its_gpus_in_turn():
    for local_rank in range(3):
        open_device(library_file(ON_GPU), local_rank=local_rank)
    assert cupy_doubles()[0].used_devices[-3:] == [0, 1, 0]


def test_a_launch_that_the_gpu_refuses_is_an_error():
    with pytest.raises(ScalesweepError, match=r"invalid configuration.*gpu_block"):
        Simulation(Problem((8, 8, 8)), open_device(library_file(ON_GPU), block=(2048, 1, 1)), MPI.COMM_SELF)


def test_the_gpu_benchmark_runs_through_the_shim():
    small = ("--edge", "8", "--steps", "2", "--rounds", "1", "--gpu-block", "32", "1", "1")
    one = ("--collisions", "srt", "--precisions", "float64", "--streaming", "aa")
    done = mpiexec(1, ROOT / "benchmarks/lbm_gpu.py", *small, *one)
    assert "CPU shim (not a GPU)" in done.stdout, done.stderr
    assert "d3q19_aa_srt_float64_cuda" in done.stdout
    assert "WRONG" not in done.stdout


def test_the_parser_finds_its_line_among_noise():
    row = parsed(f"srun: job 7 queued\nnoise {MADE_UP_LINE} and more\nbye")
    assert row == dict.fromkeys(FIELDS, 2)
    assert next(iter(row)) == "mlups"


@given(st.integers(0, len(MADE_UP_LINE) - 1))
def test_a_line_cut_off_anywhere_is_unparsed(length):
    with pytest.raises(ParseError) as caught:
        parsed(MADE_UP_LINE[:length])
    assert caught.value.status == "unparsed"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "another version"),
        ('"mlups": 2', '"mlups": NaN', "'mlups' is nan"),
        ('"time": 2', '"time": "2"', "no number for 'time'"),
    ],
)
def test_a_damaged_result_gives_no_number(old, new, message):
    with pytest.raises(ParseError, match=message):
        parsed(MADE_UP_LINE.replace(old, new))
