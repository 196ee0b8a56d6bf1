"""Reordering and regrouping keep the value of what lbmpy derived."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st


@settings(max_examples=25)
@given(st.lists(st.sampled_from([-3, -1, 1, 2]), min_size=6, max_size=6))
def test_printed_statements_have_the_value_of_their_assignments(factors):
    import pystencils as ps  # here, once the tests have their own cache folder
    import sympy as sp

    from scalesweep.tasks.lbm.printer import print_cell

    f, (shared, out) = sp.symbols("f_:6"), sp.symbols("shared out")
    total = sum(factor * value for factor, value in zip(factors, f, strict=True))
    result = (
        -shared
        - f[0] / (3 * (f[1] - shared) ** 2)
        - sp.sqrt(f[2] + f[3]) * (f[4] - total)
        + sp.Rational(1, 3)
    )
    inputs = {symbol: f"f[{index}]" for index, symbol in enumerate(f)}
    body = print_cell([ps.Assignment(shared, total), ps.Assignment(out, result)], inputs, {out: "g[0]"})

    values, g = [math.sqrt(prime) for prime in (2, 3, 5, 7, 11, 13)], [None]
    names = {"f": values, "g": g, "real": float, "sqrt": math.sqrt, "divide": lambda a, b: a / b}
    exec(re.sub(r"const auto |[{} ]", "", body), names)
    assert g[0] == pytest.approx(
        float(result.subs(shared, total).subs(zip(f, values, strict=True))), rel=1e-12
    )
