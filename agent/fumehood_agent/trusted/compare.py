"""Compares numbers, and says where and by how much they differ. Torch tensors are compared where they lie."""

import math
import secrets
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, Complaint, dtype_name
from fumehood_agent.trusted.tolerance import Tolerance
from fumehood_agent.trusted.values import blocks_of, kind_of, library_of, on_host, sample_of, sample_step, widened

_RELATIVE_FLOOR = 1e-8  # added to |expected| in a relative error, as flashinfer-bench does


class Suspects(NamedTuple):
    """Some of the values of one call's output that fail, the worst among them."""

    places: list[int]  # flat indices
    errors: list[float]


class OutputComparison:
    """Of one output, over all its rounds."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self._rules = tolerance.rules
        self.max_error = self.max_relative_error = 0.0
        self.squared_errors, self.squared_values, self.sampled = 0.0, 0.0, 0

    def accepts(self, guess: Callable[[slice], Any], expected: Any) -> bool:
        """Whether a guess would pass. `expected` is flat, and `guess` returns its values for a slice of that."""
        self.tolerance.observe(expected)
        wrong = 0
        for block in blocks_of(expected):
            wrong += int(self._differences(guess(block), expected[block])[0].sum())
            if wrong and not self._is_excused(wrong / len(expected), 0):
                return False
        return True

    def check(self, got: Any, expected: Any, place: Callable[[int], str]) -> None:
        """`place` names an element by its flat index."""
        got, expected = got.reshape(-1), expected.reshape(-1)
        self.tolerance.observe(expected)
        self._sample_errors(got, expected)
        xp = library_of(expected)
        wrong, first, worst, worst_error = 0, 0, 0, -1.0
        for block in blocks_of(expected):
            bad, errors = self._differences(got[block], expected[block])
            if bad.any():
                first = first if wrong else block.start + int(bad.view(xp.uint8).argmax())
                wrong += int(bad.sum())
                errors = xp.where(bad, xp.nan_to_num(errors, nan=math.inf, posinf=math.inf), -1.0)
                if float(errors.max()) > worst_error:
                    worst, worst_error = block.start + int(errors.argmax()), float(errors.max())
        if not wrong or self._is_excused(wrong / len(expected), worst_error):
            return
        detail = f"{place(first)} is {_element(got, first)!s}, expected {_element(expected, first)!s}."
        detail += f" {wrong:,} of {len(expected):,} values are off"
        if math.isfinite(worst_error):
            detail += f"; the largest error is {worst_error:.3g}, at {place(worst)}"
        elif _element(got, worst) != _element(got, worst):
            detail += f"; {place(worst)} is NaN, or was never written"
        detail += " (rtol {:.3g}, atol {:.3g}).".format(*self.tolerance.terms)
        if math.isfinite(worst_error):
            raise Complaint("mismatch", detail, max(self.max_error, worst_error))
        raise Complaint("not_finite", detail)

    def failing_calls(self, got: Any, expected: Any) -> set[int]:
        """The indices along the first axis at which some value fails."""
        count, found = math.prod(expected.shape[1:]), set()
        got, expected = got.reshape(-1), expected.reshape(-1)
        for block in blocks_of(expected):
            places = _places_of(self._differences(got[block], expected[block])[0])
            found.update(library_of(places).unique((places + block.start) // count).tolist())
        return found

    def suspects(self, got: Any, expected: Any, most: int) -> Suspects | None:
        """None if some value fails that rounding cannot excuse."""
        got, expected = got.reshape(-1), expected.reshape(-1)
        self.tolerance.observe(expected)
        found: list[tuple[float, int]] = []
        for block in (blocks := blocks_of(expected)):
            bad, errors = self._differences(got[block], expected[block])
            if not len(places := _places_of(bad)):
                continue
            errors, ceiling = errors[places], self.tolerance.ceiling(abs(widened(expected[block])[places]))
            if not self.tolerance.follows_rounding or not ((errors <= ceiling) & (errors < math.inf)).all():
                return None
            chosen = {int(errors.argmax()), *range(0, len(places), 1 + len(places) * len(blocks) // most)}
            found += [(float(errors[index]), block.start + int(places[index])) for index in chosen]
        found = sorted(found)[-most:]
        return Suspects([place for _, place in found], [error for error, _ in found])

    def _sample_errors(self, got: Any, expected: Any) -> None:
        # The start is random, so that a kernel cannot be precise only where it is sampled.
        start = secrets.randbelow(sample_step(len(expected)))
        with np.errstate(all="ignore"):
            values = sample_of(expected, start)
            errors = np.abs(sample_of(got, start) - values).astype(np.float64)
            finite = np.isfinite(errors)
            self.squared_errors += float(np.square(errors[finite]).sum())
            self.squared_values += float(np.square(np.abs(values[finite]).astype(np.float64)).sum())
        self.sampled += int(finite.sum())

    def _is_excused(self, share: float, worst_error: float) -> bool:
        cap = self._rules.largest_error
        return share <= 1 - self._rules.least_matched and worst_error < math.inf and (cap is None or worst_error <= cap)

    def _differences(self, given: Any, wanted: Any) -> tuple[Any, Any]:
        """Which elements fail, and every element's error."""
        xp, got, expected = library_of(wanted), widened(given), widened(wanted)
        with np.errstate(all="ignore"):
            errors = abs(got - expected)
            if kind_of(wanted) in "iu" and given.dtype == wanted.dtype:
                errors = xp.where((given != wanted) & (errors < 1), 1.0, errors)  # floats merge large neighbours
            if not (largest := float(errors.max())):
                return errors > 0, errors
            sizes = abs(expected)
            if math.isfinite(largest):
                self._note(largest, errors / (sizes + _RELATIVE_FLOOR))
                return errors > (largest if largest <= self.tolerance.least else self.tolerance.bound(sizes)), errors
            finite = xp.isfinite(errors)
            passed = (finite & (errors <= self.tolerance.bound(sizes))) | (got == expected)
            if self._rules.equal_nan:
                passed |= xp.isnan(got) & xp.isnan(expected)
            relative = xp.where(finite, errors / (sizes + _RELATIVE_FLOOR), 0.0)
            self._note(float(xp.where(finite, errors, 0.0).max()), relative)
            return ~passed, errors

    def _note(self, largest: float, relative_errors: Any) -> None:
        self.max_error = max(self.max_error, largest)
        self.max_relative_error = max(self.max_relative_error, min(float(relative_errors.max()), sys.float_info.max))


def _places_of(truths: Any) -> Any:
    return library_of(truths).where(truths)[0]


def _element(flat: Any, index: int) -> Any:
    one, dtype = flat[index : index + 1], DTYPES[dtype_name(flat)]
    return on_host(widened(one) if dtype.kind == "f" and dtype_name(flat) != "float16" else one)[0]
