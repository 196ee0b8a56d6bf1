"""Templates and expressions, compiled once and evaluated for many cases."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jinja2
from jinja2 import meta, nodes

from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.sandbox import BUDGET, FUNCTIONS, Namespace, Sandbox, budget, settle, spend, weigh
from scalesweep.model.values import LimitError, as_text, brief

Scope = Mapping[str, Any]
Show = Callable[[Any], str]

MAX_TAG_CHARACTERS = 50_000

_PLAIN = frozenset([str, int, float, bool, list])
_FAULTS = (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_OPERATOR_FIXES = {"'&'": "Write `and`.", "'!'": "Write `not`.", "'^'": "Write `**` for a power."}
_show: ContextVar[Show] = ContextVar("show")


def shown(value: Any, key: str = "") -> str:
    """A value as text, unless it has none."""
    if value is None:
        raise InputError("uses a value that is not set", key=key, fix="Set it, or add `or 'a default'`.")
    return as_text(value)


@jinja2.pass_context  # or Jinja would call it while compiling
def _finalize(context: Any, value: Any) -> str:
    weigh(value)
    return _show.get()(settle(value))


# `{#` opens a comment in files only: in a command it is more likely the shell's `${#name}`.
_FILES = Sandbox(finalize=_finalize)
_VALUES = Sandbox(finalize=_finalize, comment_start_string="\0#")


def has_tags(text: str) -> bool:
    return "{{" in text or "{%" in text


def lex(source: str, key: str) -> list[tuple[str, str]]:
    """Jinja's tokens, each as its kind and its text."""
    with _compiling(source, key):
        return [(kind, text) for _, kind, text in _VALUES.lex(source)]


@contextmanager
def _compiling(source: str, key: str) -> Iterator[None]:
    try:
        yield
    except jinja2.TemplateSyntaxError as error:
        where = f"line {error.lineno}" if "\n" in source.strip() else brief(source)
        fix = _OPERATOR_FIXES.get((error.message or "").removeprefix("unexpected char ")[:3], "")
        raise InputError(f"{where} is not a valid template: {error.message}", key=key, fix=fix) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise LimitError("is nested too deeply", key=key, fix="Split it into derived values.") from None
    except InputError as error:
        error.key = error.key or key
        raise
    except ValueError as error:
        raise InputError(f"{brief(source)} is not a valid template: {error}", key=key) from None


class _Compiled:
    """A syntax tree, ready to run."""

    def __init__(self, tree: nodes.Template, source: str, key: str, environment: Sandbox) -> None:
        self.source, self.key = source, key
        self.optional = _guarded_names(tree)
        self._template = environment.metered_template(tree)
        self.names = frozenset(meta.find_undeclared_variables(tree))

    def run(self, scope: Scope, action: Callable[[jinja2.Template, dict[str, Any]], Any]) -> Any:
        variables = {}
        for name in self.names:
            try:
                variables[name] = scope[name]
            except KeyError:
                if name in FUNCTIONS:
                    variables[name] = FUNCTIONS[name]
        token = budget.set([BUDGET])
        try:
            return action(self._template, variables)
        except InputError as error:
            error.key = error.key or self.key
            raise
        except _FAULTS as error:
            raise self._explain(error, variables) from None
        finally:
            budget.reset(token)

    def _explain(self, error: Exception, variables: dict[str, Any]) -> InputError:
        if isinstance(error, jinja2.UndefinedError):
            return InputError(str(error), key=self.key)
        scalars = [(name, it) for name, it in sorted(variables.items()) if isinstance(it, str | int | float)]
        given = ", ".join(f"{name} = {brief(value)}" for name, value in scalars[:6])
        return InputError(f"{brief(self.source)} fails{given and ' with '}{given}: {error}", key=self.key)


def _guarded_names(tree: nodes.Template) -> frozenset[str]:
    """Names that the template is ready to do without."""
    return frozenset(
        node.node.name
        for node in tree.find_all((nodes.Filter, nodes.Test))
        if node.name in ("default", "d", "defined", "undefined") and isinstance(node.node, nodes.Name)
    )


def _result(template: jinja2.Template, variables: dict[str, Any]) -> Any:
    context = template.new_context(variables, shared=True)
    for _ in template.root_render_func(context):
        pass
    result = context.vars["result"]
    weigh(result)
    return settle(result)


