import pytest

from scalesweep.cli import main
from scalesweep.cluster.gpus import kfd_gpus, saved_topology
from scalesweep.loading import load_site
from support.slurm import wait_until
from support.tools import require


@pytest.fixture
def check(slurm, tmp_path, capsys):
    """Check a site on the test cluster. Gives the exit status and the output."""

    def jobs():
        return {job["JobID"] for job in slurm.squeue()}

    def check(**settings):
        others = jobs()
        status = main(
            ["site", "check", str(slurm.site_file(tmp_path, **settings)), "--folder", str(tmp_path)]
        )
        assert wait_until(lambda: jobs() <= others, 20)
        return status, capsys.readouterr().out

    return check


def test_a_good_site_passes_with_both_mpis_and_leaves_nothing(check, tmp_path):
    require("mpiexec.openmpi")
    status, output = check(tiers=[{"when": "solver == 'mg'", "qos": "long"}])
    assert status == 0, output
    assert "ok    A worker's job started and connected" in output
    assert "with the mpich wheel: MPICH" in output
    assert "libmpi.so.40: Open MPI" in output
    assert output.count("on cpu1, cpu2") == 2
    assert not list(tmp_path.glob("scalesweep-check-*"))


def test_a_wrong_plugin_is_explained(check, tmp_path):
    require("mpiexec.openmpi")
    status, output = check(workers="local", mpi="none", libmpi="libmpi.so.40")
    assert status == 1
    assert "Fix: The launcher does not suit this MPI" in output
    assert f"files are in {next(tmp_path.glob('scalesweep-check-*'))}" in output


def test_lone_ranks_are_a_failure(check):
    status, output = check(workers="local", launcher_args=["--mpi=none"])
    assert status == 1
    assert "with the mpich wheel: it started as lone ranks" in output


def test_a_worker_that_dies_is_quoted_and_local_workers_are_tried(check):
    workers = {"queue": "service", "job_script_prologue": ["echo 'libpython3.so: cannot open' >&2; exit 1"]}
    status, output = check(workers=workers, libmpi="libmpi.so.40")
    assert status == 1
    assert "FAIL  No worker reached" in output
    assert "Fix: Load Python's module in `setup`" in output
    assert "ok    An MPI job of 2 ranks on 2 nodes" in output


def test_a_refused_job_is_explained_before_anything_starts(check, tmp_path):
    status, output = check(account="nobody")
    assert status == 1
    assert "Invalid account" in output
    assert not list(tmp_path.glob("scalesweep-check-*"))


def test_the_topology_of_amd_gpus_is_saved(tmp_path, monkeypatch, capsys):
    node = tmp_path / "made-up-nodes/2"
    node.mkdir(parents=True)
    (node / "gpu_id").write_text("3254\n")
    (node / "properties").write_text("device_id 29711\n")
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, scalesweep.cluster.gpus as gpus\n"
        f"gpus.KFD_TOPOLOGY = pathlib.Path({str(node.parent)!r})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    site = tmp_path / "amd.toml"
    site.write_text('scheduler = "local"')
    assert main(["site", "check", str(site), "--folder", str(tmp_path)]) == 0
    assert "The ranks see: AMD GPU 0x740f" in capsys.readouterr().out
    assert [gpu.gpu_id for gpu in kfd_gpus(saved_topology(load_site(site)))] == [3254]
