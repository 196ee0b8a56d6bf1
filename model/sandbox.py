"""A Jinja environment in which no template can reach Python, or take much time or memory.

Jinja's own sandbox guards attributes only. Here every operation that can grow a value or repeat work
also draws on a budget, of which each evaluation gets one.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from scalesweep.model.choosing import sample, subsets
from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.values import MAX_NESTING, LimitError, as_text, check_text

BUDGET = 16 * 2**20  # characters; a list item or a step of a loop counts as ITEM_COST of them
ITEM_COST = 16
MAX_RANGE = 100_000
MAX_INTEGER_BITS = 128


class SiteVariables(dict[str, Any]):
    """A site's [vars], so that a missing one can be blamed on the site."""


_NO_VARS_FIX = "Add it there, or choose a site that has it with --site."
_FILTERS = (
    "abs", "capitalize", "count", "d", "default", "dictsort", "first", "float", "format", "int", "items",
    "last", "length", "list", "lower", "map", "max", "min", "reject", "rejectattr", "replace", "reverse",
    "round", "select", "selectattr", "sort", "string", "sum", "title", "trim", "unique", "upper",
)  # fmt: skip
_METHODS: dict[type, set[str]] = {
    str: {"endswith", "format", "join", "lower", "lstrip", "replace", "rstrip", "split", "startswith",
          "strip", "upper"},
    list: {"count", "index"},
    dict: {"get", "items", "keys", "values"},
}  # fmt: skip
_METHODS[SiteVariables] = _METHODS[dict]
# Their work grows with the product of their operands' sizes.
_QUADRATIC = {"join", "map", "reject", "rejectattr", "replace", "select", "selectattr"}
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)
_WIDE_FORMAT = re.compile(r"%(?:\([^)%]*\))?[-+ #0.\d]{0,20}?(?:\*|\d{4}|c)|:[^{}:]{0,20}(?:\{|\d{4}|c\})")

budget: ContextVar[list[int]] = ContextVar("budget")


class Namespace:
    """Values that templates reach by name alone, such as `env.HOME`, and never as a whole."""

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name, self.values = name, values

    def __contains__(self, key: object) -> bool:
        return key in self.values

    def __repr__(self) -> str:
        return self.name

    def get(self, key: str) -> Any:
        if key in self.values:
            value = self.values[key]
            return check_text(value, f"env.{key}") if self.name == "env" else value
        fix = "Set it, or add `| default(...)`." if self.name == "env" else did_you_mean(key, self.values)
        return jinja2.StrictUndefined(hint=f"`{self.name}.{key}` is not defined. {fix}".strip())


def spend(cost: int) -> None:
    left = budget.get()
    left[0] -= cost
    if left[0] < 0:
        raise LimitError(
            f"takes more than a template may: {BUDGET // 2**20} MiB of text, or a million items or steps",
            fix="Make large data in a build.",
        )


def weigh(value: Any, depth: int = 0) -> int:
    """Spend the value's size, and return it."""
    if depth > MAX_NESTING:
        raise LimitError(f"makes a value nested more than {MAX_NESTING} deep")
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise _huge_number()
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, str):
        spend(len(value))
        return len(value)
    if not isinstance(value, list | tuple):
        return 1
    spend(ITEM_COST * len(value))
    return sum(1 + weigh(item, depth + 1) for item in value if type(item) is not int) + len(value)


