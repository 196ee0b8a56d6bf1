"""One rank's part of the domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

Triple = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Box:
    """The cells from `begin` up to, but without, `end`."""

    begin: Triple
    end: Triple

    @property
    def shape(self) -> Triple:
        return tuple(end - begin for begin, end in zip(self.begin, self.end, strict=True))

    @property
    def cells(self) -> int:
        return prod(self.shape)

    def cut(self, axis: int, begin: int, end: int) -> "Box":
        """The part between two positions along an axis."""
        return Box(
            (*self.begin[:axis], begin, *self.begin[axis + 1 :]),
            (*self.end[:axis], end, *self.end[axis + 1 :]),
        )

    def slabs(self, count: int) -> Iterator["Box"]:
        """At most `count` parts along z."""
        count = min(count, self.shape[2])
        edges = [self.begin[2] + self.shape[2] * index // count for index in range(1, count + 1)]
        return (self.cut(2, begin, end) for begin, end in zip([self.begin[2], *edges], edges, strict=False))


def block_of(domain: Triple, blocks: Triple, position: Triple) -> Box:
    """The block at a position in the decomposition. Where they cannot be equal, they differ by one cell."""
    axes = list(zip(domain, blocks, position, strict=True))
    return Box(
        tuple(cells * index // count for cells, count, index in axes),
        tuple(cells * (index + 1) // count for cells, count, index in axes),
    )


def split_for_overlap(box: Box, blocks: Triple, line: int) -> tuple[Box, list[Box]]:
    """The inner box, which needs nothing from other ranks, and the outer boxes, which do.

    Along x the outer boxes take whole cache lines of `line` cells, which cost no more than single cells.
    """
    inner, outer = box, []
    for axis in (2, 1, 0):
        if blocks[axis] == 1:
            continue
        cells, width = box.end[axis], line if axis == 0 else 1
        low = min(width, cells)
        high = max(low, (cells - 1) // width * width)
        outer += [inner.cut(axis, 0, low), inner.cut(axis, high, cells)]
        inner = inner.cut(axis, low, high)
    return inner, [part for part in outer if part.cells]
