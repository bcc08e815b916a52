"""What evaluations can be ranked by. Each metric has a value for one case or cut, over all its trials."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fumehood.report.figures import Format, duration, percent
from fumehood.results.rates import pass_at

Trials = Sequence[Any]  # cases or rounds: one for each evaluation of a side, and for each sample
Interval = tuple[float, float]
Reading = Callable[[Any], float | None]  # a number from one trial, if it has one


@dataclass(frozen=True)
class Metric:
    name: str
    value: Callable[[Trials], float | None]
    format: Format = percent
    higher_is_better: bool = True
    interval: Callable[[Trials], Interval | None] = lambda _: None  # of the measurement, where it has one
    depends_on_hardware: bool = False
    confirmed_by: "Metric | None" = None  # a difference counts only if this metric, where it has values, agrees
    uses_times: bool = False  # so a trial whose time is withheld would distort it

    @property
    def is_rate(self) -> bool:
        """Rates are averaged and subtracted. Other metrics have geometric means and ratios."""
        return self.format is percent

    def mean(self, values: Sequence[float]) -> float:
        return statistics.fmean(values) if self.is_rate else statistics.geometric_mean(values)


def rate(name: str, of: Reading, *, higher_is_better: bool = True, uses_times: bool = False) -> Metric:
    def value(trials: Trials) -> float | None:
        known = [one for one in map(of, trials) if one is not None]
        return sum(known) / len(known) if known else None

    return Metric(name, value, percent, higher_is_better, uses_times=uses_times)


def quantity(name: str, of: Reading, format: Format, **fields: Any) -> Metric:
    """A positive amount. More is better, unless it is a duration. `fields` are further fields of the `Metric`."""
    value = partial(geometric_mean, of)
    return Metric(name, value, format, higher_is_better=format is not duration, uses_times=True, **fields)


def geometric_mean(of: Reading, trials: Trials) -> float | None:
    logs = [math.log(one) for one in map(of, trials) if one and one > 0]
    return math.exp(sum(logs) / len(logs)) if logs else None


def pass_at_k(k: int, passes: Callable[[Any], bool | None]) -> Metric:
    def value(trials: Trials) -> float | None:
        outcomes = [one for one in map(passes, trials) if one is not None]
        return pass_at(k, len(outcomes), sum(outcomes)) if len(outcomes) >= k else None

    return Metric(f"pass@{k}", value)
