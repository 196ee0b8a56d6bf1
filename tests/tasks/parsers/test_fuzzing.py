"""On any input a parser gives rows or its own error."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import MetricRule, Reading
from scalesweep.tasks.extract import extract
from scalesweep.tasks.parsers import parse_file
from support.made_up_output import OUTPUT, parser_of

QUICK = settings(derandomize=True, deadline=None, max_examples=40, database=None)
PARSERS = sorted({parser_of(name) for name in OUTPUT})
WORDS = sorted({word for text in OUTPUT.values() for word in text.split()})
ODD_WORDS = [
    "",
    "\n",
    "0",
    "-1",
    "nan",
    "-inf",
    "1e999",
    "1,234",
    "9" * 5000,
    "²",
    "٣",
    "\0",
    "null",
    "[]",
    "{}",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 200), st.sampled_from(ODD_WORDS) | st.sampled_from(WORDS)),
    min_size=1,
    max_size=4,
)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("run") / "stdout"


def assert_rows_or_refusal(parser, log):
    try:
        rows = parse_file(parser, log)
    except ParseError as error:
        assert error.__cause__ is None, "an exception inside the parser was caught on its behalf"
        assert len(str(error)) < 1000
    else:
        assert rows and json.loads(json.dumps(rows, allow_nan=False)) == rows


def edited(text, edits):
    lines = [line.split() for line in text.splitlines()]
    places = [(line, index) for line in lines for index in range(len(line))]
    for place, word in edits:
        line, index = places[place % len(places)]
        line[index] = word
    return "".join(" ".join(line) + "\n" for line in lines)


@QUICK
@given(EDITS)
def test_damaged_output(log, edits):
    for name, text in OUTPUT.items():
        log.write_text(edited(text, edits))
        assert_rows_or_refusal(parser_of(name), log)


@QUICK
@given(st.randoms(use_true_random=True))
def test_lines_lost_doubled_or_out_of_order(log, random):
    for name, text in OUTPUT.items():
        lines = text.splitlines(keepends=True)
        log.write_text("".join(random.choices(lines, k=2 * len(lines))))
        assert_rows_or_refusal(parser_of(name), log)


@QUICK
@given(st.binary())
def test_any_bytes(log, content):
    log.write_bytes(content)
    for parser in PARSERS:
        assert_rows_or_refusal(parser, log)


@pytest.mark.parametrize("piece", ["9", " ", "[", "a", '"\\', "\x1b[", "1,", "# "])
def test_a_very_long_line_does_not_hang(log, piece):
    for name, text in OUTPUT.items():
        first, _, rest = text.partition("\n")
        log.write_text(f"{first}\n{rest[:-2]}{piece * 100_000}x\n{piece * 100_000}x\n")
        assert_rows_or_refusal(parser_of(name), log)


@settings(QUICK, max_examples=100)
@given(
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=4),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab0"), inner),
        max_leaves=8,
    ),
    st.text("ab0.[]*", max_size=5),
)
def test_any_json_path_in_any_document(log, document, path):
    log.write_text(json.dumps({"a": document}, indent=1))
    try:
        values = extract(Reading(metrics=(MetricRule("t", json=f"a.{path}"),)), log.parent, {}).values
    except ParseError as error:
        assert str(error).startswith("metric 't': ")
    else:
        assert type(values["t"]) in (int, float)
