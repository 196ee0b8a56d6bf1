"""The values along one axis: lists, ranges, subsets and samples, and the label of each."""

import math
from decimal import Decimal
from typing import Any, NamedTuple

from scalesweep.model.choosing import sample, subsets
from scalesweep.model.errors import InputError, did_you_mean
from scalesweep.model.values import LimitError, as_text, brief
from scalesweep.planning.limits import MAX_AXIS_VALUES

Label = str | int | float | bool

FORMS = {
    "to": ("from", "to", "step", "factor"),
    "subsets": ("subsets", "sizes"),
    "sample": ("sample", "of", "seed"),
    "each": ("each",),
    "value": ("value",),
}


class Item(NamedTuple):
    """One value of an axis: its label in the Dataset, and the variables that it gives templates."""

    label: Label
    variables: dict[str, Any]


def form_of(table: dict[str, Any], key: str) -> str:
    """Which of FORMS a table is."""
    form = next((form for form, keys in FORMS.items() if any(name in table for name in keys)), None)
    if form is None:
        raise InputError(
            "is a table, but not a range (`from`, `to`), `subsets`, `sample` or `each`",
            key=key,
            fix="For values that move together write a list of tables; for a constant, `{ value = {...} }`.",
        )
    for name in table:
        if name not in FORMS[form]:
            raise InputError("unknown key", key=f"{key}.{name}", fix=did_you_mean(name, FORMS[form]))
    if form not in table:
        raise InputError("is missing", key=f"{key}.{form}", fix=f"Add `{form} = ...`.")
    return form


def listed(spec: Any, key: str) -> list[Any]:
    """The values of a list, or of a table that describes one."""
    try:
        values = _generate(spec, key) if isinstance(spec, dict) else spec
        if not isinstance(values, list):
            raise InputError(f"expected a list, not {brief(values)}")
        _check_length(len(values))
    except InputError as error:
        error.key = error.key or key
        raise
    return values


def items_of(name: str, values: list[Any], key: str) -> list[Item]:
    """Label the values of the axis `name`."""
    items = [_item(name, value, key) for value in values]
    seen: set[Label] = set()
    for label, _ in items:
        text = as_text(label)
        if label in seen or text in seen:
            raise InputError(
                f"has {brief(label)} twice", key=key, fix="Remove one; `repeats` runs a case again."
            )
        seen.update((label, text))
    return items


def label_of(value: Any, key: str) -> Label:
    if isinstance(value, list):
        return ",".join(_part(item, key) for item in value)
    if isinstance(value, dict):
        return ",".join(f"{name}={_part(item, key)}" for name, item in value.items())
    check_storable(value, key)
    return value


def check_storable(value: Any, key: str) -> None:
    """Refuse what JSON and netCDF cannot hold."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            check_storable(item, key)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InputError(f"{brief(value)} does not fit in 64 bits", key=key, fix="Write it as text.")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{value} is not a finite number", key=key, fix="Write it as text.")
    elif not isinstance(value, Label):
        raise InputError(f"expected a number, text, list or table, not {brief(value)}", key=key)


def _part(value: Any, key: str) -> str:
    text = as_text(label_of(value, key))
    return f"[{text}]" if isinstance(value, list | dict) else text


def _item(name: str, value: Any, key: str) -> Item:
    if not isinstance(value, dict):
        return Item(label_of(value, key), {name: value})
    check_storable(value, key)
    return Item(label_of(value.get(name, value), key), {name: value, **value})


def _check_length(length: float) -> None:
    if length > MAX_AXIS_VALUES:
        raise LimitError(f"has more than {MAX_AXIS_VALUES:,} values", fix="Use fewer, or a larger step.")


def _generate(table: dict[str, Any], key: str) -> list[Any]:
    form = form_of(table, key)
    if form == "to":
        return _range(table, key)
    if form == "subsets":
        sizes = table.get("sizes")
        if sizes is not None:
            sizes = [_whole(size, f"{key}.sizes") for size in (sizes if isinstance(sizes, list) else [sizes])]
        return subsets(listed(table["subsets"], f"{key}.subsets"), sizes)
    if form == "sample":
        if "of" not in table:
            raise InputError("is missing", key=f"{key}.of", fix="Add `of = [...]`, the list to draw from.")
        size = _whole(table["sample"], f"{key}.sample")
        return sample(listed(table["of"], f"{key}.of"), size, table.get("seed", 0))
    raise InputError(f"`{form}` cannot be used here", fix="Give a list, or a range with `from` and `to`.")


def _whole(value: Any, key: str) -> int:
    if type(value) is not int or not 0 <= value <= MAX_AXIS_VALUES:
        raise InputError(f"expected a whole number up to {MAX_AXIS_VALUES:,}, not {brief(value)}", key=key)
    return value


def _range(table: dict[str, Any], key: str) -> list[Any]:
    if "from" not in table:
        raise InputError("is missing", key=f"{key}.from", fix="Add `from = ...`.")
    if "step" in table and "factor" in table:
        raise InputError("has both `step` and `factor`", fix="Keep one.")
    for name, number in table.items():
        if type(number) not in (int, float):
            raise InputError(f"expected a number, not {brief(number)}", key=f"{key}.{name}")
        check_storable(number, f"{key}.{name}")
    # In decimal, so that steps of 0.1 give 0.3 and reach their end.
    start, stop = Decimal(str(table["from"])), Decimal(str(table["to"]))
    stride = table.get("factor", table.get("step", 1))
    values = (_geometric if "factor" in table else _linear)(start, stop, Decimal(str(stride)))
    kind = int if type(table["from"]) is type(stride) is int else float
    return [kind(value) for value in values]


def _linear(start: Decimal, stop: Decimal, step: Decimal) -> list[Decimal]:
    if step == 0 or (stop - start) / step < 0:
        raise InputError(f"steps of {step} never lead from {start} to {stop}", fix="Change `step`.")
    length = int((stop - start) / step) + 1
    _check_length(length)
    return [start + index * step for index in range(length)]


def _geometric(start: Decimal, stop: Decimal, factor: Decimal) -> list[Decimal]:
    if min(start, stop, factor) <= 0 or factor == 1 or (stop - start) * (factor - 1) < 0:
        raise InputError(
            f"a factor of {factor} never leads from {start} to {stop}", fix="Change `from` or `factor`."
        )
    _check_length(float((stop / start).ln() / factor.ln()))
    values: list[Decimal] = []
    while min(start, stop) <= (value := values[-1] * factor if values else start) <= max(start, stop):
        values.append(value)
    return values
