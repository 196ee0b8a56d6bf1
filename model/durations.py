"""Lengths of time, as people and SLURM spell them."""

import datetime
import math
import re
from typing import Any

from scalesweep.model.errors import InputError
from scalesweep.model.values import brief

MAX_SECONDS = 365 * 86400.0

_NUMBER = r"(?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})"
_SECONDS_IN = {
    **dict.fromkeys(["d", "day", "days"], 86400.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    "ms": 0.001,
}
# The six forms of `sbatch --time`, with the unit of each number.
_SLURM_FORMS = {"N": "m", "N:N": "ms", "N:N:N": "hms", "N-N": "dh", "N-N:N": "dhm", "N-N:N:N": "dhms"}
_FIX = 'Write it like "90s", "30m", "1h30m", "00:30:00" or "1-12:00:00".'


def seconds(value: Any) -> float:
    """A duration in seconds. A bare number is minutes, as it is to SLURM.

    >>> seconds("1h30m"), seconds("1-12"), seconds("10:30"), seconds(5)
    (5400.0, 129600.0, 630.0, 300.0)
    """
    length = _length(value)
    if length is None:
        raise InputError(f"{brief(value)} is not a duration", fix=_FIX)
    if not 0 < length <= MAX_SECONDS:
        raise InputError(f"{brief(value)} is not above zero and at most 365 days", fix=_FIX)
    return float(length)


def slurm_time(seconds: float) -> str:
    """A duration as `sbatch --time` takes it, rounded up to a whole second.

    >>> slurm_time(1800), slurm_time(129600.5)
    ('00:30:00', '1-12:00:01')
    """
    minutes, second = divmod(max(1, math.ceil(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    clock = f"{hour:02}:{minute:02}:{second:02}"
    return f"{days}-{clock}" if days else clock


def _length(value: Any) -> float | None:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 60
    if not isinstance(value, str | datetime.time):
        return None
    text = str(value).strip().lower()
    if len(text) > 100:
        return None
    if units := _SLURM_FORMS.get(re.sub(_NUMBER, "N", text)):
        parts = list(zip(re.findall(_NUMBER, text), units, strict=True))
    elif re.fullmatch(rf"(?:{_NUMBER} *[a-z]+ *)+", text):
        parts = re.findall(rf"({_NUMBER}) *([a-z]+)", text)
    else:
        return None
    if any(unit not in _SECONDS_IN for _, unit in parts):
        return None
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
