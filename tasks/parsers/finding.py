"""Finds the parser that a campaign or the command line names."""

import importlib.util
import os
import pkgutil
import sys
import traceback
import zlib
from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.reading import Parser

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

GROUP = "scalesweep.parsers"


def get_parser(spec: Any) -> Parser:
    """The parser for an entry point's name, "module:function", "file.py:function", a function or a Parser."""
    if not isinstance(spec, str):
        return _as_parser(spec, repr(spec))
    source, _, name = spec.rpartition(":")
    if source.endswith(".py"):
        try:
            status = os.stat(source)
        except OSError as error:
            raise InputError(f"cannot read the parser: {error.strerror}", file=source) from None
        return _from_file(os.path.abspath(source), name, (status.st_mtime_ns, status.st_size))
    if spec.endswith(".py"):
        raise InputError(f"the parser '{spec}' names no function", fix=f"Write '{spec}:FUNCTION'.")
    return _from_module(spec) if source else _from_entry_point(spec)


def parser_names() -> list[str]:
    """The names of all installed parsers."""
    return sorted(_entry_points().names)


def describe_fault(error: BaseException, file: str | None = None) -> str:
    """An exception in a user's code, with the last line of `file` (or of any file) that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    frames_in_file = [frame for frame in frames if frame.filename == file]
    last = (frames_in_file or frames)[-1]
    has_place = not isinstance(error, SyntaxError) and not last.filename.startswith("<frozen")
    return f"{type(error).__name__}: {error}" + (f" ({last.filename}, line {last.lineno})" * has_place)


@cache
def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=GROUP)


@cache
def _from_entry_point(name: str) -> Parser:
    known = _entry_points()
    for spelling in (name, name.lower().replace("_", "-")):
        if spelling in known.names:
            return _as_parser(_loaded(known[spelling].load, name), name)
    raise InputError(f"unknown parser '{name}'", fix=did_you_mean(name, known.names))


@cache
def _from_module(spec: str) -> Parser:
    return _as_parser(_loaded(lambda: pkgutil.resolve_name(spec), spec), spec)


@lru_cache(maxsize=32)
def _from_file(path: str, name: str, version: tuple[int, int]) -> Parser:
    """`version` is there for the cache: a long-lived worker must see the user's edits."""
    module_spec = importlib.util.spec_from_file_location(f"_parser_{zlib.crc32(os.fsencode(path)):x}", path)
    assert module_spec is not None
    module = sys.modules[module_spec.name] = importlib.util.module_from_spec(module_spec)

    def execute() -> None:
        # Not the module's loader: its bytecode cache misses an edit made within the same second.
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), vars(module))

    _loaded(execute, path, file=path)
    if not hasattr(module, name):
        candidates = [key for key, value in vars(module).items() if _is_parser(value)]
        raise InputError(f"there is no parser '{name}'", file=path, fix=did_you_mean(name, candidates))
    return _as_parser(getattr(module, name), f"{path}:{name}")


def _loaded(load: Callable[[], Any], name: str, file: str | None = None) -> Any:
    try:
        return load()
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load the parser '{name}': {describe_fault(error, file)}") from error


def _is_parser(candidate: Any) -> bool:
    return isinstance(candidate, Parser) or callable(candidate)


def _as_parser(candidate: Any, name: str) -> Parser:
    if not _is_parser(candidate):
        raise InputError(f"the parser {name} is neither a function nor a Parser")
    return candidate if isinstance(candidate, Parser) else Parser(candidate)
