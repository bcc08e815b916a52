"""The median of a time, its confidence interval, and when to stop sampling."""

import math
import statistics
from functools import cache

from fumehood.results.kernels import Measurement, StopReason

_CONFIDENCE = 0.95
_PRECISION = 0.015
_FEWEST, _ENOUGH_FOR_AN_INTERVAL, _MOST = 3, 6, 40
_BUDGET, _SLOW = 1.5, 5.0  # seconds


def measure(samples: list[float], calls_per_round: int = 1) -> Measurement:
    """The interval is a pair of order statistics, which assumes nothing about the distribution."""
    ordered = sorted(samples)
    outside, confidence = _order_statistic(len(samples))
    return Measurement(
        seconds=statistics.median(ordered),
        interval=(ordered[outside], ordered[-1 - outside]),
        confidence=confidence,
        samples=samples,
        calls_per_round=calls_per_round,
    )


@cache
def _order_statistic(count: int) -> tuple[int, float]:
    """How many samples the interval can leave out at each end, and the confidence that remains."""
    outside, tail = 0, 1
    while 2 * (wider := tail + math.comb(count, outside + 1)) / 2**count <= 1 - _CONFIDENCE:
        outside, tail = outside + 1, wider
    return outside, round(1 - 2 * tail / 2**count, 4)


def reason_to_stop(
    series: list[list[float]], repeats: int | None, elapsed: float, quick: bool = False
) -> StopReason | None:
    """`series` holds the candidate's samples, and the baseline's if there is one."""
    count = min(map(len, series))
    if quick and count >= _FEWEST:
        return "quick"
    if repeats is not None:
        return "repeats" if count >= repeats else None
    if count < _ENOUGH_FOR_AN_INTERVAL:
        return "budget" if count >= _FEWEST and elapsed > _SLOW else None
    if all(m.interval[1] - m.interval[0] <= 2 * _PRECISION * m.seconds for m in map(measure, series)):
        return "precision"
    if count >= _MOST:
        return "most_samples"
    return "budget" if elapsed > _BUDGET else None


def speedup_interval(candidate: Measurement, baseline: Measurement) -> tuple[float, float]:
    return baseline.interval[0] / candidate.interval[1], baseline.interval[1] / candidate.interval[0]
