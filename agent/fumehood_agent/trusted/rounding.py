"""Changes floats in their last bits, to see what rounding does to a reference's answers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, dtype_name
from fumehood_agent.trusted.families import Draw, Nudge, Rounding, Shrinking
from fumehood_agent.trusted.values import is_tensor, library_of, widened
from fumehood_agent.trusted.varying import change_within_range, random_signs, torch_mode

_RUNS_AT_ONCE = 1024
# Which arguments are the factors.
_PRODUCTS = {
    **dict.fromkeys(("matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "linear"), slice(2)),
    **dict.fromkeys((f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)), slice(2)),
    **dict.fromkeys(("addmm", "baddbmm"), slice(1, 3)),
    "einsum": slice(1, None),
    "scaled_dot_product_attention": slice(3),
}


def nudge(array: Any, how: Nudge, rng: np.random.Generator) -> None:
    """In a long type a whole number is exact by design, such as a probability of 1, and so stays."""
    is_long = DTYPES[dtype_name(array)].itemsize >= 4

    def nudged(values: Any) -> Any:
        changed = values * (1 + how.step * random_signs(values, rng))
        return library_of(values).where(values == values.round(), values, changed) if is_long else changed

    change_within_range(array, nudged)


def shrink(array: Any, how: Shrinking) -> None:
    flat = array.reshape(-1)
    runs = flat[: len(flat) // (2 * how.run) * 2 * how.run].reshape(-1, 2, how.run)
    for some in range(0, len(runs), _RUNS_AT_ONCE):
        part = runs[some : some + _RUNS_AT_ONCE, 1]
        part[...] = widened(part) * (1 - how.share)


def move_near_half_way(array: Any, how: Draw, kept_bits: int) -> None:
    """Rounding to `how.bits` then moves every value the same way, by almost the most that it can.

    So the errors add up in a sum. Those of a serial sum itself do not, since it rounds such values up as often as down.
    The values are still short of half way if the problem casts them to a type with `kept_bits`.
    """
    bits, kept_bits = how.bits, min(kept_bits, DTYPES[dtype_name(array)].fraction_bits)
    if kept_bits <= bits:
        return
    share = 1 / 2 + (1 if how.rounds_up else -1) * max(1 / 32, 2.0 ** (bits - kept_bits))

    def moved(values: Any) -> Any:
        whole, step = _as_integers(values, bits)
        result = (whole & -step | int(share * step)).view(values.dtype)
        return library_of(values).where(library_of(values).isfinite(values) & (values != 0), result, values)

    change_within_range(array, moved)


def rounded(values: Any, how: Rounding) -> Any:
    """A copy of an array of float32 or float64."""
    whole, step = _as_integers(values, how.bits)
    result = (whole + (0 if how.truncates else step // 2) & -step).view(values.dtype)
    result = values - (result - values) if how.mirrored else result
    return library_of(values).where(library_of(values).isfinite(result), result, values)


def rounding_factors(how: Rounding) -> AbstractContextManager[Any]:
    """Inside, torch's products round their factors first, as a tensor core does."""
    context: AbstractContextManager[Any] = torch_mode(partial(_with_rounded_factors, how))
    return context


def _with_rounded_factors(how: Rounding, function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    if factors := _PRODUCTS.get(getattr(function, "__name__", "")):
        arguments, places = list(arguments), range(len(arguments))[factors]
        for place in places if how.only is None else places[how.only : how.only + 1]:
            if is_tensor(factor := arguments[place]) and dtype_name(factor) in ("float32", "float64"):
                arguments[place] = rounded(factor, how)
    return function(*arguments, **options)


def _as_integers(values: Any, bits: int) -> tuple[Any, int]:
    """Their bits, and the distance in those between two neighbours with so many fraction bits."""
    dtype = DTYPES[dtype_name(values)]
    return values.view(getattr(library_of(values), f"int{8 * dtype.itemsize}")), 1 << dtype.fraction_bits - bits
