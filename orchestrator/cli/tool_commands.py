"""`parse` and `lbm export`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from scalesweep.model.errors import InputError, ParseError


def add_commands(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parse = commands.add_parser("parse", help="print a program's output as JSON rows")
    parse.add_argument("parser", metavar="PARSER", help="a name such as osu, or FILE.py:FUNCTION")
    parse.add_argument("file", metavar="FILE", type=Path)
    parse.set_defaults(handler=_parse)

    lbm = commands.add_parser("lbm", help="the lattice Boltzmann benchmark's kernels")
    actions = lbm.add_subparsers(metavar="ACTION", required=True)
    export = actions.add_parser("export", help="write a variant's sources and header, for a C++ code")
    export.add_argument("variant", metavar="VARIANT", help="such as d3q27_aa_cumulant")
    export.add_argument("--target", default="cpu", help="cpu, cuda or hip (default: cpu)")
    export.add_argument("--precision", default="float64", help="float32 or float64 (default: float64)")
    export.add_argument("--out", required=True, metavar="DIR", type=Path)
    export.set_defaults(handler=_export)


def _parse(arguments: argparse.Namespace) -> int:
    import json

    from scalesweep.tasks.parsers import parse_file

    if not arguments.file.exists() or arguments.file.is_dir():
        raise InputError("no such file", file=arguments.file, fix="Give the file that the program wrote.")
    try:
        rows = parse_file(arguments.parser, arguments.file)
    except ParseError as error:
        print(f"scalesweep: {arguments.file}: {error.status}: {error}", file=sys.stderr)
        return 1
    print("[\n" + ",\n".join(f"  {json.dumps(row)}" for row in rows) + "\n]")
    return 0


def _export(arguments: argparse.Namespace) -> int:
    from scalesweep.tasks.lbm.export import export

    for path in export(arguments.variant, arguments.target, arguments.out, arguments.precision):
        print(path)
    return 0
