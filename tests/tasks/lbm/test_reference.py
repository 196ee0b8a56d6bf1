"""The default kernel beside lattice Boltzmann in plain NumPy, however the domain is divided."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.tasks.lbm import simulation
from scalesweep.tasks.lbm.variant import SCENARIOS, STREAMING_PATTERNS, Variant
from support.lbm.cases import Case, library_file, run_case, run_cases
from support.lbm.reference import TextbookD3Q19, simulate

DIVIDED = [
    *(
        Case(Variant(), blocks=blocks, scenario=scenario, overlap=overlap)
        for blocks in [(1, 1, 1), (1, 1, 2), (1, 2, 1), (2, 1, 1)]
        for scenario in SCENARIOS
        for overlap in (False, True)
    ),
    *(Case(Variant(streaming=pattern), blocks=(2, 2, 2), overlap=True) for pattern in STREAMING_PATTERNS),
    Case(Variant(), blocks=(2, 2, 2), scenario="cavity"),
    Case(Variant(), blocks=(1, 2, 4), overlap=True),  # blocks one cell thick, with two different neighbours
    Case(Variant(), blocks=(4, 2, 1), scenario="cavity", overlap=True),
]


def assert_matches_textbook(case, state):
    expected = simulate(TextbookD3Q19(), case.domain, case.scenario, case.steps, collides=case.collides)
    np.testing.assert_allclose(state, expected, rtol=0, atol=1e-13)


@pytest.fixture(scope="module")
def states():
    return run_cases(DIVIDED)


@pytest.mark.parametrize("case", DIVIDED, ids=str)
def test_every_decomposition_gives_the_textbook_field_after_20_steps(states, case):
    assert np.abs(states[case][1:]).max() > 1e-3  # still moving
    assert_matches_textbook(case, states[case])


@settings(max_examples=120)
@given(
    streaming=st.sampled_from(STREAMING_PATTERNS),
    domain=st.tuples(st.integers(1, 41), st.integers(1, 4), st.integers(1, 4)),
    scenario=st.sampled_from(SCENARIOS),
    collides=st.booleans(),
    steps=st.integers(0, 5),
)
def test_any_block_size_and_either_parity_gives_the_textbook_field(streaming, **options):
    case = Case(Variant(streaming=streaming), **options)
    assert_matches_textbook(case, run_case(case))


@pytest.mark.parametrize(("streaming", "arch"), [("aa", "generic"), ("pull", "generic")])
def test_the_portable_kernel_gives_the_textbook_field(streaming, arch):
    case = Case(Variant(streaming=streaming))
    assert_matches_textbook(case, run_case(case, library_file(case.variant, arch)))


def test_a_large_block_is_set_and_read_in_slabs(monkeypatch):
    monkeypatch.setattr(simulation, "CELLS_PER_SLAB", 400)
    case = Case(Variant())
    assert_matches_textbook(case, run_case(case))
