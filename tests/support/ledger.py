"""A program that writes down each time it starts, and the means to drive it from a shell."""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import tomli_w

from support.slurm import wait_until

PROGRAM = """#!/bin/sh
echo "${PWD##*/}" >>"$LEDGER"
while [ -e "$LEDGER.hold" ] && [ "$1" -ge "$HOLD_FROM" ]; do sleep 0.2; done
echo "time=$1"
"""


class Ledger:
    """A campaign of one run for each `n`. While `hold` is in force, those from `hold_from` on do not end."""

    def __init__(self, folder, runs=3, hold_from=1, run=None, **keys):
        self.folder, self.out = Path(folder), Path(folder) / "out"
        self.file = self.folder / "ledger"
        self.program = executable(self.folder / "program", PROGRAM)
        self.campaign = self.folder / "campaign.toml"
        settings = {
            "name": "ledger",
            "repeats": 1,
            "sweep": {"n": list(range(1, runs + 1))},
            "run": {
                "command": "./program {{ n }}",
                "time_limit": "4m",
                "env": {"LEDGER": str(self.file), "HOLD_FROM": hold_from},
                **(run or {}),
            },
            "metrics": {"time": {"regex": r"time=(\S+)"}},
        }
        self.campaign.write_text(tomli_w.dumps(settings | keys))

    def hold(self):
        Path(f"{self.file}.hold").touch()

    def release(self):
        Path(f"{self.file}.hold").unlink(missing_ok=True)

    def starts(self):
        """How often each run was started, by id."""
        return Counter(self.file.read_text().split() if self.file.exists() else [])

    def await_starts(self, count, seconds=150):
        assert wait_until(lambda: self.starts().total() >= count, seconds), self.starts()

    def records(self):
        return records(self.out)

    def arguments(self, *more):
        return ["run", self.campaign, "--out", self.out, *more]

    @contextmanager
    def driver(self, *more, env=None):
        """`scalesweep run` in the background. What it printed is in `self.said()`."""
        with (self.folder / "driver-output").open("w") as log:
            process = subprocess.Popen(
                command(*self.arguments(*more)), stdout=log, stderr=log, env=env, start_new_session=True
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def said(self):
        return (self.folder / "driver-output").read_text()


def records(out, kind="runs"):
    return [json.loads(path.read_text()) for path in sorted(Path(out).glob(f"{kind}/*/record.json"))]


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def command(*arguments):
    return [sys.executable, "-m", "scalesweep", *map(os.fspath, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=280, **options)
