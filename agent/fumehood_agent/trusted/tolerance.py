"""How far one output may be from its answer. docs/correctness.md gives the reasons for the numbers."""

import math
import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, Layout, Value, dtype_name
from fumehood_agent.trusted.values import library_of, sample_of

_LOOSEST_RTOL = 0.3  # `tighten` replaces a larger one with the type's default
_MOST_SERIAL_RTOL = 2e-3  # a serial sum in float32 reaches it at a few million terms
_STRESS_FACTOR, _MOST_STRESS_RTOL = 10, 2e-2  # stress inputs look for faults of logic, which are far larger
_NEGLIGIBLE = 0.01  # the typical size of an output counts as at least this share of its large values
_FAR_SMALLER = 0.001  # and on stress inputs, as at least this share of its usual size
# A smaller difference never counts. Fast arithmetic flushes subnormal numbers to zero, but for those of float16.
_SMALLEST = {
    "float16": 2.0**-24,
    **dict.fromkeys(("bfloat16", "float32", "complex64"), 2.0**-124),
    **dict.fromkeys(("float64", "float128", "complex128", "complex256"), 4 * sys.float_info.min),
}


class Rules(NamedTuple):
    """What a case says of how close a result must be."""

    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = False
    bound: str = "sum"  # of atol and rtol * |expected|; or the larger of them
    least_matched: float = 1.0
    largest_error: float | None = None
    is_ceiling: bool = False  # whether the default tolerance applies wherever it is closer than the stated one
    lowest_type: str | None = None  # that a kernel may compute in


def default_rtol(output: Value, layout: Layout, rules: Rules) -> float:
    """That of the output's type, or of a shorter one that a kernel may compute in."""
    if not (own := DTYPES[output.dtype].rtol):
        return 0.0
    # The other benchmarks let a kernel compute in the type of its inputs. Nothing is summed in float8, though.
    given = [
        DTYPES[column.value.dtype].rtol for column in layout.inputs if rules.is_ceiling and not column.value.scalar
    ]
    allowed = DTYPES[rules.lowest_type].rtol if rules.lowest_type else 0
    return max(own, allowed, min(max(given, default=0), DTYPES["bfloat16"].rtol))


def serial_rtol(dtype: str, terms: float) -> float:
    """A serial sum's rounding errors first add up at random, and all go one way once the terms are small beside it."""
    known = DTYPES[dtype]
    return (
        min(2.0**-known.fraction_bits * max(2 * math.sqrt(terms), terms / 128), _MOST_SERIAL_RTOL) if known.rtol else 0
    )


class Tolerance:
    """It combines two rules. The stated one has the case's keys. The scaled one follows the size of the answers."""

    def __init__(self, rules: Rules, default_rtol: float) -> None:
        self.rules = rules
        self._default_rtol = self._scaled_rtol = default_rtol
        self._use: Literal["stated", "scaled", "closer", "wider"] = "stated"
        if rules.rtol is None and rules.atol is None:
            self._use = "scaled"
        elif rules.is_ceiling:
            self._use = "closer"
        self._size = 0.0  # of a typical answer
        self._smallest = 0.0
        self.largest = 0.0  # of the answers that it has seen
        self.noise = 0.0  # what rounding alone may change a typical answer by

    @property
    def follows_rounding(self) -> bool:
        """Whether a larger error is excused where rounding alone could have made it."""
        return self._use != "stated"

    @property
    def is_all_noise(self) -> bool:
        return self.follows_rounding and self.noise > self._size / 2 > 0

    def observe(self, expected: Any) -> None:
        """Learn the typical size from these flat answers. A fill value, such as a mask's -1e9, counts only once."""
        sample = np.abs(sample_of(expected))
        sample = np.unique(sample[np.isfinite(sample) & (sample > 0)])
        if last := sample.size:
            middle, large = (float(sample[int((last - 1) * share)]) for share in (0.5, 0.99))
            self._size = max(self._size, middle, _NEGLIGIBLE * large)
            self.largest = max(self.largest, float(sample[-1]))
        self._smallest = _SMALLEST.get(dtype_name(expected), 0.0)

    def allow_rtol(self, rtol: float) -> None:
        """Widen the scaled rule."""
        self._scaled_rtol = max(self._scaled_rtol, rtol)

    def forget_size(self) -> None:
        self._size = self.noise = 0.0

    def tighten(self) -> bool:
        """Make a stated tolerance a ceiling. Returns whether that made it any closer."""
        if self._use != "stated":
            return False
        before = self.terms
        self._use, self._scaled_rtol = "closer", before[0] if 0 < before[0] < _LOOSEST_RTOL else self._default_rtol
        return self._size > 0 and self.terms != before

    def for_stress(self, dtype: str) -> "Tolerance":
        """For one call on stress inputs. A ceiling was chosen for the usual inputs, and does not hold here."""
        rtol = max(self._scaled_rtol, min(_STRESS_FACTOR * DTYPES[dtype].rtol, _MOST_STRESS_RTOL))
        other = Tolerance(self.rules._replace(largest_error=None), rtol)
        other._use, other._size = "wider" if self._use == "stated" else "scaled", _FAR_SMALLER * self._size
        return other

    @property
    def terms(self) -> tuple[float, float]:
        """Its rtol and atol, for a message."""
        choose = max if self._use == "wider" else min
        pairs = [pair for pair, unused in ((self._stated, "scaled"), (self._scaled, "stated")) if self._use != unused]
        return choose(rtol for rtol, _ in pairs), choose(atol for _, atol in pairs)

    @property
    def least(self) -> float:
        """No error up to this fails."""
        cap = self.rules.largest_error
        return self.terms[1] if cap is None else min(self.terms[1], cap)

    def bound(self, sizes: Any) -> Any:
        """The largest error that passes, for answers of these absolute values."""
        if self._use in ("stated", "scaled"):
            return self._by_the_rules(sizes, *self.terms)
        xp, (rtol, atol) = library_of(sizes), self._scaled
        choose = xp.maximum if self._use == "wider" else xp.minimum
        return choose(self._by_the_rules(sizes, *self._stated), rtol * sizes + atol)

    def ceiling(self, sizes: Any) -> Any:
        """The largest error that rounding can excuse."""
        return self._by_the_rules(sizes, *(self._stated if self._use == "closer" else (0.0, math.inf)))

    @property
    def _stated(self) -> tuple[float, float]:
        rtol = self._default_rtol if self.rules.rtol is None else self.rules.rtol
        return rtol, self._atol_for(rtol) if self.rules.atol is None else self.rules.atol

    @property
    def _scaled(self) -> tuple[float, float]:
        return self._scaled_rtol, max(self._atol_for(self._scaled_rtol), self.noise)

    def _atol_for(self, rtol: float) -> float:
        """A fixed one would let zeros pass for a wide softmax."""
        return max(rtol * self._size, self._smallest) if rtol else 0.0

    def _by_the_rules(self, sizes: Any, rtol: float, atol: float) -> Any:
        xp, cap = library_of(sizes), self.rules.largest_error
        bound = rtol * sizes + atol if self.rules.bound == "sum" else xp.clip(rtol * sizes, atol, None)
        return bound if cap is None else xp.clip(bound, None, cap)
