"""Copies an example campaign out of the installed package."""

import shutil
from pathlib import Path

import scalesweep.examples
from scalesweep.model.errors import InputError, did_you_mean

_EXAMPLES = Path(scalesweep.examples.__file__).parent


def example_names() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES.glob("*.toml"))


def write_example(name: str, folder: Path) -> list[str]:
    """The names written: the campaign, and the folder of its inputs if it has one."""
    name = name.lower().removesuffix(".toml")
    if name not in example_names():
        raise InputError(f"there is no example {name!r}", fix=did_you_mean(name, example_names()))
    names = [f"{name}.toml", *([name] if (_EXAMPLES / name).is_dir() else [])]
    for taken in filter(Path.exists, (folder / each for each in names)):
        raise InputError("exists already", file=taken.name, fix="Move it away, or work in another folder.")
    try:
        for each in names:
            copy = shutil.copytree if (_EXAMPLES / each).is_dir() else shutil.copyfile
            copy(_EXAMPLES / each, folder / each)
    except OSError as error:
        raise InputError(
            f"cannot be written ({error.strerror})", file=folder, fix="Use another folder."
        ) from error
    return names
