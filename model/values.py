"""Users' values: made plain, checked, and named in messages."""

import datetime
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from scalesweep.model.errors import InputError

MAX_NESTING = 32
MAX_ITEMS = 1_000_000

# NUL cannot reach a program, a lone surrogate cannot be stored, and the rest are model.work's markers.
_RESERVED = re.compile("[\0\ue000-\ue00f\ud800-\udfff]")


class LimitError(InputError):
    """Input past one of the stated limits."""


def as_text(value: Any) -> str:
    """A value as a program sees it: true and false in lower case, lists and tables as JSON."""
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) in (list, tuple, dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


def check_text(text: str, key: str = "") -> str:
    """The text, unless it holds a character that cannot be passed on."""
    if found := _RESERVED.search(text):
        raise InputError(f"holds the reserved character U+{ord(found[0]):04X}", key=key, fix="Remove it.")
    return text


def plain(value: Any, *path: int | str) -> Any:
    """A value with lists for tuples, ranges and arrays, and text for paths and dates."""
    if len(path) > MAX_NESTING:
        raise InputError(
            f"is nested more than {MAX_NESTING} deep", key=join_key(*path[:3]), fix="Flatten it."
        )
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif isinstance(value, datetime.date | datetime.time):
        value = value.isoformat()
    elif hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, str):
        return check_text(value, join_key(*path)) if _RESERVED.search(value) else value
    if isinstance(value, Mapping):
        return {plain(str(key), *path): plain(item, *path, str(key)) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        if value[MAX_ITEMS:]:
            raise InputError(f"has more than {MAX_ITEMS:,} items", key=join_key(*path), fix="Shorten it.")
        return [
            item if type(item) in (int, float) else plain(item, *path, index)
            for index, item in enumerate(value)
        ]
    return value


def join_key(*path: int | str) -> str:
    """A key as TOML spells it, such as `inputs."a.json".set` or `tiers[0].when`."""
    key = ""
    for part in path:
        if isinstance(part, int):
            key += f"[{part}]"
        else:
            key += "." + (part if re.fullmatch(r"[\w-]+", part) else json.dumps(part, ensure_ascii=False))
    return key.removeprefix(".")


def brief(value: Any) -> str:
    """A value, short enough for a message."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def plural(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def one_line(text: str) -> str:
    """Line breaks and terminal codes in a user's text, made visible and harmless."""
    return text if text.isprintable() else "".join(it if it.isprintable() else repr(it)[1:-1] for it in text)
