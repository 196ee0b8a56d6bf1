"""The flows that the program simulates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scalesweep.tasks.lbm.block import Triple

LID = (0, 1, 0)  # the side that moves, along x
LID_SPEED = 0.05

# Density, ux, uy and uz from the positions of the cells' centres, which run from 0 to 1.
State = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray | float, ...]]


def at_rest(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[float, ...]:
    return 1.0, 0.0, 0.0, 0.0


def swirl(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray | float, ...]:
    """An Arnold-Beltrami-Childress flow: smooth, free of divergence, and different along each axis."""
    x, y, z = 2 * np.pi * x, 2 * np.pi * y, 2 * np.pi * z
    a, b, c = 0.02, 0.015, 0.01
    return 1.0, a * np.sin(z) + c * np.cos(y), b * np.sin(x) + a * np.cos(z), c * np.sin(y) + b * np.cos(x)


@dataclass(frozen=True, slots=True)
class Flow:
    """An axis that is not periodic ends in walls."""

    periodic: tuple[bool, bool, bool]
    initial: State

    def walls(self, blocks: Triple, position: Triple) -> list[Triple]:
        """A block's sides that are walls. The lid is last: unless it takes its corners, it adds mass."""
        sides = [
            tuple(towards if other == axis else 0 for other in range(3))
            for axis in range(3)
            for towards, outermost in ((-1, 0), (1, blocks[axis] - 1))
            if not self.periodic[axis] and position[axis] == outermost
        ]
        return sorted(sides, key=lambda side: side == LID)


FLOWS = {
    "periodic": Flow((True, True, True), swirl),
    "cavity": Flow((False, False, False), at_rest),
    "cavity-2d": Flow((False, False, True), at_rest),
}
