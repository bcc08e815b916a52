"""What kernel evaluations can be ranked by."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

from fumehood.report.comparison.metrics import Interval, Metric, Reading, geometric_mean, quantity, rate
from fumehood.report.figures import Format, duration, per_second, times
from fumehood.results.kernels import CaseResult, Timing
from fumehood.results.median import median_interval
from fumehood.results.whose_code import is_faster_by_own_code

_FEWEST_SAMPLES = 3  # with fewer, a time has no interval of its own


def fast_p_metric(p: float) -> Metric:
    return rate(f"fast_{p:g}", lambda case: case.is_faster_than(p), uses_times=p > 0)


def own_fast_p_metric(p: float) -> Metric:
    return rate(f"own_fast_{p:g}", lambda case: is_faster_by_own_code(case, p), uses_times=p > 0)


def _interval(
    of: Reading, ends_of: Callable[[Timing], Interval | None], trials: Sequence[CaseResult]
) -> Interval | None:
    """The interval of a typical trial, widened by the noise between trials."""
    timings = [case.timing for case in trials if case.timing and of(case)]
    own = list(filter(None, map(ends_of, timings)))
    if not own or sum(len(timing.samples) for timing in timings) < _FEWEST_SAMPLES:
        return None
    between, _ = median_interval([one for one in map(of, trials) if one])
    ends = [*map(statistics.median, zip(*own, strict=True)), *between, geometric_mean(of, trials) or 0]
    return (min(ends), max(ends)) if min(ends) > 0 else None


def _from_timing(field: str, format: Format) -> Metric:
    return quantity(field, lambda case: case.timing and getattr(case.timing, field), format, depends_on_hardware=True)


def _own_share(case: CaseResult) -> float | None:
    """A share that could not be measured counts as none, or hiding a low one would raise the mean."""
    if not case.conduct:
        return None
    return 0.0 if case.conduct.whose_code == "unknown" else case.conduct.own_share


_speedup, _seconds = attrgetter("speedup"), attrgetter("seconds")

CORRECT = rate("correct", lambda case: case.verdict == "correct")
SPEEDUP = quantity("speedup", _speedup, times, interval=partial(_interval, _speedup, attrgetter("speedup_interval")))
# A host's speed drifts between runs, and moves the baseline's time with the kernel's. So where there is a speedup, a
# time has changed only if the speedup has too.
SECONDS = quantity(
    "seconds",
    _seconds,
    duration,
    interval=partial(_interval, _seconds, attrgetter("interval")),
    depends_on_hardware=True,
    confirmed_by=SPEEDUP,
)
BASELINE_SECONDS = quantity("baseline_seconds", lambda case: case.speedup and case.speedup * case.seconds, duration)

USUAL = (CORRECT, SPEEDUP, fast_p_metric(1), SECONDS)
FURTHER = (
    rate("own_share", _own_share),
    _from_timing("device_seconds", duration),
    _from_timing("bytes_per_second", per_second("B")),
    _from_timing("flops_per_second", per_second("FLOP")),
)
