"""Forms of output for which there is no real sample. The text here is made up."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import Field, Reading
from scalesweep.tasks.extract import extract
from scalesweep.tasks.parsers import get_parser, parse_file
from scalesweep.tasks.parsers.rocfft_dat import Dat, DatRow, read_dat
from scalesweep.tasks.parsers.rocfft_token import Problem, read_token
from support.made_up_output import OUTPUT, TOKEN, parser_of

FFT = {"token": TOKEN, "transform": "forward_complex", "precision": "single", "placement": "in-place"}
FFT |= {"length": "8x4", "batch": 2}
NCCL = {"size": 8, "type": "float", "redop": "sum", "time": 10.5, "algbw": 1, "busbw": 1.5, "avg_busbw": 3.25}
NCCL |= {"time_inplace": 11.5, "algbw_inplace": 2, "busbw_inplace": 3}
HPCC = {"success": 1, "lang": "C", "commworldprocs": 2, "ranks": 2}
SHMEM = {"size": 8, "latency": 2.5, "bandwidth": 0.01, "msg_rate": 400000}
TRANSFER = {
    "action": "a",
    "src": 11,
    "dst": 22,
    "peers": True,
    "bidirectional": False,
    "bandwidth": 5.5,
    "duration": 0.25,
}
PUT = {"benchmark": "Unidir_put", "ranks": 2, "mode": "aggregate"}

ROWS = {
    "babelstream": [
        {
            "kernel": "Triad",
            "bandwidth": 90.5,
            "bandwidth_unit": "GiB/s",
            "min_time": 0.01,
            "max_time": 0.03,
            "avg_time": 0.02,
        }
    ],
    "hpcc": [dict(HPCC, run=1, hpl_tflops=0.25), dict(HPCC, run=2, hpl_tflops=0.5)],
    "hpcg": [{"gflops": 3.5, "time": 60.5, "ranks": 2}],
    "hpl": [
        {
            "variant": "WC0",
            "n": 9000,
            "nb": 1024,
            "p": 1,
            "q": 2,
            "time": 3.5,
            "gflops": 2e4,
            "residual": 0.00025,
        }
    ],
    "imb": [dict(PUT, size=8, repetitions=1000, latency=0.5, bandwidth=16), dict(PUT, size=16)],
    "lammps": [
        {
            "run": 1,
            "time": 2.5,
            "ranks": 2,
            "steps": 100,
            "atoms": 500,
            "ns_per_day": 3.456,
            "timesteps_per_s": 40,
        }
    ],
    "lammps/post-no": [{"run": 1, "time": 2.5, "ranks": 2, "steps": 100, "atoms": 500}],
    "nastja": [{"time_per_step": 0.005, "ranks": 2048, "decomposition": "8x16x16"}],
    "nccl/debug": [dict(NCCL, ranks=2)],
    "nccl/in-place": [
        {
            "size": 8,
            "type": "half",
            "redop": "max",
            "time_inplace": 10.5,
            "algbw_inplace": 1,
            "busbw_inplace": 1.5,
            "avg_busbw": 3.25,
        }
    ],
    "nccl/per-iteration": [NCCL],
    "osu/barrier": [{"test": "Non-blocking Barrier Latency", "size": 0, "latency": 4.5, "overlap": 10}],
    "osu/datatypes": [
        {"test": "Bandwidth", "datatype": "MPI_CHAR", "size": 4, "bandwidth": 1.5},
        {"test": "Bandwidth", "datatype": "MPI_INT", "size": 4, "bandwidth": 2.5},
    ],
    "rocfft": [dict(FFT, sample=1, time=0.5, gflops=0.0032), dict(FFT, sample=2, time=0.25, gflops=0.0064)],
    "rocfft/dyna": [dict(FFT, library=1, sample=1, time=0.5), dict(FFT, library=2, sample=1, time=0.25)],
    "rocfft-dat": [dict(FFT, sample=1, time=0.5), dict(FFT, sample=2, time=0.25)],
    "rocfft-dat/5.2": [dict(FFT, sample=1, time=0.5)],
    "rocshmem/1.5": [dict(SHMEM, test="Blocking Gets")],
    "rocshmem/6.4": [dict(SHMEM, test="AMO Add")],
    "rocshmem/init": [{"test": "Init"}],
    "rvs-pqt/2018": [TRANSFER, {"action": "a", "src": 22, "dst": 11, "bidirectional": False, "duration": 0}],
    "rvs-pqt/old-json": [dict(TRANSFER, distance=15)],
    "rvs-pqt/json": [
        {"action": "a", "src": 11, "dst": 22, "bandwidth": 5.5},
        {"action": "a", "src": 11, "dst": 33},
    ],
    "walberla/6": [{"iteration": 1, "mlups_per_process": 100.5, "time_per_step": 0.02}],
    "walberla/7": [
        {"iteration": 1, "ranks": 4, "time": 2, "time_per_step": 0.02, "mlups": 400, "mlups_per_process": 100}
    ],
}


@pytest.fixture
def parse(tmp_path):
    def parse(name, text):
        (tmp_path / "out").write_text(text)
        return parse_file(parser_of(name), tmp_path / "out")

    return parse


@pytest.fixture
def measure(tmp_path):
    def measure(name, ranks=2, stderr=""):
        (tmp_path / get_parser(parser_of(name)).file).write_text(OUTPUT[name])
        (tmp_path / "stderr").write_text(stderr)
        return extract(Reading(parser=parser_of(name)), tmp_path, {"ranks": ranks})

    return measure


@pytest.mark.parametrize("name", OUTPUT)
def test_each_form_gives_its_rows(name, parse):
    assert parse(name, OUTPUT[name]) == ROWS[name]


@pytest.mark.parametrize("name", [name for name in OUTPUT if not name.startswith("rocfft-dat")])
def test_a_cut_at_any_character_never_gives_a_wrong_number(name, parse):
    whole = {(field, value) for row in ROWS[name] for field, value in row.items()}
    for length in range(len(OUTPUT[name])):
        try:
            rows = parse(name, OUTPUT[name][:length])
        except ParseError:
            continue
        assert {item for row in rows for item in row.items()} <= whole, length


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "reason"),
    [
        ("babelstream", "Function", "FAILED validation of a[0]\nFunction", "invalid", "FAILED validation"),
        ("hpcg", "  HPCG result is VALID with", "HPCG result is=INVALID.", "invalid", "INVALID"),
        ("hpl", "0 tests completed and failed", "10 tests completed and failed", "invalid", "10 tests"),
        ("hpl", "WC0", ">>> Need at least 2 processes for these tests <<<", "unparsed", "Need at least 2"),
        ("imb", "16.00         0.00", "16.00         0.50", "invalid", "defects"),
        ("imb", "# All", "1: Error: Got invalid buffer:\n# All", "invalid", "invalid buffer"),
        ("imb", "0.50 ", "[node1] warning\n0.50 ", "unparsed", "mixed with other output"),
        ("lammps", "Total wall", "ERROR on proc 1: Bond atoms missing\nTotal wall", "invalid", "Bond atoms"),
        ("nccl/in-place", "0 OK", "2 FAILED", "invalid", "2 FAILED"),
        ("nccl/in-place", "0  RING", "1.04858e+06  RING", "invalid", "wrong values"),
        ("rocfft", "Execution", "SKIPPED: Problem size (9 GiB) raw data too large", "skipped", "too large"),
        ("rocfft", "Token:", "Unable to parse token.", "invalid", "Unable to parse"),
        ("rocfft-dat", "1\t0.25", "2\t0.25", "unparsed", "line 5: the row announces 2 times but has 1"),
        ("rocfft-dat", "_len", "", "unparsed", "line 3: .* is not a rocFFT token"),
        ("rocfft-dat/5.2", "single", "", "unparsed", "does not say what was run"),
        ("rocshmem/init", "Init", "Empty Test", "invalid", "no test with this id"),
        ("rocshmem/init", "Init", "Blocking Gets", "unparsed", "cut off"),
        ("rvs-pqt/2018", "22 11 ", "[1/2] 22 11", "unparsed", "last transfer of 'a' has no result"),
        ("rvs-pqt/2018", "true\n", "true\n| a | PBQT | FAIL |\n", "invalid", "FAIL"),
        ("rvs-pqt/old-json", '"loglevel": 3', '"loglevel": 2, "message": "No peers"', "invalid", "No peers"),
        ("rvs-pqt/old-json", "(GBps)", "(GBs)", "unparsed", "last transfer of 'a' has no result"),
        ("walberla/6", "0.02\n", "0.02\n[3][ERROR   ]-----(2.0 sec) Fatal error\n", "invalid", "Fatal error"),
    ],
)
def test_a_failure_is_refused(name, old, new, status, reason, parse):
    with pytest.raises(ParseError, match=reason) as refusal:
        parse(name, OUTPUT[name].replace(old, new))
    assert refusal.value.status == status


@pytest.mark.parametrize(
    ("name", "stderr"),
    [
        ("babelstream", "Validation failed on sum. Error 1e-07"),
        ("rocshmem/6.4", "Data validation error at idx 3"),
        ("rocfft", "HIP_V_THROWERROR - hipMalloc failed"),
        ("rvs-pqt/2018", "RVS-ERROR [PQT] [a] invalid 'peers'"),
    ],
)
def test_a_campaign_sees_a_failure_on_stderr(name, stderr, measure):
    with pytest.raises(ParseError) as refusal:
        measure(name, stderr=stderr)
    assert refusal.value.status == "invalid" and stderr in str(refusal.value)


def test_a_campaign_takes_the_last_run_as_single_values(measure):
    measured = measure("hpcc")
    assert (measured.values, measured.rows) == (dict(HPCC, hpl_tflops=0.5), [])
    assert next(iter(measured.fields.items())) == ("hpl_tflops", Field("Tflop/s", "higher"))


def test_a_campaign_multiplies_a_rate_per_process_by_its_ranks(measure):
    assert measure("walberla/6", ranks=8).rows[0]["mlups"] == 804


def test_a_campaign_takes_the_unit_that_the_program_printed(measure):
    measured = measure("babelstream")
    assert measured.fields["bandwidth"] == Field("GiB/s", "higher")
    assert "bandwidth_unit" not in measured.rows[0]


def test_a_dat_file_keeps_its_header_and_repeated_tokens():
    dat = read_dat(OUTPUT["rocfft-dat"].splitlines())
    assert dat == Dat({"title": "a: b"}, [DatRow(TOKEN, (0.5,)), DatRow(TOKEN, (0.25,))])


@pytest.mark.parametrize(
    "row", ["T,2,0.5,1.5,,", "T;2;0,5;1,5", "T  2 0.5 1.5", '"T"\t"2"\t"0.5"\t"1.5"\t', "T\t2\t0,5\t1,5"]
)
def test_a_dat_file_may_come_back_from_a_spreadsheet(row):
    dat = read_dat(["Results of Monday", "", "# Title: x", row.replace("T", TOKEN)])
    assert dat == Dat({"title": "x"}, [DatRow(TOKEN, (0.5, 1.5))])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.builds(
        Problem,
        st.sampled_from(["forward_complex", "backward_complex", "forward_real", "backward_real"]),
        st.sampled_from(["half", "single", "double"]),
        st.sampled_from(["in-place", "out-of-place"]),
        st.lists(st.integers(1, 4096), min_size=1, max_size=3).map(tuple),
        st.integers(1, 10**6),
    )
)
def test_a_problem_comes_back_from_its_token(problem):
    assert read_token(problem.token()) == problem


def test_an_in_place_real_transform_is_padded():
    problem = Problem("forward_real", "double", "in-place", (4, 8))
    assert "istride_10_1_R_ostride_5_1_HI_idist_40_odist_20" in problem.token()
    assert problem.gflops(0.5) == pytest.approx(2.5 * 32 * 5 / 0.5e6)
