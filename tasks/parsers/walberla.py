"""waLBerla's UniformGrid benchmarks: one row for each outer iteration."""

import re
from collections.abc import Iterable, Iterator

from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import read_number, refuse_cut_number
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found

_PREFIX = re.compile(r"\s*(?:\[ *\d+\])?(?:\[[A-Z ]+\]-*(?:\([^)]*\))?)?\s*")
_FAILURE = re.compile(r"\s*(?:\[ *\d+\])?\[ERROR *\]")
_RANKS = re.compile(r"(?:- )?[Nn]umber of processes: *(\d+)")
_OLD_START = re.compile(r"MLUPS per process:? *(\S*)")
_VALUES = {
    "ranks": re.compile(r"- processes: *(\d+)"),
    "steps": re.compile(r"- time steps: *(\d+)"),
    "time": re.compile(r"- time: *(\S+) sec"),
    "mlups": re.compile(r"- performance: *(\S+) MLUPS"),
    "mlups_per_process": re.compile(r"(\S+) MLUPS / process"),
    "time_per_step": re.compile(r"Time per time step:? +(\S+)"),
}


def parse(lines: Iterable[str]) -> Iterator[Row]:
    row: Row | None = None  # the iteration being read
    ranks: Row = {}
    iterations, is_running = 0, False
    for line in lines:
        if _FAILURE.match(line):
            raise failed("waLBerla", line)
        text = _PREFIX.sub("", line, count=1)
        old_start = _OLD_START.match(text)
        if old_start or text.startswith("- processes:"):
            if row is not None:
                break
            row = {**ranks, "mlups_per_process": read_number(old_start[1])} if old_start else {}
        elif count := _RANKS.match(text):
            ranks = {"ranks": read_number(count[1])}
        elif text.startswith(("Starting simulation", "Simulation performance")):
            is_running = True
        if row is None:
            continue
        row.update(
            (name, read_number(match[1])) for name, value in _VALUES.items() if (match := value.match(text))
        )
        # Closing the row here also keeps a refined grid's 'virtual' figures out of it.
        if "mlups_per_process" in row and ("mlups" in row or "time_per_step" in row):
            refuse_cut_number(line)
            iterations += 1
            yield {"iteration": iterations, **_with_derived(row)}
            row, is_running = None, False
    if row is not None or is_running:
        raise cut_off(f"iteration {iterations + 1} has no complete result")
    if not iterations:
        raise not_found("MLUPS figure", "waLBerla")


def _with_derived(row: Row) -> Row:
    numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
    if (steps := numbers.pop("steps", 0)) and "time" in numbers:
        numbers["time_per_step"] = numbers["time"] / steps
    if "ranks" in numbers:
        numbers.setdefault("mlups", numbers["mlups_per_process"] * numbers["ranks"])
    return dict(numbers)


parser = Parser(
    parse,
    keys=("iteration",),
    fields={
        "mlups": Field("MLUPS", "higher"),
        "mlups_per_process": Field("MLUPS", "higher"),
        "time": Field("s", "lower"),
        "time_per_step": Field("s", "lower"),
    },
    totals={"mlups": "mlups_per_process"},
)
