"""The stored truth about one run or build."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scalesweep.model.reading import Measurements

FORMAT_VERSION = 1

Status = Literal[
    "ok", "failed", "timeout", "out_of_memory", "unparsed", "invalid",
    "cancelled", "pending", "running", "skipped",
]  # fmt: skip
UNFINISHED = frozenset({"pending", "running"})
GOOD = frozenset({"ok", "skipped"})


@dataclass(frozen=True, slots=True)
class Record:
    """A `record.json`. Times are seconds since the epoch."""

    id: str
    status: Status = "pending"
    reason: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    repeat: int = 1
    measurements: Measurements = field(default_factory=Measurements)  # empty unless `status` is ok
    exit_code: int | None = None
    stderr_tail: str = ""
    attempt: int = 0  # 0 until it is prepared
    faults: tuple[str, ...] = ()  # the machine's faults that cost an attempt
    job_name: str = ""  # unique to the attempt, and stored before the launch
    job_id: str = ""
    nodes: tuple[str, ...] = ()
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    seconds_held: float = 0.0  # how long all its attempts together held their allocation
    command: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    gpu_model: str = ""
    oversubscribed: bool = False
    fingerprint: dict[str, str] = field(default_factory=dict)  # what ran -> its digest or value
    reading: str = ""  # digest of the Reading that gave `status` and `measurements`
    format: int = FORMAT_VERSION

    @property
    def metrics(self) -> dict[str, Any]:
        """The single values that the run measured, by name."""
        return self.measurements.values


@dataclass(frozen=True, slots=True)
class Decision:
    """A choice that an adaptive study made, and why."""

    rule: Literal["repeats", "search", "efficiency"]
    params: dict[str, Any]  # the axes that it concerns
    action: str
    reason: str
