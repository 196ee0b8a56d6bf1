"""A site: where campaigns run. It is written once per cluster."""

from typing import Any, Literal, Self

from scalesweep.model.base import Settings


class JobSettings(Settings):
    """The keys that a tier can override."""

    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    gpus_per_node: int | None = None
    cores_per_node: int | None = None
    gpu_request: Literal["gres", "gpus-per-node", "gpus-per-task", "none"] = "gres"
    gpu_type: str | None = None
    cpu_bind: str | None = None
    gpu_bind: str | None = None
    directives: dict[str, str | int | bool] = {}  # by long name; true is a bare flag, false drops it
    whole_nodes: bool = False  # the centre bills whole nodes, however small the job
    setup: list[str] = []
    launcher: str | None = None
    launcher_args: list[str] = []
    mpi: str | None = None
    libmpi: str | None = None
    wrapper: list[str] = []
    placement: Literal["batch", "packed"] = "batch"


class Tier(JobSettings):
    when: str


class Site(JobSettings):
    format: int = 1
    name: str = "local"  # by default, the file's stem
    scheduler: Literal["local", "slurm"] = "local"
    hosts: list[str] = []  # for mpirun with no scheduler
    oversubscribe: bool = False
    allocation_nodes: int = 1
    max_jobs: int = 50
    max_queue_wait: float | None = None  # seconds
    poll_interval: float = 30.0  # seconds between squeue calls, once backed off
    retries: int = 3  # further attempts after a fault of the machine
    detach: Literal["background", "batch"] = "background"
    scheduler_host: str | None = None  # the address at which workers reach the driver
    worker_host: str | None = None  # a shell word that gives a worker's own address
    worker_timeout: float = 180.0  # seconds that a running worker job may take to connect
    vars: dict[str, Any] = {}
    tiers: list[Tier] = []
    workers: Literal["local"] | dict[str, Any] = {}

    def for_tiers(self, tiers: tuple[int, ...]) -> Self:
        """This site with the given tiers applied in order."""
        site = self
        for tier in (self.tiers[index] for index in tiers):
            changes = {key: getattr(tier, key) for key in tier.model_fields_set - {"when"}}
            site = site.model_copy(update=changes | {"directives": site.directives | tier.directives})
        return site
