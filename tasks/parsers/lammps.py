"""LAMMPS, from its screen output or its log: one row for each `run` or `minimize`."""

import math
import re
from collections.abc import Iterable, Iterator

from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import measured
from scalesweep.tasks.parsers.running import last_run
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found

_BANNER = re.compile(r"LAMMPS \(\d+ \w+ (\d{4})")
_LOOP = re.compile(
    r"Loop time of (?P<time>\S+) on (?P<ranks>\d+) procs (?:\((?P<tasks>\d+) MPI[^)]*\) )?"
    r"for (?P<steps>\d+) steps with (?P<atoms>\d+) atoms"
)
_TASKS = re.compile(r"\S+ CPU use with (\d+) MPI tasks")
_GRID = re.compile(r"(\d{1,6}) by (\d{1,6}) by (\d{1,6}) MPI processor grid")
_RATES = {"timesteps/s": "timesteps_per_s", "ns/day": "ns_per_day", "tau/day": "tau_per_day"}
_RUN_STARTS = ("Per MPI rank memory", "Memory usage per processor", "Setting up ", "Loop time of")
_FIRST_YEAR_WITH_END_LINE = 2016


def parse(lines: Iterable[str]) -> Iterator[Row]:
    row: Row = {}
    tasks: Row = {}
    runs = 0
    prints_end_line = ended = False
    for line in map(str.lstrip, lines):
        if line.startswith("ERROR"):
            raise failed("LAMMPS", line)
        if line.startswith(_RUN_STARTS):
            ended = False
            if loop := _LOOP.match(line):
                if row:
                    yield row
                runs += 1
                row = {"run": runs, **_loop_values(loop), **tasks}
        elif line.startswith("Performance:") and row:
            prints_end_line = True
            row.update(_rates(line))
        elif line.startswith("Total wall time:"):
            ended = True
        elif line.startswith("Neighbor list builds"):
            ended = not prints_end_line
        elif " MPI " in line:  # the loop line's "procs" are ranks times threads
            if grid := _GRID.match(line):
                tasks = {"ranks": math.prod(map(int, grid.groups()))}
            elif row and (count := _TASKS.match(line)):
                row.update(measured([("ranks", count[1])]))
        elif line.startswith("LAMMPS (") and (banner := _BANNER.match(line)):
            prints_end_line, ended = int(banner[1]) >= _FIRST_YEAR_WITH_END_LINE, False
    if not row:
        raise not_found("'Loop time of' line", "LAMMPS")
    if not ended:
        raise cut_off("'Total wall time' is missing" if prints_end_line else "the last run has no summary")
    yield row


def _loop_values(loop: re.Match[str]) -> Row:
    texts = loop.groupdict()
    texts["ranks"] = texts.pop("tasks") or texts["ranks"]
    return measured(texts.items())


def _rates(line: str) -> Row:
    words = line.replace(",", " ").split()[1:]
    return measured(
        (_RATES.get(unit, ""), value) for value, unit in zip(words[::2], words[1::2], strict=False)
    )


parser = Parser(
    parse,
    keys=("run",),
    fields={
        "time": Field("s", "lower"),
        "timesteps_per_s": Field("1/s", "higher"),
        "ns_per_day": Field("ns/day", "higher"),
        "tau_per_day": Field("tau/day", "higher"),
    },
    combine=last_run,
)
