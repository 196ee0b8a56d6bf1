import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.errors import ParseError
from scalesweep.tasks.parsers.numbers import read_number


@pytest.mark.parametrize(
    ("text", "value"),
    [("12", 12), ("+.5", 0.5), ("5.", 5.0), ("1.5d-03", 0.0015), ("1,234,567", 1234567),
     ("-1,234.5", -1234.5), ("1,5E+03", 1500.0),
     ("0,125", 0.125), ("12,5", 12.5), ("1234,567", 1234.567), ("1.234,5", 1234.5)],
)  # fmt: skip
def test_spellings(text, value):
    assert (read_number(text), type(read_number(text))) == (value, type(value))


@pytest.mark.parametrize("text", ["", "1,234", "1,2,3", "1_000", "0x10", "1.2.3", "NaN", "1e999", "*****"])
def test_what_is_not_clearly_a_finite_number_is_refused(text):
    with pytest.raises(ParseError):
        read_number(text)


@settings(derandomize=True, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_float_comes_back_from_c_fortran_and_grouped_forms(value):
    assert read_number(repr(value)) == read_number(f"{value:.17E}".replace("E", "D")) == value
    assert read_number(f"{value:,.2f}") == float(f"{value:.2f}")