def settle(value: Any) -> Any:
    """A template's result as plain data."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [settle(item) for item in value]
    if isinstance(value, dict):
        return {str(key): settle(item) for key, item in value.items()}
    if isinstance(value, jinja2.Undefined):
        return str(value)  # raises, unless it comes from an `if` with no `else`
    if isinstance(value, Namespace):
        raise InputError(f"`{value.name}` is not a value", fix=f"Write `{value.name}.NAME`.")
    raise InputError(f"gives a {type(value).__name__}, which is not a number, text, list or table")


def _huge_number() -> LimitError:
    return LimitError(f"makes a number of more than {MAX_INTEGER_BITS} bits", fix="Check the arithmetic.")


def _check_format(pattern: Any) -> None:
    if isinstance(pattern, str) and _WIDE_FORMAT.search(pattern):
        raise LimitError("has a format with `c`, or with a width that is computed or above 999")


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def metered(*args: Any, **options: Any) -> Any:
        operands = [it for it in (*args, *options.values()) if isinstance(it, str | list | tuple | dict)]
        sizes = [weigh(operand) for operand in operands]
        if name in _QUADRATIC and operands:
            spend(len(operands[0]) * sum(sizes[1:]))
        if name == "format":
            _check_format(args[0])
        if name == "round" and any(type(it) is int and abs(it) > 99 for it in (*args[1:], *options.values())):
            raise _huge_number()
        if name == "sum" and len(operands) > 1 and not isinstance(operands[-1], str):
            raise InputError("`sum` adds numbers only")
        spend(4 * ITEM_COST)
        return _weighed(function(*args, **options))

    return metered


def _weighed(value: Any) -> Any:
    if isinstance(value, Iterator | range) or type(value).__name__.startswith("dict_"):
        value = list(value)
    weigh(value)
    return value


def _loop(items: Any, cost: int) -> Any:
    spend(len(items) * cost)
    return items


def _range(*bounds: int) -> range:
    if range(*bounds)[MAX_RANGE:]:
        raise LimitError(f"has a range of more than {MAX_RANGE:,} items")
    return range(*bounds)


def _to_json(value: Any) -> str:
    return json.dumps(settle(value), ensure_ascii=False)


def _join(items: Any, d: str = "", attribute: str | None = None) -> str:
    return d.join(as_text(settle(item if attribute is None else item[attribute])) for item in items)


FUNCTIONS = {
    name: _metered(name, function)
    for name, function in dict[str, Any](
        sqrt=math.sqrt, log2=math.log2, floor=math.floor, ceil=math.ceil, min=min, max=max, abs=abs,
        sum=sum, int=int, float=float, round=round, len=len, range=_range, subsets=subsets, sample=sample,
    ).items()
}  # fmt: skip


class _Metering(NodeTransformer):
    """Rewrites a syntax tree so that loops and growing values draw on the budget."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS):
            raise InputError("has a statement other than `if`, `for` and `set NAME = VALUE`")
        if isinstance(node, nodes.Const) and isinstance(node.value, str):
            check_text(node.value)
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            if node.recursive:
                raise InputError("has a recursive loop")
            cost = ITEM_COST + 4 * sum(1 for _ in node.find_all(nodes.Expr))
            node.iter = self._through("_loop", node.iter, nodes.Const(cost))
        elif isinstance(node, nodes.Compare):
            for operand in node.ops:
                operand.expr = self._through("_weighed", operand.expr)
        elif isinstance(node, nodes.Test):
            node.args = [self._through("_weighed", argument) for argument in node.args]
        elif isinstance(node, nodes.Concat):
            node.nodes = [self._through("_weighed", part) for part in node.nodes]
        elif self._makes_a_container(node):
            return self._through("_weighed", node)
        return node

    @staticmethod
    def _makes_a_container(node: nodes.Node) -> bool:
        is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        return is_slice or is_tuple or isinstance(node, nodes.List | nodes.Dict)

    @staticmethod
    def _through(name: str, node: nodes.Node, *args: nodes.Expr) -> nodes.Filter:
        return nodes.Filter(node, name, list(args), [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self, **options: Any) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined, optimized=False, keep_trailing_newline=True, **options
        )
        filters: dict[str, Any] = {name: self.filters[name] for name in _FILTERS}
        filters |= {"tojson": _to_json, "join": _join}
        self.filters = {name: _metered(name, function) for name, function in filters.items()}
        self.filters |= {"_weighed": _weighed, "_loop": _loop}
        self.globals.clear()

    def metered_template(self, tree: nodes.Template) -> jinja2.Template:
        for node in tree.find_all(nodes.Filter):
            if node.name not in self.filters:
                known = [name for name in self.filters if not name.startswith("_")]
                raise InputError(f"unknown filter `{node.name}`", fix=did_you_mean(node.name, known))
        tree = _Metering().visit(tree)
        tree.set_environment(self)
        template = self.from_string(tree)
        template.globals = {}  # an empty ChainMap would cost as much as a whole evaluation
        return template

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, Namespace):
            return obj.get(attribute)
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if attribute in _METHODS.get(type(obj), ()):
            return self._metered_method(obj, attribute)
        if isinstance(obj, jinja2.Undefined | jinja2.runtime.LoopContext):
            return super().getattr(obj, attribute)
        fix = did_you_mean(attribute, obj) if isinstance(obj, dict) else ""
        if isinstance(obj, SiteVariables):
            return self.undefined(f"the site has no `{attribute}` under [vars]. {fix or _NO_VARS_FIX}")
        return self.undefined(f"there is no `{attribute}` in this {type(obj).__name__}. {fix}".strip())

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self.getattr(obj, argument) if isinstance(argument, str) else super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int | float) and isinstance(right, int | float):
            if operator == "**" and abs(left) > 1 and right * math.log2(abs(left)) > MAX_INTEGER_BITS:
                raise _huge_number()
        elif operator == "*":
            items, times = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(times, int):
                spend(weigh(items) * max(times, 0) * (1 if isinstance(items, str) else ITEM_COST))
        elif operator == "%":
            _check_format(left)
            spend(weigh(right) * (left.count("%") if isinstance(left, str) else 1))
        result = self.binop_table[operator](left, right)
        weigh(result)
        return result

    def _metered_method(self, obj: Any, name: str) -> Callable[..., Any]:
        method = super().getattr(obj, name)
        metered = _metered(name, lambda _, *args, **options: method(*args, **options))

        def call(*args: Any, **options: Any) -> Any:
            if name == "format":
                spend(obj.count("{") * weigh([args, options]))
            return metered(obj, *args, **options)

        return call
