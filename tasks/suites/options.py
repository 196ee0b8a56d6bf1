"""A suite's options, as users set them in `[sweep]`."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scalesweep.model.campaign import Campaign
from scalesweep.model.errors import InputError, did_you_mean

Convert = Callable[[Any], Any]


@dataclass(frozen=True)
class Option:
    """`convert` gives a value's one spelling, or raises InputError. A `default` of None is left unset."""

    convert: Convert
    default: Any = None


def read_options(campaign: Campaign, options: Mapping[str, Option]) -> dict[str, Any]:
    """The campaign's sweep, with its options checked and the defaults added.

    Values that only the planner can work out, such as templates and ranges, pass unchecked.
    """
    given = names_in(campaign.sweep)
    _refuse_unused(campaign, [name for name in given if name not in options], options)
    defaults = {
        name: option.default
        for name, option in options.items()
        if name not in given and option.default is not None
    }
    return {name: _converted(name, entry, options) for name, entry in campaign.sweep.items()} | defaults


def read_option(campaign: Campaign, name: str, option: Option) -> Any:
    """The one value of an option on which the others depend."""
    value = single(campaign.sweep, name)
    return option.default if value is None else _converted(name, value, {name: option})


def names_in(sweep: Mapping[str, Any]) -> list[str]:
    """Each variable that a sweep sets, those that move together included."""
    names = list(sweep)
    for entry in sweep.values():
        names += [name for table in _tables(entry) for name in table]
    return list(dict.fromkeys(names))


def values_of(sweep: Mapping[str, Any], name: str) -> list[Any]:
    """The distinct values of an option that the suite itself must know."""
    entry = sweep.get(name, [])
    if _is_computed(entry):
        raise InputError("this option cannot be computed", key=f"sweep.{name}", fix="Write its values out.")
    values = [item for item in entry if not isinstance(item, dict)] if isinstance(entry, list) else [entry]
    values += [table[name] for other in sweep.values() for table in _tables(other) if name in table]
    return list({repr(value): value for value in values}.values())


def single(sweep: Mapping[str, Any], name: str) -> Any:
    """The value of an option that is the same for a whole campaign; None if it is unset."""
    values = values_of(sweep, name)
    if len(values) > 1:
        raise InputError("this option takes one value", key=f"sweep.{name}", fix="Run a campaign for each.")
    return values[0] if values else None


def take(sweep: dict[str, Any], name: str) -> Any:
    """Remove an option that only the suite reads, so that it is no part of run ids, and give its value."""
    if name not in sweep and name in names_in(sweep):
        raise InputError(
            "this option takes one value", key=f"sweep.{name}", fix="Set it on a line of its own."
        )
    value = single(sweep, name)
    sweep.pop(name, None)
    return value


def lookup(name: str, table: Mapping[Any, Any]) -> str:
    """A derived value: the entry of `table` for the variable `name`.

    >>> lookup("method", {"cg": 1})
    "{{ {'cg': 1}[method] }}"
    """
    return f"{{{{ {dict(table)!r}[{name}] }}}}"


def one_of(*choices: str) -> Convert:
    """Accepts the choices in any letter case, with `-` and `_` alike."""
    spellings = {_folded(choice): choice for choice in choices}

    def convert(value: Any) -> str:
        if _folded(value) not in spellings:
            raise InputError(f"unknown value '{value}'", fix=did_you_mean(str(value), choices))
        return spellings[_folded(value)]

    return convert


def whole_number(least: int = 1, most: int | None = None) -> Convert:
    fix = f"Give {least} or more." if most is None else f"Give {least} to {most}."

    def convert(value: Any) -> int:
        if isinstance(value, bool) or not re.fullmatch(r"\s*[0-9]{1,18}(\.0)?\s*", str(value)):
            raise InputError(f"{value!r} is not a whole number", fix=fix)
        number = int(str(value).partition(".")[0])
        if number < least or (most is not None and number > most):
            raise InputError(f"{number} is too {'small' if number < least else 'large'}", fix=fix)
        return number

    return convert


def boolean(value: Any) -> bool:
    return one_of("true", "false")(value) == "true"


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"expected text, not {value!r}", fix="Put the value in quotes.")
    return value


def _folded(value: Any) -> str:
    return str(value).strip().lower().replace("-", "_")


def _tables(entry: Any) -> list[dict[str, Any]]:
    return [item for item in entry if isinstance(item, dict)] if isinstance(entry, list) else []


def _is_computed(entry: Any) -> bool:
    return isinstance(entry, dict) or (isinstance(entry, str) and "{{" in entry)


def _converted(name: str, entry: Any, options: Mapping[str, Option]) -> Any:
    def checked(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {inner: checked(inner, item) for inner, item in value.items()}
        try:
            return options[key].convert(value) if key in options else value
        except InputError as error:
            raise InputError(error.cause, key=f"sweep.{key}", fix=error.fix) from None

    if isinstance(entry, dict) and list(entry) == ["value"] and name in options:
        return {"value": checked(name, entry["value"])}
    if _is_computed(entry):
        return entry
    return [checked(name, item) for item in entry] if isinstance(entry, list) else checked(name, entry)


def _refuse_unused(campaign: Campaign, names: Iterable[str], options: Mapping[str, Option]) -> None:
    """A variable of the user's own is welcome. One that nothing reads is a misspelt option."""
    computed = [entry for entry in campaign.sweep.values() if _is_computed(entry)]
    readers = campaign.model_dump(exclude={"name", "suite", "sweep", "directory", "file"}, exclude_unset=True)
    words = set(re.findall(r"\w+", " ".join(_strings([computed, readers]))))
    has_own_template = any(entry.template and not entry.set for entry in campaign.inputs.values())
    for name in names:
        if name in words or has_own_template or _tables(campaign.sweep.get(name)):
            continue
        raise InputError(
            f"the {campaign.suite} suite has no such option, and nothing in the campaign uses it",
            key=f"sweep.{name}",
            fix=did_you_mean(name, options),
        )


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [string for item in value for string in _strings(item)]
    return [value] if isinstance(value, str) else []
