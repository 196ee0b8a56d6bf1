"""One rank's share of a lattice Boltzmann simulation."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from scalesweep.tasks.lbm.block import Box, Triple, block_of, split_for_overlap
from scalesweep.tasks.lbm.devices import Array, Device
from scalesweep.tasks.lbm.flows import FLOWS, LID, LID_SPEED, Flow
from scalesweep.tasks.lbm.halo import Halo

LID_VELOCITY = (ctypes.c_double * 3)(LID_SPEED, 0, 0)
CELLS_PER_SLAB = 2**20  # density and velocity pass through memory a slab at a time
PROGRESS_CALLS = 4  # to MPI, during a CPU's inner sweep


@dataclass(frozen=True, slots=True)
class Problem:
    domain: Triple
    blocks: Triple = (1, 1, 1)
    flow: Flow = FLOWS["periodic"]
    omega: float = 1.8
    overlap: bool = False
    collides: bool = True


class Simulation:
    def __init__(self, problem: Problem, device: Device, comm: MPI.Intracomm) -> None:
        self.problem, self.device, self.library = problem, device, device.library
        self.comm = comm.Create_cart(problem.blocks, problem.flow.periodic)
        self.step = 0
        position = tuple(self.comm.Get_coords(self.comm.rank))
        self.block = block_of(problem.domain, problem.blocks, position)
        self.whole = Box((0, 0, 0), self.block.shape)
        wraps = tuple(
            p and count == 1 for p, count in zip(problem.flow.periodic, problem.blocks, strict=True)
        )
        self.grid = self.library.lay_out(self.block.shape, wraps)
        self.fields = [device.zeros(self.grid.size) for _ in range(1 if self.library.facts.in_place else 2)]
        self._src, self._dst = device.address(self.fields[0]), device.address(self.fields[-1])
        self.halo = Halo(device, self.grid, self.comm)
        self._walls = problem.flow.walls(problem.blocks, position)
        self._inner, self._outer = self._split()
        self._touch_pages()
        self._set_initial_state()

    def advance(self, steps: int) -> None:
        for _ in range(steps):
            self.halo.start(self._src, self.step)
            if self._walls:  # before any sweep: in place, it would overwrite what the lid reads
                with self.device.timing():
                    self._apply_walls()
            for box in self._inner:
                self._sweep(box)
                self.halo.progress()
            self.halo.finish(self._src, self.step)
            for box in self._outer:
                self._sweep(box)
            self._src, self._dst, self.step = self._dst, self._src, self.step + 1
        self.device.synchronize()

    def macroscopic_slabs(self) -> Iterator[np.ndarray]:
        """The block in order of z, as arrays of [density, ux, uy, uz][z][y][x], each valid until the next."""
        for box, values, mirror in self._slabs():
            address = self.device.address(values)
            self.library.get_macroscopic(self.grid, box, self.step, self._src, address, self.device.launch)
            self.device.download(values, mirror)
            yield mirror.reshape(4, *box.shape[::-1])

    def gather(self) -> np.ndarray | None:
        """On rank 0, the whole domain as [density, ux, uy, uz][x][y][z]."""
        own = np.concatenate([slab.copy() for slab in self.macroscopic_slabs()], axis=1).transpose(0, 3, 2, 1)
        parts = self.comm.gather((self.block, own))
        if parts is None:
            return None
        state = np.empty((4, *self.problem.domain), own.dtype)
        for block, values in parts:
            state[:, *map(slice, block.begin, block.end)] = values
        return state

    def _split(self) -> tuple[list[Box], list[Box]]:
        """The boxes to sweep while messages travel, and those to sweep after."""
        if not (self.problem.overlap and self.halo.neighbours):
            return [], [self.whole]
        line = self.library.facts.alignment // self.fields[0].itemsize
        inner, outer = split_for_overlap(self.whole, self.problem.blocks, line)
        return list(inner.slabs(1 if self.device.queues_work else PROGRESS_CALLS)), outer

    def _sweep(self, box: Box) -> None:
        arguments = (self.grid, box, self.step, self._src, self._dst)
        with self.device.timing():
            if self.problem.collides:
                self.library.sweep(*arguments, self.problem.omega, self.device.launch)
            else:
                self.library.stream_only(*arguments, self.device.launch)

    def _apply_walls(self) -> None:
        for side in self._walls:
            if side == LID:
                self.library.moving_wall(
                    self.grid, side, self.step, self._src, LID_VELOCITY, self.device.launch
                )
            else:
                self.library.no_slip(self.grid, side, self.step, self._src, self.device.launch)

    def _touch_pages(self) -> None:
        """A page lands beside the thread that first writes it, which must be the one that sweeps it."""
        for src, dst in ((self._src, self._dst), (self._dst, self._src)):
            self.library.stream_only(self.grid, self.whole, 0, src, dst, self.device.launch)

    def _set_initial_state(self) -> None:
        for box, values, mirror in self._slabs():
            x, y, z = (
                (np.arange(box.begin[axis], box.end[axis]) + self.block.begin[axis] + 0.5) / cells
                for axis, cells in enumerate(self.problem.domain)
            )
            state = self.problem.flow.initial(x, y[:, None], z[:, None, None])
            for layer, value in zip(mirror.reshape(4, *box.shape[::-1]), state, strict=True):
                layer[...] = value
            self.device.upload(values, mirror)
            address = self.device.address(values)
            self.library.set_macroscopic(self.grid, box, self.step, self._src, address, self.device.launch)
            self.device.synchronize()

    def _slabs(self) -> Iterator[tuple[Box, Array, np.ndarray]]:
        for box in self.whole.slabs(1 + self.whole.cells // CELLS_PER_SLAB):
            values = self.device.zeros(4 * box.cells)
            yield box, values, self.device.host_mirror(values)
