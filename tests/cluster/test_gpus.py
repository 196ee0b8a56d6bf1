"""All hardware here is made up."""

import pytest

from scalesweep.cluster import gpus
from scalesweep.model.errors import InputError
from scalesweep.model.site import Site


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(gpus, "KFD_TOPOLOGY", tmp_path / "nodes")
    for runtime in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
    gpus.local_gpus.cache_clear()
    yield
    gpus.local_gpus.cache_clear()


@pytest.fixture
def topology(tmp_path):
    for node, gpu_id in {0: "0\n", 1: "", 10: "3254\n", 2: "50599\n", 3: "777\n"}.items():
        folder = tmp_path / "nodes" / str(node)
        folder.mkdir(parents=True)
        (folder / "gpu_id").write_text(gpu_id)
        (folder / "properties").write_text("simd_count 416\ndevice_id 29711\n")
    return tmp_path


def install_nvidia_smi(folder, body):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{body}\n")
    (folder / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(
    ("visible", "indices"),
    [(None, [0, 1]), ("1,0", [1, 0]), ("", []), ("-1", []), ("0,7,1", [0]), ("GPU-bb", [1])],
)
def test_nvidia(tmp_path, monkeypatch, visible, indices):
    install_nvidia_smi(tmp_path, "echo '0, GPU-aa11, NVIDIA A100'; echo '1, GPU-bb22, NVIDIA A100'")
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(gpu.index, gpu.model) for gpu in gpus.local_gpus()] == [(i, "NVIDIA A100") for i in indices]


def test_a_broken_driver_means_no_gpus(tmp_path):
    install_nvidia_smi(tmp_path, "echo 'NVIDIA-SMI has failed'; exit 9")
    assert gpus.local_gpus() == []


@pytest.mark.parametrize("below", ["", "nodes"])
def test_kfd_gpus_come_by_node_number_without_cpus(topology, below):
    found = [(gpu.node, gpu.gpu_id, gpu.device_id) for gpu in gpus.kfd_gpus(topology / below)]
    assert found == [(2, 50599, 29711), (3, 777, 29711), (10, 3254, 29711)]


def test_hip_chooses_among_what_rocr_shows(topology, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,2")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert [gpu.index for gpu in gpus.local_gpus()] == [2]


def test_a_damaged_or_missing_topology_is_named(topology):
    (topology / "nodes/3/properties").write_text("simd_count 416\n")
    with pytest.raises(InputError, match=r"nodes/3: .*device_id"):
        gpus.kfd_gpus(topology)
    with pytest.raises(InputError, match="site check"):
        gpus.kfd_gpus(topology / "absent")


def test_a_sites_name_cannot_leave_the_cache():
    assert gpus.saved_topology(Site(name="../../x")).parent == gpus.saved_topology(Site()).parent
