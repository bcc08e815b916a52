"""What a kind of evaluation supplies so that its evaluations can be compared."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from fumehood.errors import InputError, suggestion
from fumehood.report.comparison.metrics import Metric, pass_at_k
from fumehood.report.comparison.models import CaseChange, Comparison
from fumehood.report.comparison.sides import Side
from fumehood.report.document import Chart, Section

Trait = Callable[[Any], Iterable[str]]  # describes one condition under which a result was made
KeyedTrials = list[tuple[Hashable, Any]]

TERMINAL_PAIRS = 15  # rows of `pairs_section`, without --all


class ComparisonRules(ABC):
    """Each kind has a subclass. Its methods are given only results and trials of that kind."""

    kind: ClassVar[str]
    noun: ClassVar[str]  # what sides are paired on, such as "case"
    fault_noun: ClassVar[str]  # what a result's `faults` counts
    faults_hide_regressions: ClassVar[bool]  # if so, a side with a fault cannot pass --fail-on-regression
    usual_metrics: ClassVar[Sequence[Metric]]  # always shown. The first ranks by default, and the others break ties
    further_metrics: ClassVar[Sequence[Metric]]  # shown only when --rank names one
    metric_patterns: ClassVar[Sequence[str]] = ("or pass@K",)  # what else `metric_named` accepts, for its error
    traits: ClassVar[Mapping[str, Trait]]  # by the warning to give if the sides differ in it

    @abstractmethod
    def scored_trials(self, results: Sequence[Any]) -> list[KeyedTrials]:
        """For each result, the trials that count, with their keys."""

    @abstractmethod
    def passes(self, trial: Any, /) -> bool | None:
        """The outcome that pass@K counts, if the trial has one."""

    @abstractmethod
    def pairs_section(self, comparison: Comparison, sides: Sequence[Side], most_rows: int | None) -> Section:
        """The table that sets the sides' trials with the same key beside each other."""

    def is_withheld(self, trial: Any, /) -> bool:
        """Whether a busy host kept it from being timed."""
        return False

    def hardware(self, result: Any) -> set[str]:
        """What the result's times were measured on, if that is known."""
        return set()

    def has_same_hardware(self, *sides: Side) -> bool:
        return True

    def changes(self, base: Side, side: Side, tolerance: float) -> Iterable[CaseChange]:
        """The single cases that differ beyond noise."""
        return ()

    def warnings(self, base: Side, side: Side, tolerance: float) -> Iterable[str]:
        """About one side, beyond those that `fairness` gives for every kind."""
        return ()

    def charts(self, sides: Sequence[Side]) -> list[Chart] | None:
        """Its own charts. With None, the ranking gets a chart of the last metric in their place."""
        return None

    @property
    def metrics(self) -> dict[str, Metric]:
        return {metric.name: metric for metric in (*self.usual_metrics, *self.further_metrics)}

    def metric_named(self, name: str) -> Metric:
        known = self.metrics
        if name in known:
            return known[name]
        if match := re.fullmatch(r"pass@([1-9][0-9]{0,3})", name):
            return pass_at_k(int(match[1]), self.passes)
        remedy = f"{suggestion(name, known)}Choose from {', '.join([*known, *self.metric_patterns])}."
        raise InputError("--rank", f"{name!r} is no metric of {self.kind}", remedy)
