"""Sends the populations that leave a block to the ranks that they enter."""

from dataclasses import dataclass
from itertools import product

from mpi4py import MPI

from scalesweep.tasks.lbm.block import Triple
from scalesweep.tasks.lbm.devices import Device
from scalesweep.tasks.lbm.library import Grid

SIDES = [side for side in product((-1, 0, 1), repeat=3) if any(side)]


@dataclass(frozen=True, slots=True)
class Neighbour:
    side: Triple
    rank: int
    offset: int  # of its message in the buffers, in bytes
    size: int


class Halo:
    """One exchange is `start`, then `finish`. Kernels queued in between run beside it."""

    def __init__(self, device: Device, grid: Grid, comm: MPI.Cartcomm) -> None:
        self._device, self._grid, self._comm = device, grid, comm
        self._requests: list[MPI.Request] = []
        self.neighbours: list[Neighbour] = []
        values, value_bytes = 0, device.zeros(1).itemsize
        for side in SIDES:
            rank, size = _rank_towards(comm, side), device.library.message_size(grid, side)
            if rank is not None and size:
                self.neighbours.append(Neighbour(side, rank, values * value_bytes, size * value_bytes))
                values += size
        # One buffer each way, so that staging through the host is one copy each way.
        self._buffers = [device.zeros(max(values, 1)) for _ in range(2)]
        self._packed, self._received = map(device.address, self._buffers)
        self._mirrors = [device.host_mirror(buffer) for buffer in self._buffers if device.stages_messages]
        self._outbox, self._inbox = [m.ctypes.data for m in self._mirrors] or (self._packed, self._received)

    def start(self, field: int, step: int) -> None:
        if not self.neighbours:
            return
        device = self._device
        for to in self.neighbours:
            device.library.pack(self._grid, to.side, step, field, self._packed + to.offset, device.launch)
        if self._mirrors:
            device.download(self._buffers[0], self._mirrors[0])
        device.synchronize()  # MPI knows nothing of streams
        # One rank may be the neighbour on several sides, so the tag is the direction of travel.
        self._requests = [
            self._comm.Irecv(_message(self._inbox, other), other.rank, _tag(other.side, -1))
            for other in self.neighbours
        ] + [
            self._comm.Isend(_message(self._outbox, other), other.rank, _tag(other.side, 1))
            for other in self.neighbours
        ]

    def progress(self) -> None:
        """Most MPI libraries move large messages only while they are being called."""
        MPI.Request.Testall(self._requests)

    def finish(self, field: int, step: int) -> None:
        if not self.neighbours:
            return
        device = self._device
        MPI.Request.Waitall(self._requests)
        if self._mirrors:
            device.upload(self._buffers[1], self._mirrors[1])
        for other in self.neighbours:
            message = self._received + other.offset
            device.library.unpack(self._grid, other.side, step, field, message, device.launch)


def _rank_towards(comm: MPI.Cartcomm, side: Triple) -> int | None:
    """None at a wall, and along an undivided axis, where the kernels wrap around by themselves."""
    blocks, periodic, position = comm.Get_topo()
    target = [index + towards for index, towards in zip(position, side, strict=True)]
    for axis in range(3):
        if side[axis] and (blocks[axis] == 1 or not (periodic[axis] or 0 <= target[axis] < blocks[axis])):
            return None
    return comm.Get_cart_rank(target)


def _message(buffer: int, neighbour: Neighbour) -> MPI.buffer:
    return MPI.buffer.fromaddress(buffer + neighbour.offset, neighbour.size)


def _tag(side: Triple, sign: int) -> int:
    return SIDES.index(tuple(sign * towards for towards in side))
