"""What a site asks of its Dask workers' jobs, and what they cost."""

import shlex
import sys
from pathlib import Path
from typing import Any

from scalesweep.cluster.directives import gpu_directives, render
from scalesweep.model.durations import seconds, slurm_time
from scalesweep.model.site import Site
from scalesweep.model.work import Shape

WORK_RESOURCE = "work"
_SPARE_THREADS = 2  # for parsing, while every slot of an allocation waits on its step
_MOST_STEPS = 256


def has_job_workers(site: Site) -> bool:
    return site.scheduler == "slurm" and site.workers != "local"


def holds_allocation(site: Site) -> bool:
    return site.placement == "packed" or any(tier.placement == "packed" for tier in site.tiers)


def worker_settings(site: Site) -> dict[str, Any]:
    """The site's `[workers]`, with our defaults."""
    defaults = {
        "queue": site.partition,
        "account": site.account,
        "cores": 2,
        "memory": "2GiB",
        "walltime": "02:00:00" if holds_allocation(site) else "01:00:00",
        "job_name": "scalesweep-worker",
        "python": shlex.quote(sys.executable),
    }
    settings = defaults | (site.workers if isinstance(site.workers, dict) else {})
    if holds_allocation(site):
        settings["queue"] = site.partition  # the runs happen inside this job
    return settings


def worker_seconds(site: Site) -> float:
    return seconds(worker_settings(site)["walltime"])


def worker_rate(site: Site, gpu_campaign: bool) -> float:
    """The GPUs or cores billed for each hour of a worker's job."""
    if not has_job_workers(site):
        return 0.0
    settings = worker_settings(site)
    node = (site.gpus_per_node if gpu_campaign else site.cores_per_node) or 0
    if holds_allocation(site):
        return float(site.allocation_nodes * node)
    if site.whole_nodes and settings["queue"] == site.partition and node:
        return float(node)
    return 0.0 if gpu_campaign else float(settings["cores"])


def job_options(site: Site, folder: Path) -> dict[str, Any]:
    """The arguments of SLURMCluster that describe a worker's job. Its keys and log go in `folder`."""
    options = {"log_directory": str(folder), "local_directory": '"${TMPDIR:-/tmp}"'} | worker_settings(site)
    threads = options["cores"]
    directives: dict[str, Any] = {"no-requeue": True}
    skipped = []
    if options["queue"] == site.partition:
        directives |= {"qos": site.qos, "constraint": site.constraint, "reservation": site.reservation}
    if holds_allocation(site):
        threads = min(site.allocation_nodes * (site.cores_per_node or 1), _MOST_STEPS) + _SPARE_THREADS
        nodes = site.allocation_nodes
        whole = Shape(nodes, nodes, nodes * (site.gpus_per_node or 0))
        per_node = site.model_copy(update={"gpu_request": "gpus-per-node"})
        gpus = gpu_directives(whole, per_node if site.gpu_request == "gpus-per-task" else site)
        directives |= {"nodes": nodes, "exclusive": True, "mem": 0, **gpus, **site.directives}
        skipped = ["-n 1", "--cpus-per-task", "--mem"]
    lines = render(
        {key: v if isinstance(v, bool) else str(v) for key, v in directives.items() if v is not None}
    )
    arguments = ["--resources", f"{WORK_RESOURCE}={threads}", "--dashboard-address", "127.0.0.1:0"]
    ours = {
        "job_extra_directives": [line.removeprefix("#SBATCH ") for line in lines],
        "job_directives_skip": skipped,
        "job_script_prologue": list(site.setup),
        "worker_extra_args": arguments + (["--host", f'"{site.worker_host}"'] if site.worker_host else []),
    }
    merged = {key: [*values, *options.get(key, [])] for key, values in ours.items()}
    # With more processes the cluster would not know its workers' names.
    # A nanny would restart a worker for ever once the driver is gone, and hand MKL_NUM_THREADS=1 to the runs.
    fixed = {"processes": 1, "nanny": False, "threads": threads, "walltime": slurm_time(worker_seconds(site))}
    return options | merged | fixed
