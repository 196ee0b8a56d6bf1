"""JSON inside a program's output: one document, several in a row, or some among other lines."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from scalesweep.model.errors import ParseError

MAX_DOCUMENT_LENGTH = 1 << 26
MAX_DEPTH = 100

_OPENING = re.compile(r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{"\]]|$|[-0-9.eE+]+\s*(?:,|\]\s*$)))')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_BRACKET = re.compile(r"[\[\]{}]")


def json_documents(lines: Iterable[str]) -> Iterator[Any]:
    """Each object or array that starts a line. One that is left open is a ParseError."""
    held: list[str] = []
    depth = length = 0
    for line in lines:
        if not held and not _OPENING.match(line):
            continue
        held.append(line)
        length += len(line) + 64  # each held line costs memory of its own
        if length > MAX_DOCUMENT_LENGTH:
            raise ParseError(f"a JSON document is larger than {MAX_DOCUMENT_LENGTH >> 20} MiB, the limit")
        depth = _depth_after(line, depth)
        if depth <= 0:
            yield from _decoded("\n".join(held))
            held, depth, length = [], 0, 0
    if held:
        raise ParseError("the JSON is cut off: a bracket is never closed")


def _depth_after(line: str, depth: int) -> int:
    for bracket in _BRACKET.findall(_STRING.sub("", line)):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_DEPTH:
            raise ParseError(f"the JSON is nested more than {MAX_DEPTH} deep, the limit")
    return depth


def _decoded(text: str) -> Iterator[Any]:
    try:
        yield json.JSONDecoder().raw_decode(text.lstrip())[0]
    except ValueError as error:
        if "\n" in text:  # a single line may be log text that only looks like JSON
            raise ParseError(f"the JSON is not valid: {error}") from None
