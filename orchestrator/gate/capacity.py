"""What is free: jobs under `max_jobs`, slots for builds, and the cores and GPUs that we hand out."""

from dataclasses import dataclass

from scalesweep.cluster.gpus import local_gpus
from scalesweep.cluster.processes import usable_cores
from scalesweep.cluster.worker_settings import has_job_workers, worker_settings
from scalesweep.model.site import Site
from scalesweep.results.items import Item
from scalesweep.tasks.order import Seat

_LOGIN_NODE_BUILDS = 2


@dataclass
class _Node:
    cores: list[int]  # the free ones
    gpus: list[int]
    users: int = 0
    whole: bool = False


class Capacity:
    """A session's machine or allocation, shared by its studies."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._jobs = self._builds = self._runs = 0
        self._local = site.scheduler == "local"
        if self._local:
            self._nodes = [_Node(usable_cores(), [gpu.index for gpu in local_gpus()])]
            self._build_slots = len(usable_cores())
        else:
            cores, gpus = range(site.cores_per_node or 0), range(site.gpus_per_node or 0)
            self._nodes = [_Node(list(cores), list(gpus)) for _ in range(site.allocation_nodes)]
            self._build_slots = (
                worker_settings(site)["cores"] if has_job_workers(site) else _LOGIN_NODE_BUILDS
            )

    def take(self, item: Item, already_started: bool = False) -> Seat | None:
        """None if the item must wait."""
        if item.route == "batch":
            if self._jobs >= self._site.max_jobs and not already_started:
                return None
            self._jobs += 1
            return Seat()
        if item.is_worker_build:
            if self._runs or self._builds >= self._build_slots:
                return None
            self._builds += 1
            return Seat()
        if self._builds or (self._runs >= self._site.max_jobs and not self._local):
            return None
        seat = self._share(item) if self._can_share(item) else self._whole_nodes(item)
        self._runs += seat is not None
        return seat

    def give_back(self, item: Item, seat: Seat) -> None:
        self._jobs -= item.route == "batch"
        self._builds -= item.is_worker_build
        self._runs -= bool(seat.nodes)
        cores, gpus = self._per_node(item)
        for position, index in enumerate(seat.nodes):
            node = self._nodes[index]
            node.users, node.whole = node.users - 1, False
            node.cores = sorted([*node.cores, *seat.cores[position * cores : (position + 1) * cores]])
            node.gpus = sorted([*node.gpus, *seat.gpus[position * gpus : (position + 1) * gpus]])

    def _can_share(self, item: Item) -> bool:
        return not (item.work.exclusive or item.work.hosts or self._site.hosts)

    def _share(self, item: Item) -> Seat | None:
        cores, gpus = self._per_node(item)
        fitting = [
            index
            for index, node in enumerate(self._nodes)
            if not node.whole and len(node.cores) >= cores and len(node.gpus) >= gpus
        ]
        if len(fitting) < self._node_count(item):
            return self._whole_nodes(item)  # where even an empty node is too small
        return self._seat(fitting[: self._node_count(item)], cores, gpus, whole=False)

    def _whole_nodes(self, item: Item) -> Seat | None:
        empty = [index for index, node in enumerate(self._nodes) if not node.users]
        if len(empty) < self._node_count(item):
            return None
        return self._seat(empty[: self._node_count(item)], 0, self._per_node(item)[1], whole=True)

    def _seat(self, indices: list[int], cores: int, gpus: int, whole: bool) -> Seat:
        taken_cores: list[int] = []
        taken_gpus: list[int] = []
        for node in (self._nodes[index] for index in indices):
            node.users, node.whole = node.users + 1, whole
            taken_cores += node.cores[:cores]
            taken_gpus += node.gpus[:gpus]
            del node.cores[:cores], node.gpus[:gpus]
        return Seat(tuple(indices), tuple(taken_cores), tuple(taken_gpus))

    def _node_count(self, item: Item) -> int:
        return 1 if self._local else item.work.shape.nodes

    def _per_node(self, item: Item) -> tuple[int, int]:
        shape, nodes = item.work.shape, self._node_count(item)
        return shape.cores // nodes, 0 if item.work.hosts or self._site.hosts else shape.gpus // nodes
