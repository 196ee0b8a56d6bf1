"""The variables that one run or build sees, and reuse of what was rendered from the same values."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from scalesweep.model.templates import Template

T = TypeVar("T")


class TracedScope(Mapping[str, Any]):
    """Variables, with a note of those that were read and of the builds that were named."""

    __slots__ = ("_derived", "_known", "builds", "read", "variables")

    def __init__(self, variables: dict[str, Any], derived: dict[str, Callable[["TracedScope"], Any]]) -> None:
        self.variables, self._derived = variables, derived
        self._known: dict[str, Any] = {}
        self.read: set[str] = set()
        self.builds: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name not in self._derived:
            self.read.add(name)
            return self.variables[name]
        if name not in self._known:
            self._known[name] = self._derived[name](self)
        return self._known[name]

    def get(self, name: str, default: Any = None) -> Any:
        if name in self._derived:
            return self[name]
        self.read.add(name)
        return self.variables.get(name, default)

    def __iter__(self) -> Iterator[str]:
        return iter([*self.variables, *self._derived])

    def __len__(self) -> int:
        return len(self.variables) + len(self._derived)

    def over(self, variables: dict[str, Any]) -> "TracedScope":
        """A scope in which nothing has been read yet."""
        return TracedScope(variables, self._derived)


class Memo(Generic[T]):
    """Calls `make` once for each distinct set of values of the variables that it turns out to read."""

    def __init__(self, make: Callable[[TracedScope], T]) -> None:
        self._make = make
        self._results: dict[tuple[str, ...], dict[str, tuple[T, set[str]]]] = {}

    def __call__(self, scope: TracedScope) -> T:
        for names, results in self._results.items():
            if (key := _key(names, scope)) in results:
                break
        else:
            inner = scope.over(scope.variables)
            made = self._make(inner)
            names = tuple(sorted(inner.read))
            results, key = self._results.setdefault(names, {}), _key(names, scope)
            results[key] = (made, inner.builds)
        result, builds = results[key]
        if names:
            scope.read.update(names)
        if builds:
            scope.builds.update(builds)
        return result


def _key(names: tuple[str, ...], scope: TracedScope) -> str:
    if not names:
        return ""
    variables = scope.variables
    # `repr` tells 1 from 1.0 and true. There is one `site` for each set of tiers.
    return repr([id(variables[name]) if name == "site" else variables.get(name) for name in names])


class Nested:
    """Lists and tables with templates among their values."""

    def __init__(self, value: Any, key: str, compile: Callable[[str, str], Template]) -> None:
        self._key, self._compile = key, compile
        self._tree = self._compiled(value)

    def value(self, scope: TracedScope) -> Any:
        return _rendered(self._tree, scope)

    def _compiled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._compiled(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._compiled(item) for item in value]
        return self._compile(value, self._key) if isinstance(value, str) else value


def _rendered(tree: Any, scope: TracedScope) -> Any:
    if isinstance(tree, Template):
        return tree.value(scope)
    if isinstance(tree, dict):
        return {name: _rendered(item, scope) for name, item in tree.items()}
    return [_rendered(item, scope) for item in tree] if isinstance(tree, list) else tree
