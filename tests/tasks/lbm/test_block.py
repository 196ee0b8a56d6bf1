import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scalesweep.tasks.lbm.block import Box, block_of, split_for_overlap

sizes = st.tuples(*[st.integers(1, 30)] * 3)
counts = st.tuples(*[st.integers(1, 3)] * 3)


def coverage(shape, boxes):
    visits = np.zeros(shape, int)
    for box in boxes:
        visits[*map(slice, box.begin, box.end)] += 1
    return visits


@given(sizes, counts)
def test_blocks_tile_the_domain_evenly(domain, blocks):
    boxes = [block_of(domain, blocks, position) for position in np.ndindex(blocks)]
    assert (coverage(domain, boxes) == 1).all()
    assert (np.ptp([box.shape for box in boxes], axis=0) <= 1).all()


@given(sizes, counts, st.sampled_from([8, 32]))
def test_overlap_sweeps_each_cell_once_and_no_border_cell_early(shape, blocks, line):
    inner, outer = split_for_overlap(Box((0, 0, 0), shape), blocks, line)
    assert (coverage(shape, [*inner.slabs(4), *outer]) == 1).all()
    for axis in np.flatnonzero(np.array(blocks) > 1):
        assert not coverage(shape, [inner]).take([0, -1], axis).any()
