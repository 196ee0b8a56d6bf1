"""HPCG's result file, in the flat form of 3.1 and the indented one before, or a GPU build's stdout."""

import math
import re
from collections.abc import Iterable

from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import measured, read_number, refuse_cut_number
from scalesweep.tasks.parsers.running import limit_rows
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found

_FAILURE = re.compile(r"HPCG result is[\s:=]*INVALID|\bResult\s*[:=]\s*FAILED")
_RATING = re.compile(r"HPCG result is VALID with a GFLOP/s rating of[\s:=]*([^\s:=]+)")
_RANKS = re.compile(r"Distributed Processes\s*[:=]\s*(\d+)")
_TIME = re.compile(r"(?:Benchmark Time Summary::)?Total\s*[:=]\s*(\S+)$")
_GPU_RATING = re.compile(r"[Ff]inal\s*=\s*(\S+) GF")
_GPU_TIME = re.compile(r"Total Time:\s*(\S+) sec")
_GPU_GRID = re.compile(r"(\d+)x(\d+)x(\d+) process grid")


def parse(lines: Iterable[str]) -> list[Row]:
    rows: list[Row] = []
    row: Row = {}
    gpu_row: Row = {}
    in_times = False
    for whole_line in lines:
        line = whole_line.strip()
        if _FAILURE.search(line):
            raise failed("HPCG", line)
        if rating := _RATING.search(line):
            refuse_cut_number(whole_line)
            rows.append({"gflops": read_number(rating[1]), **row})
            limit_rows(len(rows))
            row = {}
        elif ranks := _RANKS.search(line):
            row["ranks"] = read_number(ranks[1])
        elif (in_times := in_times or line.startswith("Benchmark Time Summary")) and (
            time := _TIME.match(line)
        ):
            row["time"], in_times = read_number(time[1]), False
        else:
            gpu_row.update(_gpu_values(line))
    if row:
        raise cut_off("the final summary is missing")
    if not rows and "gflops" not in gpu_row:
        raise not_found("GFLOP/s rating (it is in HPCG-Benchmark_*.txt)", "HPCG")
    # Intel's build also prints the bare rating, and job scripts often append the result file to it.
    return [row for row in rows if len(row) > 1] or rows or [gpu_row]


def _gpu_values(line: str) -> Row:
    if grid := _GPU_GRID.match(line):
        return {"ranks": math.prod(map(read_number, grid.groups()))}
    matches = {"gflops": _GPU_RATING.match(line), "time": _GPU_TIME.match(line)}
    return measured((name, match[1]) for name, match in matches.items() if match)


parser = Parser(
    parse, fields={"gflops": Field("Gflop/s", "higher"), "time": Field("s")}, file="HPCG-Benchmark*"
)