def _joined(template: jinja2.Template, variables: dict[str, Any]) -> str:
    pieces = []
    for piece in template.generate(variables):
        spend(len(piece))
        pieces.append(piece)
    return "".join(pieces)


class _Expression:
    """What stands between `{{` and `}}`."""

    def __init__(self, node: nodes.Expr, source: str, key: str) -> None:
        self._variable = node.name if isinstance(node, nodes.Name) else None
        self._member: tuple[str, str] | None = None
        if isinstance(node, nodes.Getattr) and isinstance(node.node, nodes.Name):
            self._member = (node.node.name, node.attr)
        tree = nodes.Template([nodes.Assign(nodes.Name("result", "store"), node, lineno=1)], lineno=1)
        self.compiled = _Compiled(tree, source, key, _VALUES)

    def value(self, scope: Scope) -> Any:
        value = None
        if self._variable:  # most are a plain variable or `build.NAME`, which need no Jinja
            value = scope.get(self._variable)
        elif self._member and isinstance(namespace := scope.get(self._member[0]), Namespace):
            value = namespace.get(self._member[1])
        return value if type(value) in _PLAIN else self.compiled.run(scope, _result)


class Template:
    """Text with Jinja tags. `key` is the setting that it came from, for messages."""

    MAX_PARTS = 16  # more expressions than this are quicker to compile as one

    def __init__(self, source: str, key: str, *, is_file: bool = False) -> None:
        self.source, self.key = source, key
        self.parts: list[str | _Expression] = [source]
        self._whole: _Compiled | None = None
        if has_tags(source) or (is_file and "{#" in source):
            with _compiling(source, key):
                self._compile(_FILES if is_file else _VALUES)
        compiled = [part.compiled for part in self.parts if isinstance(part, _Expression)]
        compiled += [self._whole] if self._whole else []
        self.names = frozenset[str]().union(*(it.names for it in compiled))
        self._required = self.names.difference(FUNCTIONS, *(it.optional for it in compiled))

    @classmethod
    def expression(cls, source: str, key: str) -> "Template":
        """An expression, with or without its braces."""
        template = cls(source.strip() if source.lstrip().startswith("{{") else f"{{{{ {source} }}}}", key)
        if not template.is_expression:
            raise InputError(f"{brief(source)} is not one expression", key=key)
        return template

    @property
    def is_expression(self) -> bool:
        return len(self.parts) == 1 and isinstance(self.parts[0], _Expression)

    def check_names(self, known: Collection[str], fix: Callable[[str], str] | None = None) -> None:
        for name in sorted(self._required):
            if name not in known:
                advice = fix(name) if fix else did_you_mean(name, known)
                raise InputError(f"unknown name `{name}`", key=self.key, fix=advice)

    def value(self, scope: Scope) -> Any:
        """The rendered text; or, if the template is one expression, its value with its type."""
        parts = self.parts
        if len(parts) == 1:
            return parts[0] if isinstance(parts[0], str) else parts[0].value(scope)
        return self.text(scope)

    def text(self, scope: Scope, show: Show = shown) -> str:
        """The rendered text, with each value written by `show`."""
        try:
            if self._whole is None:
                text = "".join([it if isinstance(it, str) else show(it.value(scope)) for it in self.parts])
                if len(text) > BUDGET:
                    raise LimitError(f"gives more than {BUDGET // 2**20} MiB of text")
                return text
            token = _show.set(show)
            try:
                return self._whole.run(scope, _joined)
            finally:
                _show.reset(token)
        except InputError as error:
            error.key = error.key or self.key
            raise

    def _compile(self, environment: Sandbox) -> None:
        in_tags = 0
        for _, kind, text in environment.lex(self.source):
            in_tags += len(text) if kind not in ("data", "comment") else 0
            if in_tags > MAX_TAG_CHARACTERS:
                raise LimitError(f"has more than {MAX_TAG_CHARACTERS:,} characters inside its tags")
        tree = environment.parse(self.source)
        pieces = [piece for node in tree.body if isinstance(node, nodes.Output) for piece in node.nodes]
        if len(pieces) > 2 * self.MAX_PARTS or not all(isinstance(it, nodes.Output) for it in tree.body):
            self.parts, self._whole = [], _Compiled(tree, self.source, self.key, environment)
        else:
            self.parts = [
                it.data if isinstance(it, nodes.TemplateData) else _Expression(it, self.source, self.key)
                for it in pieces
            ]
