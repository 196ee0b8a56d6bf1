"""Small versioned JSON files, written whole or not at all."""

import errno
import json
import os
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from scalesweep.model.errors import InputError, ScalesweepError
from scalesweep.tasks.prepare import DRAFT_PREFIX

T = TypeVar("T")


class StorageError(ScalesweepError):
    def __init__(self, path: Path, error: OSError) -> None:
        fix = "Free some space or check the permissions, then run again."
        self.is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        super().__init__(f"{path}: cannot be written ({error.strerror or error}). {fix}")


def write_text(path: Path, text: str) -> None:
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        os.replace(draft, path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StorageError(path, error) from error


def write_value(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, default=_plain) + "\n")


def read_value(path: str | Path, kind: type[T], newest_format: int) -> T | None:
    """None if the file is absent or damaged."""
    try:
        with open(path, "rb") as file:
            document = json.loads(file.read())
        if document["format"] <= newest_format:
            return _adapter(cast(Any, kind)).validate_python(document)
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError, RecursionError):
        return None
    except OSError as error:
        raise InputError(
            f"cannot be read ({error.strerror})", file=path, fix="Check its permissions."
        ) from error
    cause = f"has format {document['format']}, and this release reads up to {newest_format}"
    raise InputError(cause, file=path, fix="Upgrade scalesweep.")


def _plain(value: Any) -> Any:
    fields = getattr(value, "__dataclass_fields__", None)
    return str(value) if fields is None else {name: getattr(value, name) for name in fields}


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)
