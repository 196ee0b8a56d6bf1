"""Where things are in a results folder."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from scalesweep.model.campaign import Campaign
from scalesweep.model.errors import InputError
from scalesweep.model.plan import PlanData
from scalesweep.model.reading import Parser
from scalesweep.model.record import FORMAT_VERSION, UNFINISHED, Record
from scalesweep.model.writing import StorageError, write_text
from scalesweep.plan_file import dump_plan, parse_plan, parser_name
from scalesweep.results.files import read_value, write_value
from scalesweep.results.items import Item
from scalesweep.tasks.journal import seal
from scalesweep.tasks.order import JOURNAL_PREFIX, Order, Seat, journal_path
from scalesweep.tasks.prepare import RECORD_FILE

STATE_FORMAT = 1


@dataclass
class State:
    """`study.json`: the little that belongs to no run."""

    token: str = field(default_factory=lambda: secrets.token_hex(4))  # in the names of this folder's jobs
    worker_hours: float = 0.0
    worker_job: str = ""  # its name, so that it can be ended if the driver dies
    unplanned_hours: dict[str, float] = field(default_factory=dict)  # by id, of an earlier campaign's runs
    budget: float | None = None
    halted: str = ""
    accepted: dict[str, list[str]] = field(default_factory=dict)  # old fingerprints that may stay
    format: int = STATE_FORMAT


class Folder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.dataset_file = self.path / "results.nc"
        self.report_file = self.path / "report.html"
        self.plan_file = self.path / "plan.json"
        self.cancel_request = self.path / ".cancel"

    @classmethod
    def for_plan(cls, plan: PlanData, out: str | PathLike[str] | None) -> "Folder":
        return cls(Path("results", file_name(plan.name)) if out is None else out)

    @cached_property
    def state(self) -> State:
        return read_value(self.path / "study.json", State, STATE_FORMAT) or State()

    @property
    def driver_job_name(self) -> str:
        return f"scalesweep-driver-{self.state.token}"

    def save_state(self) -> None:
        write_value(self.path / "study.json", self.state)

    def save_plan(self, plan: PlanData, campaign: Campaign | None) -> None:
        write_text(self.plan_file, dump_plan(plan))
        if campaign is not None:
            settings = campaign.model_dump(exclude_unset=True, by_alias=True, warnings=False)
            settings |= {"format": campaign.format, "directory": plan.campaign_dir}
            if callable(campaign.run.parser) or isinstance(campaign.run.parser, Parser):
                settings["run"]["parser"] = parser_name(campaign.run.parser)
            write_value(self.path / "campaign.json", settings)

    def read_campaign(self) -> Campaign | None:
        """The campaign behind the plan, for extending it from another process."""
        settings = read_value(self.path / "campaign.json", dict, Campaign.model_fields["format"].default)
        with suppress(InputError):
            return Campaign(**settings) if settings else None
        return None

    def read_plan(self) -> PlanData:
        try:
            return parse_plan(self.plan_file.read_text(encoding="utf-8", errors="replace"))
        except OSError as error:
            cause = f"is not a results folder: its plan.json cannot be read ({error.strerror})"
            raise InputError(cause, file=self.path, fix="Give the folder that `run` printed.") from error
        except InputError as error:
            error.file = self.plan_file
            raise

    def save_record(self, item: Item, record: Record) -> None:
        write_value(self.path / item.place / RECORD_FILE, record)

    def read_records(self, items: Iterable[Item]) -> dict[str, Record]:
        """A damaged record comes back as the intent of its last attempt, so that its journal restores it."""
        present = set(self._places())
        return {item.id: self.read_record(item) for item in items if item.place in present}

    def read_record(self, item: Item) -> Record:
        record = read_value(f"{self.path}/{item.place}/{RECORD_FILE}", Record, FORMAT_VERSION)
        if record is not None and record.id == item.id:
            return record
        journals = (self.path / item.place).glob(f"{JOURNAL_PREFIX}*")
        numbers = [int(n) for journal in journals if (n := journal.name.rpartition("-")[2]).isdecimal()]
        return self._intent(item, blank_record(item), max(numbers, default=1))

    def unplanned_records(self, planned: Iterable[Item]) -> Iterator[tuple[Path, Record]]:
        """Those of an earlier campaign in this folder."""
        for place in set(self._places()) - {item.place for item in planned}:
            if record := read_value(self.path / place / RECORD_FILE, Record, FORMAT_VERSION):
                yield self.path / place, record

    def order(self, item: Item, record: Record, campaign_dir: str, seat: Seat | None = None) -> Order:
        folder, name = self.path / item.place, record.job_name
        return Order(
            folder, campaign_dir, item.work, item.site, item.route, record.attempt, name, seat or Seat()
        )

    def is_under_way(self, item: Item, record: Record) -> bool:
        """Whether the record's attempt may have been started or submitted."""
        if record.status not in UNFINISHED or not record.attempt:
            return False
        order = self.order(item, record, "")
        return order.journal.exists() or order.submitted_mark.exists()

    def next_attempt(self, item: Item, last: Record) -> Record:
        """Close the last attempt for good, and return the intent of another for the caller to store."""
        order = self.order(item, last, "")
        if last.attempt:
            try:
                with suppress(FileNotFoundError):
                    seal(journal_path(order.folder, last.attempt), "another attempt took its place")
                order.prepared_mark.unlink(missing_ok=True)
                order.submitted_mark.unlink(missing_ok=True)
            except OSError as error:
                raise StorageError(order.folder, error) from error
        faults = last.faults if last.status in UNFINISHED else ()
        kept = replace(blank_record(item), faults=faults, seconds_held=last.seconds_held)
        return self._intent(item, kept, last.attempt + 1)

    def _intent(self, item: Item, record: Record, attempt: int) -> Record:
        return replace(record, attempt=attempt, job_name=f"ss-{self.state.token}-{item.id}-{attempt}")

    def _places(self) -> Iterator[str]:
        for kind in ("builds", "runs"):
            with suppress(FileNotFoundError, NotADirectoryError):
                yield from (f"{kind}/{name}" for name in os.listdir(self.path / kind))


def blank_record(item: Item) -> Record:
    return Record(item.id, params=item.params, repeat=item.repeat)


def file_name(text: str) -> str:
    """A user's text as one harmless file name."""
    return re.sub(r"[^\w.=+-]+", "_", text).strip(".")[:60] or "_"
