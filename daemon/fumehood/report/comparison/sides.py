"""One side of a comparison."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from fumehood.report.comparison.metrics import Metric


@dataclass(eq=False)
class Side:
    """One evaluation, or all that share a label, with its scored trials by their keys."""

    name: str
    results: list[Any] = field(default_factory=list)  # all of one kind
    trials: dict[Hashable, list[Any]] = field(default_factory=dict)
    withheld: set[Hashable] = field(default_factory=set)  # the keys with a trial whose time is withheld
    _values: dict[str, dict[Hashable, float]] = field(default_factory=dict)

    def values(self, metric: Metric) -> dict[Hashable, float]:
        if metric.name not in self._values:
            found = ((key, metric.value(trials)) for key, trials in self.trials.items())
            self._values[metric.name] = {key: value for key, value in found if value is not None}
        return self._values[metric.name]

    def has_no_mean(self, metric: Metric) -> bool:
        """A withheld time may be its worst, so a mean of the others could flatter it. A rate counts it as a miss."""
        return bool(self.withheld) and metric.uses_times and not metric.is_rate

    @property
    def faults(self) -> int:
        return sum(result.faults for result in self.results)
