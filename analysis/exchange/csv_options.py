"""What the columns of a table mean: by the user's word, or else by their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scalesweep.analysis.exchange.quantities import is_rate
from scalesweep.analysis.layout import SECONDS

_COUNT_NAMES = {
    "gpus": "gpus?|gcds?|devices",
    "ranks": "(mpi_?)?(ranks?|procs?|processes|processors|tasks)|np|cores|cpus",
    "nodes": "nodes?",
    "threads": "(omp_?)?(num_)?threads?",
}
_REPEAT = re.compile("repeat|rep|repetition|run|trial|replicate")
_DECOMPOSITION = re.compile("decomposition|decomp")
_LOWER = re.compile("time|latency|elapsed|duration|seconds|^secs?$|^wall|^t$|^median$|^mean$")
_HIGHER = re.compile(
    "lups|flops$|bandwidth|^(alg|bus)?bw$|throughput|rate$|_per_(s|sec|second|day)$|^perf|^fom$"
)
_DERIVED = re.compile("speed_?up|efficiency")


@dataclass(frozen=True)
class CsvOptions:
    """Overrides for `read_csv`. Columns go by their heading, in any letter case."""

    count: str | None = None
    decomposition: str | None = None
    repeat: str | None = None
    axes: Sequence[str] = ()
    keys: Sequence[str] = ()
    metrics: Sequence[str] = ()  # the first is the headline
    ignore: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    better: Mapping[str, str] = field(default_factory=dict)  # "lower" or "higher"
    kind: str = "strong"
    decimal: str | None = None  # "." or ","
    along: str | None = None  # a dimension that tells the files apart
    flat: bool = False


def usual_name(name: str) -> str:
    """
    >>> [usual_name(name) for name in ("num_gpus", "nprocs", "trial", "solver")]
    ['gpus', 'ranks', 'repeat', 'solver']
    """
    for count, spellings in _COUNT_NAMES.items():
        if re.fullmatch(rf"(n|num|no|nr|number|total)?_?(of_)?({spellings})(_?count)?", name):
            return count
    if _REPEAT.fullmatch(name):
        return "repeat"
    return "decomposition" if _DECOMPOSITION.fullmatch(name) else name


def direction(name: str, unit: str) -> str:
    """Whether "lower" or "higher" is better, or "" if neither name nor unit tells."""
    if unit in SECONDS:
        return "lower"
    if is_rate(unit) or _HIGHER.search(name) or _DERIVED.search(name):
        return "higher"
    return "lower" if _LOWER.search(name) and "steps" not in name else ""


def headline(meanings: Mapping[str, Mapping[str, str]]) -> str:
    """The first measured score. Ratios that someone derived, and our own wall time, come last."""
    return min(
        meanings, key=lambda n: (not meanings[n]["better"], bool(_DERIVED.search(n)), n == "wall_time")
    )
