"""The HPC Challenge benchmark, which appends a summary to `hpccoutf.txt` on each run."""

from collections.abc import Iterable, Iterator

from scalesweep.model.reading import Field, Parser, Row
from scalesweep.tasks.parsers.numbers import is_not_finite, is_number, read_number
from scalesweep.tasks.parsers.running import last_run
from scalesweep.tasks.parsers.verdicts import cut_off, failed, not_found

_NOT_MEASURED = -1
_MAX_SUMMARY_KEYS = 10_000


def parse(lines: Iterable[str]) -> Iterator[Row]:
    summary: Row | None = None
    runs, unfinished = 0, False
    for line in map(str.strip, lines):
        if line.startswith("Begin of Summary section"):
            summary, unfinished = {}, True
        elif line.startswith(("This is the DARPA/DOE HPC Challenge", "Begin of ")):
            summary, unfinished = None, True
        elif summary is None:
            continue
        elif line.startswith("End of Summary section"):
            runs += 1
            yield _checked({"run": runs, **summary})
            summary, unfinished = None, False
        elif "=" in line and len(summary) < _MAX_SUMMARY_KEYS:
            summary.update(_entry(line))
    if unfinished:
        raise cut_off("the last run has no complete summary section")
    if not runs:
        raise not_found("summary section (it is in hpccoutf.txt, not stdout)", "HPCC")


def _entry(line: str) -> Row:
    key, _, text = map(str.strip, line.partition("="))
    value = read_number(text) if is_number(text) else text
    return {} if value == _NOT_MEASURED or is_not_finite(text) else {key.lower(): value}


def _checked(row: Row) -> Row:
    if row.get("success") != 1:
        raise failed("HPCC", f"Success={row.get('success', '')}", f" in run {row['run']}")
    if "commworldprocs" in row:
        row["ranks"] = row["commworldprocs"]
    return row


def _fields() -> dict[str, Field]:
    scopes = ("star", "single")
    rings = ("randomlyorderedring", "naturallyorderedring", "minpingpong", "avgpingpong", "maxpingpong")
    rates = {
        "Tflop/s": ["hpl_tflops"],
        "Gflop/s": [
            "mpifft_gflops",
            *(f"{scope}{test}_gflops" for test in ("dgemm", "fft") for scope in scopes),
        ],
        "GB/s": [
            "ptrans_gbs",
            *(f"{scope}stream_{kernel}" for scope in scopes for kernel in ("triad", "copy", "scale", "add")),
            *(f"{ring}bandwidth_gbytes" for ring in rings),
        ],
        "GUP/s": [f"{scope}randomaccess{kind}_gups" for scope in ("mpi", *scopes) for kind in ("", "_lcg")],
    }
    return {
        **{name: Field(unit, "higher") for unit, names in rates.items() for name in names},
        **{f"{ring}latency_usec": Field("us", "lower") for ring in rings},
        **{
            f"{test}_time": Field("s") for test in ("hpl", "ptrans", "mpirandomaccess", "mpirandomaccess_lcg")
        },
    }


parser = Parser(parse, keys=("run",), fields=_fields(), file="hpccoutf.txt", combine=last_run)
