"""What an attempt's script writes about itself: the one proof that outlives drivers and SLURM's memory.

The script claims its attempt by creating the journal, which can succeed only once. So however often
an attempt is submitted or started, its program runs at most once. Lines are `key=value`.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Journal:
    host: str = ""
    pid: int | None = None
    job: str = ""
    nodes: str = ""
    modules: str | None = None  # None until `setup` is through
    gpu: str = ""
    claimed: float | None = None
    started: float | None = None  # the timed command
    step: float | None = None  # its first rank, under srun
    stopped: float | None = None
    stage: str = ""  # where it ended: setup, before, command or after
    code: int | None = None  # None until the script has ended by itself
    ended: float | None = None
    cancelled: str = ""
    spoiled: str = ""  # why its output cannot be trusted

    @property
    def is_over(self) -> bool:
        return self.code is not None or bool(self.cancelled)

    @property
    def wall_time(self) -> float | None:
        if self.started is None or self.stopped is None:
            return None
        # srun may wait for the controller before any rank starts.
        step_counts = self.step is not None and self.started <= self.step <= self.stopped
        return round(self.stopped - (self.step if self.step and step_counts else self.started), 6)


_TEXTS = ("host", "job", "nodes", "modules", "gpu", "stage", "cancelled", "spoiled")
_WHOLE = ("pid", "code")
_TIMES = ("claimed", "started", "step", "stopped", "ended")


def read_journal(path: Path) -> Journal | None:
    """None if the attempt is unclaimed."""
    try:
        text = path.read_text(errors="replace")
    except FileNotFoundError:
        return None
    values: dict = {}
    for key, _, value in (line.partition("=") for line in text.split("\n")[:-1]):  # whole lines only
        with suppress(ValueError):
            if key in _TEXTS:
                values[key] = value
            elif key in _WHOLE:
                values[key] = int(value)
            elif key in _TIMES:
                values[key] = float(value.replace(",", "."))  # bash follows the locale
    return Journal(**values)


def read_fresh_journal(path: Path) -> Journal | None:
    """Listing a folder makes NFS forget that a file was absent."""
    with suppress(OSError):
        os.listdir(path.parent)
    return read_journal(path)


def seal(path: Path, reason: str) -> None:
    """Keep the attempt from starting, and mark it cancelled unless it has ended."""
    journal = read_journal(path)
    if journal is None or not journal.is_over:
        with path.open("a") as file:
            file.write(f"ended={time.time()}\ncancelled={' '.join(reason.split())}\n")


def spoil(path: Path, reason: str) -> None:
    """Make the attempt count as a fault. A line more in an existing file usually fits even a full disk."""
    with suppress(OSError), path.open("a") as file:
        file.write(f"spoiled={reason}\n")
