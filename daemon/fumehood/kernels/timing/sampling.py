"""The median of a time, its confidence interval, and when to stop sampling."""

import statistics

from fumehood.results.kernels import Measurement, StopReason
from fumehood.results.median import median_interval

_SPEEDUP_WIDTH, _TIME_WIDTH = 0.02, 0.05  # intervals that are narrow enough: half their width, over the median
_FEWEST_SAMPLES, _SAMPLES_FOR_AN_INTERVAL, _MOST_SAMPLES = 3, 6, 30
_BUDGET_SECONDS, _SLOW_BUDGET_SECONDS = 2.0, 5.0  # with enough samples for an interval, and with fewer
# While a speedup's interval is wider than this, as on a busy host, it gets so many times the samples and the budget.
_ROUGH_WIDTH, _ROUGH_FACTOR = 0.03, 3
_BUSY_WIDTH = 0.05  # the widest interval that is given, if most rounds ran on busy cores
_SIMILAR_SPEED, _UNEVEN_ROUNDS = 2.0, 1.5  # ratios of two sides' times: of one call, and of a round
# What the low end of a speedup's interval must exceed, by the fewest samples that it takes. Two processes with the
# same code differ steadily by a few percent, which no interval shows. Below six samples it is also too narrow.
_NOISE = {6: 1.03, 3: 1.1, 0: 1.5}


def measure(samples: list[float], calls_per_round: int = 1) -> Measurement:
    interval, confidence = median_interval(samples)
    return Measurement(
        seconds=statistics.median(samples),
        interval=interval,
        confidence=confidence,
        samples=samples,
        calls_per_round=calls_per_round,
    )


def reason_to_stop(
    series: list[list[float]], repeats: int | None, elapsed: float, *, quick: bool = False
) -> StopReason | None:
    """`series` holds the candidate's samples, and the baseline's if there is one."""
    count = min(map(len, series))
    if quick and count >= _FEWEST_SAMPLES:
        return "quick"
    if repeats is not None:
        return "repeats" if count >= repeats else None
    if count < _SAMPLES_FOR_AN_INTERVAL:
        return "budget" if count >= _FEWEST_SAMPLES and elapsed > _SLOW_BUDGET_SECONDS else None
    widths = [_half_width(samples) for samples in series]
    # Two sides drift together, so their ratio is often known sooner than either time.
    ratios = _scored(series)
    if _half_width(ratios) <= _SPEEDUP_WIDTH and max(widths) <= _TIME_WIDTH:
        return "precision"
    factor = _ROUGH_FACTOR if len(series) > 1 and _half_width(ratios) > _ROUGH_WIDTH else 1
    if count >= _MOST_SAMPLES * factor:
        return "most_samples"
    return "budget" if elapsed > _BUDGET_SECONDS * factor else None


def is_reliable_on_a_busy_host(series: list[list[float]]) -> bool:
    """Other work also empties the caches, which no counter shows. So the samples have to agree."""
    return len(series[0]) >= _SAMPLES_FOR_AN_INTERVAL and _half_width(_scored(series)) <= _BUSY_WIDTH


def balanced_calls(calls: list[int], seconds: list[float]) -> list[int]:
    """The calls in each side's rounds that keep their ratio fair, given their present calls and the time of one.

    Part of a round's cost, such as cold caches, is paid once. It drops out of the ratio if the rounds are equally
    long, or if two sides of about one speed make equally many calls. Calls are only ever added.
    """
    most = max(calls)
    if max(seconds) <= _SIMILAR_SPEED * min(seconds):
        return [most] * len(calls)
    longest = max(count * one for count, one in zip(calls, seconds, strict=True))
    wanted = [min(most, round(longest / one)) for one in seconds]
    return [new if new > _UNEVEN_ROUNDS * old else old for old, new in zip(calls, wanted, strict=True)]


def _scored(series: list[list[float]]) -> list[float]:
    """The rounds' speedups, or without a baseline their times."""
    return _ratios(*series) if len(series) > 1 else series[0]


def _half_width(samples: list[float]) -> float:
    measured = measure(samples)
    return (measured.interval[1] - measured.interval[0]) / 2 / measured.seconds


def speedup_of(candidate: Measurement, baseline: Measurement) -> tuple[float, tuple[float, float]]:
    """The median of the rounds' own speedups, from which a drift of the machine's speed drops out; and its interval."""
    speedup = statistics.median(_ratios(candidate.samples, baseline.samples))
    low, high = baseline.interval[0] / candidate.interval[1], baseline.interval[1] / candidate.interval[0]
    return speedup, (min(low, speedup), max(high, speedup))


def is_beyond_noise(interval: tuple[float, float], samples: int) -> bool:
    """Whether so many samples, with this interval of the speedup, show that the candidate is the faster side."""
    return interval[0] > next(ratio for fewest, ratio in _NOISE.items() if samples >= fewest)


def _ratios(candidate: list[float], baseline: list[float]) -> list[float]:
    return [theirs / ours for ours, theirs in zip(candidate, baseline, strict=True)]
