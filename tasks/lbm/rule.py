"""A collision rule: the slow, symbolic part of a kernel, kept as plain data."""

import json
import os
from dataclasses import asdict, dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from scalesweep.model.errors import InputError
from scalesweep.tasks.lbm.cache import cache_folder, cached
from scalesweep.tasks.lbm.variant import CUMULANTS, NO_D3Q15_CUMULANT

Place = list[int]  # where a population is stored: its offsets in x, y and z from the cell, and its slot


@dataclass(frozen=True, slots=True)
class Rule:
    """What lbmpy says of one stencil and collision model, for any pattern, precision and target."""

    directions: list[list[int]]
    reads: dict[str, list[list[Place]]]  # by streaming pattern, parity and population
    writes: dict[str, list[list[Place]]]
    bodies: dict[str, str]  # C++ statements for one cell, by function
    operations: dict[str, int]  # of one collision: adds, muls, divs and sqrts
    compressible: bool
    zero_centered: bool  # populations are stored less their weights

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Rule":
        return cls(**json.loads(path.read_text()))


def generator_versions() -> dict[str, str]:
    return {package: version(package) for package in ("lbmpy", "pystencils", "sympy")}


def cached_rule(stencil: str, collision: str) -> Path:
    """The rule's file in the shared cache. Only a miss imports SymPy."""
    if stencil == "d3q15" and collision in CUMULANTS:
        raise InputError(NO_D3Q15_CUMULANT, fix="Use d3q19 or d3q27.")

    def make(path: Path) -> None:
        # Read when pystencils is imported; its default, the home folder, is often read-only in a job.
        os.environ.setdefault("PYSTENCILS_CACHE_DIR", str(cache_folder() / "pystencils"))
        from scalesweep.tasks.lbm.derive import derive_rule

        derive_rule(stencil, collision).save(path)

    generator = [files(__package__).joinpath(name).read_text() for name in ("derive.py", "printer.py")]
    return cached(f"{stencil}_{collision}.json", [generator_versions(), generator], make)
