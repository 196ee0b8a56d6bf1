"""Applies a campaign's `[[checks]]`, which make a run `invalid`."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from scalesweep.model.errors import ParseError
from scalesweep.model.reading import CheckRule, Measurements
from scalesweep.tasks.parsers.searching import find_matches
from scalesweep.tasks.parsers.verdicts import quoted

_FUNCTIONS = (math.sqrt, math.log2, math.floor, math.ceil, min, max, sum, abs, int, float, round, len)


def check_text(rule: CheckRule, paths: Sequence[Path]) -> None:
    if rule.require is not None and not any(next(find_matches(rule.require, path), None) for path in paths):
        raise _failure(rule, f"{rule.file} lacks the required '{rule.require}'")
    if rule.forbid is not None:
        for path in paths:
            if match := next(find_matches(rule.forbid, path), None):
                start = match.string.rfind("\n", 0, match.start()) + 1
                line = match.string[start:].partition("\n")[0]
                raise _failure(rule, f"{rule.file} has the forbidden '{rule.forbid}': {quoted(line)}")


def check_values(rule: CheckRule, measured: Measurements, params: Mapping[str, Any]) -> None:
    assert rule.expect is not None
    columns: dict[str, Any] = {}
    for row in measured.rows:
        for name, value in row.items():
            if value is not None:
                columns.setdefault(name, []).append(value)
    variables = {"rows": measured.rows, **params}
    for name, value in (columns | measured.values).items():
        variables[f"reported_{name}" if name in params else name] = value
    try:
        test, names = _compiled(rule.expect)
        holds = bool(test(variables))
    except Exception as error:
        raise ParseError(f"cannot evaluate the check '{rule.expect}': {error}") from None
    if not holds:
        shown = [
            f"{name} = {_brief(variables[name])}" for name in names if name in variables.keys() - {"rows"}
        ]
        raise _failure(rule, f"expected {rule.expect}" + (f", but {', '.join(shown)}" if shown else ""))


def _brief(value: Any) -> str:
    if isinstance(value, list) and len(value) > 4:
        return f"[{value[0]!r}, {value[1]!r}, ..., {value[-1]!r}]"
    return repr(value)


def _failure(rule: CheckRule, finding: str) -> ParseError:
    return ParseError(f"{rule.reason} ({finding})" if rule.reason else finding, "invalid")


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, Sequence) or isinstance(right, Sequence):
        raise TypeError("only numbers can be multiplied")
    return left * right


@lru_cache(maxsize=256)
def _compiled(expression: str) -> tuple[Callable[..., Any], list[str]]:
    """The expression as a function, and the names that it uses."""
    from jinja2 import StrictUndefined, meta
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    environment.globals.update({function.__name__: function for function in _FUNCTIONS})
    environment.intercepted_binops = frozenset({"*", "**"})  # either could fill the memory
    environment.binop_table.update({"*": _multiply, "**": math.pow})
    source = expression.strip().removeprefix("{{").removesuffix("}}")
    test = environment.compile_expression(source, undefined_to_none=False)
    return test, sorted(meta.find_undeclared_variables(environment.parse("{{ " + source + " }}")))
