from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood_agent.trusted.families import Draw, Rounding, StressFamily
from fumehood_agent.trusted.rounding import move_near_half_way, rounded
from fumehood_agent.trusted.varying import WITHIN_RANGE, Varier

SHAPES = st.lists(st.integers(1, 9), min_size=1, max_size=4).filter(lambda shape: np.prod(shape) > 1).map(tuple)
SEEDS = st.integers(0, 2**32)


def drawn(family, seed, draw):
    with Varier((family,), np.random.default_rng(seed)).intercepting() as rng:
        return draw(rng)


@given(st.sampled_from(get_args(StressFamily)), SHAPES, SEEDS, st.sampled_from(["float32", "float64"]))
def test_a_family_is_repeatable_and_keeps_the_type(family, shape, seed, dtype):
    one, other = (drawn(family, seed, lambda rng: rng.random(shape, dtype)) for _ in range(2))
    assert (one.shape, one.dtype, np.isfinite(one).all()) == (shape, dtype, True)
    assert np.array_equal(one, other)


@given(st.sampled_from(sorted(WITHIN_RANGE)), SHAPES, SEEDS)
def test_trends_and_clusters_stay_in_a_draws_range(family, shape, seed):
    floats, whole = drawn(family, seed, lambda rng: (rng.uniform(1, 2, shape), rng.integers(5, 99, shape, "uint8")))
    assert ((floats >= 1) & (floats < 2)).all()
    assert ((whole >= 5) & (whole < 99)).all()


@given(SEEDS, st.integers(0, 1))
def test_along_each_axis_the_largest_values_lie_side_by_side(seed, axis):
    line = drawn("clusters", seed, lambda rng: rng.standard_normal((64, 64))).take(seed % 64, axis)
    assert np.ptp(np.argsort(line)[-8:]) == 7


@pytest.mark.parametrize("axis", range(3))
def test_a_trend_runs_along_each_axis(axis):
    for family, sign in (("rising", 1), ("falling", -1)):
        values = drawn(family, 0, lambda rng: rng.random((30, 30, 30)))
        assert sign * np.log(values.take(-1, axis).mean() / values.take(0, axis).mean()) > 0.5


def test_numpys_global_functions_are_varied_only_meanwhile():
    assert drawn("negative", 0, lambda _: np.random.rand(99)).max() <= 0 <= np.random.rand(99).min()


@given(SEEDS, st.sampled_from([7, 10]), st.booleans())
def test_values_near_half_way_all_round_one_way(seed, bits, rounds_up):
    values = np.random.default_rng(seed).standard_normal(99, "float32")
    values[:3] = 0, -np.inf, np.inf
    move_near_half_way(values, Draw([], bits=bits, rounds_up=rounds_up), kept_bits=23)
    steps = (abs(rounded(values[3:], Rounding("inputs", bits))) - abs(values[3:])) / np.spacing(abs(values[3:]))
    assert values[:2].tolist() == [0, -np.inf]
    assert set(steps / 2 ** (23 - bits)) == {15 / 32 if rounds_up else -15 / 32}
