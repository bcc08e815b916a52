"""Statistics of pass-or-fail outcomes."""

import math

_Z_95 = 1.96  # a 95% interval reaches this many standard deviations to each side


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that at least one of k samples, drawn from these, passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)


def wilson(rate: float, count: float, deviations: float = _Z_95) -> tuple[float, float]:
    """Wilson's interval of a rate, by default at 95%. For a mean of values between 0 and 1 it errs on the wide side."""
    weight = deviations**2 / count
    middle = (rate + weight / 2) / (1 + weight)
    half = math.sqrt(weight * max(0, rate * (1 - rate)) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(rate, middle - half)), min(1.0, max(rate, middle + half))
