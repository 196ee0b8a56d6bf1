"""`nastja -c CONFIG -o FOLDER`. Its rules come from real configurations and logs, not from its source."""

import argparse
import json
import math
import sys
from pathlib import Path

from world import rank_and_size

SECONDS_PER_CELL = 1e-8  # made up


def main(arguments, fault=None):
    parser = argparse.ArgumentParser("nastja")
    parser.add_argument("-c", required=True, type=Path)
    parser.add_argument("-o", required=True, type=Path)
    options = parser.parse_args(arguments)
    rank, ranks = rank_and_size()
    config = load(options.c)
    if fault == "other blocks":
        config["Geometry"]["blockcount"].reverse()
    blocks, block_size = check(config, ranks)
    if not options.o.is_dir():
        sys.exit(f"Can not open output directory '{options.o}'")
    step = SECONDS_PER_CELL * math.prod(block_size)
    write_timing(options.o, rank, step * (1 + rank / 100), config["Settings"]["timesteps"])
    if rank == 0:
        (options.o / "config_save.json").write_text(json.dumps(config))
        shape, count = "x".join(map(str, blocks)), math.prod(blocks)
        say(f"Start simulation with {ranks} processes on {shape} ({count}) blocks with {count} active blocks")
        say("2026-01-01 00:00:01 Time-step:     250 (250)    9.999999 s/step ETC: 00:00:01")
        if fault != "cut off":
            say(f"Simulation completed. Total time used: 00:00:03 average time per step: {step:g} s")
    return 0


def say(line):
    print(f"\x1b[37;1minfo     0 {line}\x1b[0m")


def load(path):
    """Strict JSON, with includes taken from the including file's folder."""
    config = json.loads(path.read_bytes().decode())
    for name in config.pop("Include", []):
        if not (path.parent / name).is_file():
            sys.exit(f"Can not open config include file '{path.parent / name}'")
        config = merged(config, load(path.parent / name))
    return config


def merged(base, other):
    if not (isinstance(base, dict) and isinstance(other, dict)):
        return other
    return base | {key: merged(base.get(key), value) for key, value in other.items()}


def check(config, ranks):
    blocks, block_size = config["Geometry"]["blockcount"], config["Geometry"]["blocksize"]
    for triple in (blocks, block_size):
        if len(triple) != 3 or not all(type(number) is int and number > 0 for number in triple):
            sys.exit(f"Geometry needs three positive integers, not {triple!r}")
    if math.prod(blocks) != ranks:
        sys.exit(f"{ranks} processes for {math.prod(blocks)} blocks")
    if "Application" not in config:
        sys.exit("No Application given")
    grid = [count * size for count, size in zip(blocks, block_size, strict=True)]
    for filling in (filling for field in config.get("Filling", {}).values() for filling in field):
        for corner in filling.get("box", []):
            if not all(type(at) is int and 0 <= at <= end for at, end in zip(corner, grid, strict=True)):
                sys.exit(f"The filling box {filling['box']} is outside the grid {grid}")
    return blocks, block_size


def write_timing(folder, rank, step, calls):
    (folder / "timing").mkdir(exist_ok=True)
    lines = ["#Name Rank Calls TotalTime AverageTime MinTime MaxTime Variance"]
    for name, share in (("Sweep:Cells", 0.5), ("TimeStep", 1)):
        each = step * share * 1e6
        lines.append(f"{name} {rank} {calls} {each * calls:.0f} {each:.5f} {each:.0f} {each + 1:.0f} 0.00000")
    (folder / "timing" / f"timing-{rank:05}.dat").write_text("\n".join(lines) + "\n\n")
