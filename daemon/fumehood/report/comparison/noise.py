"""Whether a difference is more than noise.

A time has a measured interval, so the noise is that of the clock. A rate has none, so the noise is that of the
choice of cases or cuts, which the spread of the paired differences shows.
"""

import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist
from typing import Literal

from pydantic import BaseModel

from fumehood.report.comparison.metrics import Interval, Metric
from fumehood.report.comparison.sides import Side
from fumehood.results.rates import wilson

Finding = Literal["better", "worse", "within noise"]


class Score(BaseModel):
    value: float
    interval: Interval | None
    of: int  # cases or cuts


class Difference(BaseModel):
    """For a rate, the side's value minus the base's. Otherwise the side's divided by the base's."""

    value: float
    interval: Interval
    pairs: int
    finding: Finding


def score(side: Side, metric: Metric) -> Score | None:
    if side.has_no_mean(metric) or not (values := side.values(metric)):
        return None
    mean = metric.mean(list(values.values()))
    interval = wilson(mean, len(values)) if metric.is_rate else _measured(side, metric, list(values))
    return Score(value=mean, interval=interval, of=len(values))


def difference(
    base: Side, side: Side, metric: Metric, tolerance: float, *, tests: int = 1, keys: Sequence[Hashable] | None = None
) -> Difference | None:
    """Over the `keys` (by default all) that both sides have a value for.

    `tests` is how many sides are set against the base. They share the 5% chance of a false alarm.
    """
    if keys is None and (base.has_no_mean(metric) or side.has_no_mean(metric)):
        return None
    found = _paired(base, side, metric, tolerance, tests, keys)
    if found and metric.confirmed_by and found.finding != "within noise":
        other = _paired(base, side, metric.confirmed_by, tolerance, tests, keys)
        if other and other.pairs == found.pairs and other.finding != found.finding:
            found.finding = "within noise"
    return found


def _paired(
    base: Side, side: Side, metric: Metric, tolerance: float, tests: int, keys: Sequence[Hashable] | None
) -> Difference | None:
    old, new = base.values(metric), side.values(metric)
    keys = [key for key in (old if keys is None else keys) if key in old and key in new]
    if metric.uses_times:
        keys = [key for key in keys if key not in base.withheld and key not in side.withheld]
    if not keys:
        return None
    steps = [new[key] - old[key] if metric.is_rate else math.log(new[key] / old[key]) for key in keys]
    mean = sum(steps) / len(steps)
    if (before := _measured(base, metric, keys)) and (after := _measured(side, metric, keys)):
        low, high = math.log(after[0] / before[1]), math.log(after[1] / before[0])
    else:
        low, high = mean - (half := _half_width(steps, tests)), mean + half
    finding: Finding = "within noise"
    if (low > 0 or high < 0) and (metric.is_rate or abs(mean) > math.log1p(tolerance)):
        finding = "better" if (mean > 0) == metric.higher_is_better else "worse"
    if metric.is_rate:
        return Difference(value=mean, interval=(max(low, -1), min(high, 1)), pairs=len(keys), finding=finding)
    return Difference(value=math.exp(mean), interval=(math.exp(low), math.exp(high)), pairs=len(keys), finding=finding)


def _measured(side: Side, metric: Metric, keys: Sequence[Hashable]) -> Interval | None:
    """The means of the low ends and of the high ends. Errors don't average out: a busy host slows all cases."""
    intervals = [interval for key in keys if (interval := metric.interval(side.trials[key]))]
    if len(intervals) < len(keys):
        return None
    return metric.mean([low for low, _ in intervals]), metric.mean([high for _, high in intervals])


def _half_width(steps: Sequence[float], tests: int) -> float:
    """How far from 0 the mean could lie by chance, if each difference's sign were decided by a coin toss.

    For yes-or-no outcomes this is McNemar's test with its continuity correction: it takes six changes at least.
    """
    sizes = [abs(step) for step in steps if step]
    if not sizes:
        return 0.0
    spread = NormalDist().inv_cdf(1 - 0.025 / tests) * math.hypot(*sizes)
    return (spread + sum(sizes) / len(sizes)) / len(steps)
