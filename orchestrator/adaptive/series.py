"""How the three rules combine on one series: the cases that differ only in count and decomposition."""

from collections.abc import Generator, Mapping
from typing import Any

from scalesweep.adaptive.cases import Case, Choice, Stages, fastest
from scalesweep.adaptive.repeats import RepeatRule
from scalesweep.adaptive.search import Search
from scalesweep.model.plan import Adaptivity, PlanData
from scalesweep.model.record import Decision


class Series:
    def __init__(self, plan: PlanData, cases: list[Case]) -> None:
        self._plan = plan
        self._rules = plan.adaptivity or Adaptivity()
        self._repeats = RepeatRule(self._rules.min_repeats or plan.repeats, self._rules.precision)
        self._by_count: dict[int, list[Case]] = {}
        for case in sorted(cases, key=lambda case: case.count):
            self._by_count.setdefault(case.count, []).append(case)
        searched = self._rules.search and all("blocks" in case.params for case in cases)
        self._search = Search(self._by_count) if searched else None

    def stages(self) -> Stages:
        counts = list(self._by_count)
        if self._rules.stop_below_efficiency is not None:
            counts = yield from self._climb(self._rules.stop_below_efficiency)
        elif self._search:
            yield from self._search.survey(counts)
        yield from self._settle(counts)
        for count in counts:
            yield from self._conclude(count)

    def _climb(self, threshold: float) -> Generator[Mapping[Case, int] | Choice, None, list[int]]:
        """Take the counts one at a time until scaling collapses. Returns those that were run."""
        counts = list(self._by_count)
        for done, count in enumerate(counts, start=1):
            if self._search:
                yield from self._search.survey([count])
            else:
                yield from self._settle([count])
            if done == len(counts) or not self._has_collapsed(count, threshold):
                continue
            yield from self._settle(counts[:done])  # a search's single runs are too few to stop on
            if self._has_collapsed(count, threshold):
                yield self._stop(count, threshold)
                return counts[:done]
        return counts

    def _settle(self, counts: list[int]) -> Stages:
        """Give each case that matters all its repeats. In a search, that is whichever is fastest."""
        if self._search:
            yield from self._search.challenge(counts)
        while True:
            if self._search:
                wanted = self._search.confirmations(counts, self._repeats)
            else:
                wanted = {case: self._repeats.wanted(case) for n in counts for case in self._by_count[n]}
            if all(repeats <= case.started for case, repeats in wanted.items()):
                return
            yield wanted

    def _conclude(self, count: int) -> Stages:
        cases = self._by_count[count]
        if self._search:
            leader = fastest(cases)
            if leader is None or len(cases) > 1:
                decision = Decision("search", self._place(cases[0]), *self._search.verdict(count))
                yield Choice(decision, tuple(case for case in cases if case is not leader))
            cases = [leader] if leader else []
        if self._repeats.precision is not None:
            for case in cases:
                place = self._place(case, with_decomposition=True)
                action = f"stopped at {case.started} repeats"
                yield Choice(Decision("repeats", place, action, self._repeats.reason(case)), (case,))

    def _efficiency(self, count: int) -> tuple[float, Case] | None:
        """The efficiency at `count`, and its baseline: the smallest count that gave a result."""
        baseline = next(filter(None, map(fastest, self._by_count.values())), None)
        best = fastest(self._by_count[count])
        if baseline is None or best is None:
            return None
        ideal = baseline.time if self._plan.kind == "weak" else baseline.time * baseline.count / count
        return ideal / best.time, baseline

    def _has_collapsed(self, count: int, threshold: float) -> bool:
        found = self._efficiency(count)
        return found is not None and found[0] < threshold

    def _stop(self, count: int, threshold: float) -> Choice:
        found = self._efficiency(count)
        assert found is not None
        efficiency, baseline = found
        name = self._plan.count
        larger = [n for n in self._by_count if n > count]
        decision = Decision(
            "efficiency",
            self._place(self._by_count[count][0]),
            f"did not run {name} = {', '.join(map(str, larger))}",
            f"efficiency at {name} = {count} is {efficiency:.1%} against {name} = {baseline.count}, "
            f"below {100 * threshold:g}%",
        )
        return Choice(decision, tuple(case for n in larger for case in self._by_count[n]))

    def _place(self, case: Case, with_decomposition: bool = False) -> dict[str, Any]:
        names = [axis.name for axis in self._plan.axes if with_decomposition or axis.name != "decomposition"]
        return {name: case.params.get(name) for name in names}
