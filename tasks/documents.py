"""JSON, YAML and TOML documents, patched by dotted keys."""

import json
import re
import tomllib
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from scalesweep.model.errors import InputError, did_you_mean

MAX_YAML_CHARACTERS = 256 * 1024  # PyYAML reads about a megabyte in ten seconds
MAX_YAML_NODES = 200_000

_FORMATS = {"json": "JSON", "jsonc": "JSON", "yaml": "YAML", "yml": "YAML", "toml": "TOML"}
_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")


def format_of(*names: str) -> str:
    """The format that the first telling file name gives, as in `a.json` or `a.json.in`."""
    for name in names:
        for suffix in reversed(name.rpartition("/")[2].lower().split(".")[1:]):
            if suffix in _FORMATS:
                return _FORMATS[suffix]
    raise InputError(
        "`set` patches only files that end in .json, .yaml or .toml",
        fix="In any other text, write `{{ name }}` where the value goes.",
    )


class Document:
    """A parsed document. An InputError's cause reads on from the document's name."""

    def __init__(self, text: str, form: str) -> None:
        self._form = form
        try:
            self._root = _READERS[form](text)
        except RecursionError:
            raise InputError("is nested too deeply") from None
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"is not valid {form}: {error}") from None

    def patched(self, changes: dict[str, Any]) -> str:
        """The document's text with the changes made. A table is merged into the one that is there."""
        root = self._root
        for key, value in changes.items():
            root = _with_value(
                root, re.sub(r"\[(-?\d+)\]", r".\1", key).removeprefix(".").split("."), value, ""
            )
        try:
            return _WRITERS[self._form](root)
        except (ValueError, TypeError, RecursionError) as error:
            raise InputError(f"cannot be written as {self._form}: {error}") from None


def _with_value(node: Any, path: list[str], value: Any, above: str) -> Any:
    """A copy of `node` with `value` at `path`. The original serves every case, so it is never changed."""
    if not path:
        if not (isinstance(node, dict) and isinstance(value, dict)):
            return value
        for name, item in value.items():
            node = _with_value(node, [name], item, above)
        return node
    if isinstance(node, list):
        if not (re.fullmatch(r"-?\d{1,9}", path[0]) and -len(node) <= int(path[0]) < len(node)):
            raise InputError(
                f"has no `{above}{path[0]}`: that list has {len(node)} items", fix="Count from 0."
            )
        items, index = list(node), int(path[0])
        items[index] = _with_value(node[index], path[1:], value, f"{above}{index}.")
        return items
    if not isinstance(node, dict):
        raise InputError(f"has no `{above}{path[0]}`: `{above[:-1] or 'the document'}` is not a table")
    for length in range(len(path), 0, -1):  # a key may itself hold dots
        if (name := ".".join(path[:length])) in node:
            return node | {name: _with_value(node[name], path[length:], value, f"{above}{name}.")}
    _check_new_key(node, path, above)
    return node | {path[0]: value}


def _check_new_key(table: dict[str, Any], path: list[str], above: str) -> None:
    """Only a leaf may be added, and only if it is not nearly the name of one that is there."""
    number = re.findall(r"\d+", path[0])
    siblings = [name.lower() for name in table if re.findall(r"\d+", name) == number]
    similar = get_close_matches(path[0].lower(), siblings, n=1, cutoff=0.85)
    if len(path) > 1 or similar:
        fix = f"{did_you_mean(path[0], table)} If it is meant to be new, add it to the file first."
        raise InputError(f"has no `{above}{path[0]}`", fix=fix.strip())


def load_json(text: str) -> Any:
    """JSON that may have comments and trailing commas. A fault raises ValueError."""
    text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", text)
    return json.loads(_TRAILING_COMMA.sub(lambda found: found[1] or " ", text))


def _dump_json(root: Any) -> str:
    return json.dumps(root, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def _dump_toml(root: Any) -> str:
    import tomli_w

    return tomli_w.dumps(root)


class _YamlKey(str):
    """A key, with the way that it was written."""

    node: Any


def _load_yaml(text: str) -> Any:
    """Scalars stay nodes, so that `no`, `010` and `1e-6` are written back as they were."""
    import yaml

    nodes_left = MAX_YAML_NODES

    def unpack(node: Any) -> Any:
        nonlocal nodes_left
        if (nodes_left := nodes_left - 1) < 0:
            raise InputError(f"has more than {MAX_YAML_NODES:,} values once its aliases are written out")
        if isinstance(node, yaml.ScalarNode) or not node.tag.startswith("tag:yaml.org"):
            return node
        if isinstance(node, yaml.SequenceNode):
            return [unpack(item) for item in node.value]
        return {as_key(key): unpack(item) for key, item in node.value}

    def as_key(node: Any) -> _YamlKey:
        key = _YamlKey(node.value)
        key.node = node
        return key

    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"is larger than the limit for YAML, {MAX_YAML_CHARACTERS // 1024} KiB")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).replace(' in "<unicode string>",', " at").split())) from None
    return {} if root is None else unpack(root)


def _dump_yaml(root: Any) -> str:
    import copy

    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    Dumper.add_multi_representer(yaml.Node, lambda dumper, node: copy.copy(node))
    Dumper.add_representer(_YamlKey, lambda dumper, key: copy.copy(key.node))
    return yaml.dump(root, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=10**6)


_READERS: dict[str, Callable[[str], Any]] = {"JSON": load_json, "YAML": _load_yaml, "TOML": tomllib.loads}
_WRITERS = {"JSON": _dump_json, "YAML": _dump_yaml, "TOML": _dump_toml}
