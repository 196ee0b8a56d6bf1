"""The import directions between the parts."""

import ast

import pytest

from support.tools import ROOT

ALLOWED = {
    "model": ("model",),
    "cluster": ("cluster", "model"),
    "tasks": ("tasks", "cluster", "model"),
    "analysis": ("analysis", "model", "tasks.parsers"),
}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which this check cannot follow"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ALLOWED)
def test_a_part_imports_only_what_lies_below_it(part):
    allowed = tuple(f"scalesweep.{name}." for name in ALLOWED[part])
    files = sorted((ROOT / part).rglob("*.py"))
    ours = [(path, name) for path in files for name in imported_names(path) if name.startswith("scalesweep")]
    assert ours and [(path, name) for path, name in ours if not f"{name}.".startswith(allowed)] == []
