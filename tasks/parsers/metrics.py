"""Reads one `[metrics.NAME]` from a run's files, by regex or by a path into JSON."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from scalesweep.model.errors import ParseError, did_you_mean
from scalesweep.model.reading import MetricRule
from scalesweep.tasks.parsers.documents import json_documents
from scalesweep.tasks.parsers.lines import read_lines
from scalesweep.tasks.parsers.numbers import read_number
from scalesweep.tasks.parsers.searching import find_matches

MAX_MEDIAN_VALUES = 1_000_000


def read_metric(rule: MetricRule, paths: Sequence[Path]) -> int | float:
    read = _captures if rule.regex is not None else _json_values
    texts = islice(read(rule, paths), rule.skip, None)
    first = next(texts, None)
    if first is None:
        raise ParseError(f"skip = {rule.skip} leaves none of the matches in {rule.file}")
    return _reduce(rule.reduce, chain([first], texts))


def _reduce(how: str, texts: Iterator[str]) -> int | float:
    if how == "last":
        return read_number(deque(texts, maxlen=1)[0])
    numbers = map(read_number, texts)
    if how == "first":
        return next(numbers)
    if how in ("min", "max"):
        return min(numbers) if how == "min" else max(numbers)
    if how == "sum":
        return read_number(repr(sum(numbers)))  # finite terms can overflow
    import statistics

    if how == "mean":
        return read_number(repr(statistics.mean(numbers)))
    kept = list(islice(numbers, MAX_MEDIAN_VALUES + 1))
    if len(kept) > MAX_MEDIAN_VALUES:
        raise ParseError(f'a median takes at most {MAX_MEDIAN_VALUES:,} matches. Use reduce = "mean"')
    return read_number(repr(statistics.median(kept)))


def _captures(rule: MetricRule, paths: Sequence[Path]) -> Iterator[str]:
    """Of each match: the group named after the metric or `value`, else the first that took part."""
    assert rule.regex is not None
    match, group = None, None
    for match in chain.from_iterable(find_matches(rule.regex, path) for path in paths):
        if group is None:
            names = match.re.groupindex
            group = names.get(rule.name) or names.get("value") or min(match.re.groups, 1)
        text = match[group]
        if text is None:
            text = next((other for other in match.groups() if other is not None), "")
        yield text.rstrip(",;")
    if match is None:
        empty = ", which is empty" if all(path.stat().st_size == 0 for path in paths) else ""
        raise ParseError(f"the regex '{rule.regex}' matches nothing in {rule.file}{empty}")


def _json_values(rule: MetricRule, paths: Sequence[Path]) -> Iterator[str]:
    assert rule.json is not None
    steps = [step for step in re.split(r"[.\[\]]", rule.json.removeprefix("$")) if step]
    found, miss = False, f"{rule.file} holds no complete JSON"
    for document in chain.from_iterable(json_documents(read_lines(path)) for path in paths):
        try:
            values = list(_follow(document, steps))
        except LookupError as error:
            miss = f"'{rule.json}' is not in {rule.file}: {error.args[0]}"
            continue
        for value in values:
            found = True
            yield value if isinstance(value, str) else json.dumps(value)
    if not found:
        raise ParseError(miss)


def _follow(node: Any, steps: list[str]) -> Iterator[Any]:
    """The values at a path. A list on the way gives one for each item, unless the step is an index."""
    if isinstance(node, list):
        if steps and re.fullmatch(r"-?[0-9]{1,9}", steps[0]):
            if not -len(node) <= int(steps[0]) < len(node):
                raise LookupError(f"a list of {len(node)} has no item {steps[0]}")
            yield from _follow(node[int(steps[0])], steps[1:])
            return
        if not node:
            raise LookupError("the list is empty")
        for item in node:
            yield from _follow(item, steps[1:] if steps[:1] == ["*"] else steps)
    elif not steps:
        yield node
    elif not isinstance(node, dict):
        raise LookupError(f"there is a single value where '{steps[0]}' should be")
    else:
        for count in range(1, len(steps) + 1):  # a key may itself hold dots
            if (key := ".".join(steps[:count])) in node:
                yield from _follow(node[key], steps[count:])
                return
        raise LookupError(f"there is no key '{steps[0]}'. {did_you_mean(steps[0], islice(node, 50))}")
