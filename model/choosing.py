"""Subsets and seeded samples of a list, for sweeps and templates."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from typing import Any

from scalesweep.model.errors import InputError
from scalesweep.model.values import LimitError, brief

MAX_SUBSETS = 100_000


def subsets(items: Sequence[Any], sizes: Sequence[int] | int | None = None) -> list[list[Any]]:
    """The subsets of the given sizes (by default, all but the empty one), with the items' order kept.

    >>> subsets(["a", "b"])
    [['a'], ['b'], ['a', 'b']]
    """
    if sizes is None:
        sizes = range(1, len(items) + 1)
    sizes = [sizes] if isinstance(sizes, int) else sizes
    for total in itertools.accumulate(_weight(len(items), size) for size in sizes):
        if total > MAX_SUBSETS:
            raise LimitError(
                f"{len(items):,} items have too many subsets: the limit is {MAX_SUBSETS:,}",
                fix="Use fewer items, or name the `sizes` that you need.",
            )
    return [list(subset) for size in sizes for subset in itertools.combinations(items, size)]


def _weight(count: int, size: int) -> int:
    """How many subsets of this size there are, with long ones counted several times."""
    if min(size, count - size) > 20:  # far too many, and slow to count
        return MAX_SUBSETS + 1
    return math.comb(count, size) * max(1, size // 10)


def sample(items: Sequence[Any], size: int, seed: Any = 0) -> list[Any]:
    """`size` of the items, in their order. A larger sample with the same seed holds the smaller one."""
    if not 0 <= size <= len(items):
        raise InputError(f"cannot sample {brief(size)} of {len(items):,} items", fix="Ask for fewer.")

    # A hash and not `random`, whose choices may change with the version of Python, and run ids with them.
    def lot(index: int) -> bytes:
        return hashlib.blake2b(repr(items[index]).encode(), digest_size=8, salt=salt).digest()

    salt = hashlib.blake2b(repr(seed).encode(), digest_size=16).digest()
    return [items[index] for index in sorted(sorted(range(len(items)), key=lot)[:size])]
