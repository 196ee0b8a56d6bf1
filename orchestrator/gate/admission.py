"""Admits builds and runs in the plan's order. It lives on the driver's event loop."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from scalesweep.gate.budget import Budget
from scalesweep.gate.canary import Canary
from scalesweep.gate.capacity import Capacity
from scalesweep.results.items import Item
from scalesweep.tasks.order import Seat


@dataclass(eq=False)
class Lane:
    """One study's place at the gate."""

    budget: Budget
    canary: Canary
    start: Callable[[Item, Seat], None]
    refuse: Callable[[Item, str], None]
    halted: str = ""
    builds: dict[str, Item] = field(default_factory=dict)
    runs: OrderedDict[str, Item] = field(default_factory=OrderedDict)
    already_started: dict[str, Item] = field(default_factory=dict)  # by an earlier driver
    active: dict[str, tuple[Item, Seat]] = field(default_factory=dict)

    def __contains__(self, id: str) -> bool:
        return id in self.runs or id in self.builds or id in self.already_started or id in self.active

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.builds or self.already_started or self.active)

    def add(self, item: Item, first: bool = False) -> None:
        (self.builds if item.build else self.runs)[item.id] = item
        if first and not item.build:
            self.runs.move_to_end(item.id, last=False)
        self.canary.expect_more()

    def withdraw(self, id: str) -> Item | None:
        return self.runs.pop(id, None) or self.builds.pop(id, None) or self.already_started.pop(id, None)

    def next_in_line(self) -> Item | None:
        """All builds go before any run, so that no compiler disturbs a timing."""
        if self.builds:
            ready = (b for b in self.builds.values() if not any(need in self for need in b.work.builds))
            return next(ready, None)
        active = [item for item, _ in self.active.values()]
        if not self.runs or any(item.build for item in active) or self.canary.holds_back(active):
            return None
        return self.canary.choose(self.runs.values()) or next(iter(self.runs.values()))


class Gate:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self.lanes: list[Lane] = []

    def admit(self) -> None:
        """Start all that may start. Studies take turns."""
        while lane := next(filter(self._advance, list(self.lanes)), None):
            if lane in self.lanes:
                self.lanes.remove(lane)
                self.lanes.append(lane)

    def release(self, lane: Lane, item: Item, seconds: float) -> None:
        _, seat = lane.active.pop(item.id)
        self._capacity.give_back(item, seat)
        lane.budget.settle(item, seconds)

    def _advance(self, lane: Lane) -> bool:
        """Start or refuse one item."""
        if lane.already_started:
            return self._start(lane, next(iter(lane.already_started.values())), already_started=True)
        item = lane.next_in_line()
        if reason := lane.halted or lane.canary.verdict:
            item = next(iter((lane.builds or lane.runs).values()), None)
        elif item is not None and lane.budget.allows(item):
            return self._start(lane, item)
        elif item is not None and not lane.active:  # else a live job may end early and leave room
            reason = lane.budget.refusal(item)
        if item is None or not reason:
            return False
        lane.withdraw(item.id)
        lane.refuse(item, reason)
        return True

    def _start(self, lane: Lane, item: Item, already_started: bool = False) -> bool:
        seat = self._capacity.take(item, already_started)
        if seat is None:
            return False
        lane.withdraw(item.id)
        lane.active[item.id] = item, seat
        lane.budget.promise(item)
        lane.start(item, seat)
        return True
