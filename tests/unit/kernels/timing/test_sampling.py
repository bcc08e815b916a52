"""When a measurement stops, and what its interval means."""

import numpy as np
import pytest

from fumehood.kernels.timing.sampling import balanced_calls, measure, reason_to_stop, speedup_of


@pytest.mark.parametrize("count", [3, 6, 12, 40])
def test_the_interval_covers_the_true_median_as_often_as_it_says(count):
    rng = np.random.default_rng(count)
    measured = [measure(rng.lognormal(size=count).tolist()) for _ in range(4000)]
    covered = np.mean([m.interval[0] <= 1 <= m.interval[1] for m in measured])
    assert covered == pytest.approx(measured[0].confidence, abs=0.02)
    assert (measured[0].confidence >= 0.95) == (count >= 6)


def test_a_machine_that_slows_down_between_two_sides_makes_no_speedup():
    speedup, (low, high) = speedup_of(measure([1, 1, 1, 1, 2, 2, 2]), measure([1, 1, 1, 2, 2, 2, 2]))
    assert low <= speedup == 1 <= high


def test_a_slow_start_cannot_shrink_the_sample_below_three():
    assert reason_to_stop([[1.0, 1.0]], None, elapsed=1e9) is None
    assert reason_to_stop([[1.0] * 5], None, elapsed=0) is None
    assert reason_to_stop([[1.0] * 6], None, elapsed=0) == "precision"
    assert reason_to_stop([[1.0] * 6, [1.0, 2.0] * 3], None, elapsed=0) is None


@pytest.mark.parametrize(
    ("spread", "count", "elapsed", "reason"),
    [
        (0.025, 30, 0, "most_samples"),
        (0.025, 20, 3, "budget"),
        (0.1, 30, 3, None),
        (0.1, 90, 0, "most_samples"),
        (0.1, 20, 7, "budget"),
    ],
)
def test_a_rough_speedup_is_sampled_for_longer(spread, count, elapsed, reason):
    assert reason_to_stop([[1.0] * count, [1 - spread, 1 + spread] * (count // 2)], None, elapsed) == reason


@pytest.mark.parametrize(
    ("calls", "seconds", "balanced"),
    [
        ([48, 10], [1, 3], [48, 16]),
        ([18, 5], [1, 1.2], [18, 18]),
        ([5, 40], [1, 4], [40, 40]),
        ([40, 9], [1, 4], [40, 9]),
        ([40, 40], [1, 2.5], [40, 40]),
        ([7], [1], [7]),
    ],
)
def test_sides_get_equal_calls_or_rounds_of_about_equal_length(calls, seconds, balanced):
    assert balanced_calls(calls, seconds) == balanced
