"""Parsers that users write, and the page that shows how."""

import re

import numpy as np
import pytest

from scalesweep.model.errors import InputError, ParseError
from scalesweep.model.reading import Field, Reading
from scalesweep.tasks.extract import extract
from scalesweep.tasks.parsers import get_parser, parse_file, running
from scalesweep.tasks.parsers.finding import parser_names
from support.tools import ROOT, code_blocks

PAGE = (ROOT / "docs/reference/parsers.md").read_text()


@pytest.fixture
def log(tmp_path):
    (tmp_path / "stdout").write_text("level 1 took 0.5 s\nlevel 2 took 1234.5 s\nconverged\n")
    return tmp_path / "stdout"


def test_the_manuals_parsers_work(log):
    source = log.with_name("my_parsers.py")
    source.write_text("\n".join(code_blocks("reference/parsers.md", "python")))
    assert parse_file(f"{source}:count_levels", log) == [{"levels": 2}]
    measured = extract(Reading(parser=f"{source}:levels"), log.parent, {})
    assert measured.keys == ("level",)
    assert measured.rows == [{"level": 1, "time": 0.5}, {"level": 2, "time": 1234.5}]
    assert measured.fields == {"time": Field("s", "lower")}


@pytest.mark.parametrize("name", parser_names())
def test_the_manual_lists_each_parser_with_its_keys(name):
    [entry] = re.findall(rf"^\| `{name}` \|.*", PAGE, re.MULTILINE)[:1]
    assert all(f"`{key}`" in entry for key in get_parser(name).keys)


def test_a_parser_is_found_by_name_or_module():
    assert (
        get_parser("RVS_pqt")
        is get_parser("rvs-pqt")
        is get_parser("scalesweep.tasks.parsers.rvs_pqt:parser")
    )


def test_an_edited_file_is_loaded_again(log):
    source = log.with_name("mine.py")
    for value in (1, 22):
        source.write_text(f"def parse(lines):\n    return {{'a': {value}}}\n")
        assert parse_file(f"{source}:parse", log) == [{"a": value}]


@pytest.mark.parametrize(
    ("spec", "source", "message"),
    [
        ("lamps", "", "unknown parser 'lamps'. Did you mean 'lammps'?"),
        ("no_such_module:parse", "", "No module named 'no_such_module'"),
        ("math:pi", "", "neither a function nor a Parser"),
        ("{}x.py:parse", "", "No such file"),
        ("{}", "", "names no function"),
        ("{}:pars", "def parse(lines): ...", "Did you mean 'parse'?"),
        ("{}:parse", "\ndef parse(:", "mine.py, line 2"),
        ("{}:parse", "\n\nimport no_such_module", "mine.py, line 3"),
    ],
)
def test_a_parser_that_cannot_be_loaded_is_bad_input(tmp_path, spec, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=re.escape(message)):
        get_parser(spec.format(tmp_path / "mine.py"))


def test_an_exception_names_the_users_line(log):
    source = log.with_name("mine.py")
    source.write_text("import json\ndef parse(lines):\n    yield json.loads(next(lines))\n")
    with pytest.raises(ParseError, match=r"raised JSONDecodeError.*mine\.py, line 3"):
        parse_file(f"{source}:parse", log)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (None, "no result"),
        ({}, "no result"),
        (1.5, "it must give a dict"),
        ({"a": [1]}, "a list for 'a'"),
        ({"a": float("nan")}, "not a finite number"),
        (({"a": 1} for _ in iter(int, 1)), "more than 10 rows"),
    ],
)
def test_only_flat_finite_rows_pass(log, result, reason, monkeypatch):
    monkeypatch.setattr(running, "MAX_ROWS", 10)
    with pytest.raises(ParseError, match=reason):
        parse_file(lambda lines: result, log)


def test_numpy_scalars_become_plain(log):
    [row] = parse_file(lambda lines: {"a": np.int64(1), "b": np.float32(0.5)}, log)
    assert [(value, type(value)) for value in row.values()] == [(1, int), (0.5, float)]


def test_an_unreadable_file_is_a_parse_error(tmp_path):
    with pytest.raises(ParseError, match=r"cannot read .*Is a directory"):
        parse_file("osu", tmp_path)
