"""What scalesweep needs of a batch system."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from scalesweep.model.errors import ScalesweepError

Ending = Literal["exited", "timeout", "out_of_memory", "cancelled", "fault"]


class SchedulerError(ScalesweepError):
    """A command of the batch system failed.

    After a `transient` failure it is unknown whether the command took effect, and it may work later.
    """

    def __init__(self, message: str, output: str = "", transient: bool = False) -> None:
        super().__init__(message)
        self.output, self.transient = output, transient


@dataclass(frozen=True, slots=True)
class Job:
    """A job as the batch system last showed it. `state` and `reason` are its own words."""

    id: str
    name: str
    state: str
    reason: str = ""
    seconds: float = 0.0  # how long it has run
    queued: bool = False
    ending: Ending | None = None  # None while it lives

    def serves(self, repeat: int) -> bool:
        """The tasks of a job array share a name, and each serves the repeat of its index."""
        return self.id.partition("_")[2] in ("", str(repeat))

    @property
    def words(self) -> str:
        return f"{self.state} ({self.reason})" if self.reason else self.state


class Scheduler(Protocol):
    def submit(self, script: str) -> str:
        """Queue a job script and return the job's id."""

    def poll(self) -> list[Job]:
        """All of the user's jobs, including those that ended a moment ago."""

    def find(self, name: str) -> list[Job]:
        """The jobs of this name from the accounts, where there are any, after `poll` has forgotten them."""

    def cancel(self, names: Iterable[str]) -> None:
        """End the user's jobs and steps that have these names."""
