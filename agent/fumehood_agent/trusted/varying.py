"""Varies the random draws that a problem makes. What it builds from them, such as a triangular matrix, stays one."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from fumehood_agent.trusted.families import Family, Variation
from fumehood_agent.trusted.values import beside, blocks_of, is_tensor, kind_of, library_of, sample_of, widened

# The draws that promise nothing of their values but a range. Others, such as a Dirichlet's, stay as they are.
_GENERATOR_DRAWS = ("random", "uniform", "normal", "standard_normal", "integers")
_GLOBAL_DRAWS = ("random", "uniform", "normal", "standard_normal", "rand", "randn", "randint", "random_sample")
_TORCH_DRAWS = {"rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "normal", "normal_", "uniform_"}
WITHIN_RANGE: set[Family] = {"rising", "falling", "clusters"}  # these leave every value in its draw's range
_FACTOR = 100
_FEWEST_FOR_A_RANGE = 16  # values. Fewer say little of a range, and would hardly move within it
_FEWEST_OUTLIERS = 8
_SMALLEST_OUTLIER, _LARGEST_OUTLIER = 1000, 10_000  # times the largest of the other values


class Varier:
    """Changes each array that passes through it, in place."""

    def __init__(
        self,
        variation: Variation,
        rng: np.random.Generator,
        is_chosen: Callable[[int], bool] = lambda _: True,
        at_last: Callable[[Any], None] | None = None,
    ) -> None:
        """`rng` is the problem's. Draws are numbered from 0. `at_last` is one more change, for floats."""
        self._variation = variation
        self._problem_rng = rng
        self._rng = rng.spawn(1)[0]  # so that the problem's later draws stay the same
        self._is_chosen = is_chosen
        self._at_last = at_last
        self._takes_integers = bool(variation) and WITHIN_RANGE.issuperset(variation)
        self._count = 0
        self.varied: list[int] = []

    def __call__(self, array: Any) -> Any:
        number, self._count = self._count, self._count + 1
        kinds = ("f", "i", "u") if self._takes_integers else ("f",)
        if kind_of(array) not in kinds or math.prod(array.shape) < 2 or not self._is_chosen(number):
            return array
        self.varied.append(number)
        dense: Any = array.detach().contiguous() if is_tensor(array) else np.ascontiguousarray(array)
        for family in self._variation:
            _FAMILIES[family](dense, self._rng)
        if self._at_last:
            self._at_last(dense)
        if not (array.is_contiguous() if is_tensor(array) else dense is array):
            array[...] = dense
        return array

    @contextmanager
    def intercepting(self) -> Iterator[np.random.Generator]:
        """Inside, the draws of torch, of numpy's global functions and of its new generators are varied."""
        with ExitStack() as stack:
            for name in _GLOBAL_DRAWS:
                stack.callback(setattr, np.random, name, usual := getattr(np.random, name))
                setattr(np.random, name, partial(self._varied_call, usual))
            if "torch" in sys.modules:
                stack.enter_context(torch_mode(self._torch_call))
            stack.callback(setattr, np.random, "default_rng", make := np.random.default_rng)
            setattr(np.random, "default_rng", lambda seed=None: self._varying(make(seed)))  # noqa: B010
            yield self._varying(self._problem_rng)

    def _varying(self, plain: np.random.Generator) -> np.random.Generator:
        if isinstance(plain, _Generator):
            return plain
        generator = _Generator(plain.bit_generator)
        for name in _GENERATOR_DRAWS:
            setattr(generator, name, partial(self._varied_call, getattr(plain, name)))
        return generator

    def _varied_call(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self(function(*arguments, **options))

    def _torch_call(self, function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
        result = function(*arguments, **options)
        return self(result) if getattr(function, "__name__", "") in _TORCH_DRAWS else result


class _Generator(np.random.Generator):
    """Unlike its base, it can be given attributes."""


def torch_mode(handle: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """A context in which each call of torch's goes to `handle`, with the function, its arguments and its options."""
    mode = _mode_class()()
    mode.handle = handle
    return mode


@cache
def _mode_class() -> type:
    import torch

    class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
            return self.handle(function, arguments, options or {})

    return Mode


def change_in_blocks(array: Any, change: Callable[[Any], Any]) -> None:
    """Of a contiguous array, which may take gigabytes."""
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        for block in blocks_of(flat):
            flat[block] = change(widened(flat[block]))


def change_within_range(array: Any, change: Callable[[Any], Any]) -> None:
    """The same, but no value passes the array's lowest or highest, which may be the ends of the problem's domain."""
    flat, xp = array.reshape(-1), library_of(array)
    ends = [
        (float(values.min()), float(values.max())) for values in map(widened, map(flat.__getitem__, blocks_of(flat)))
    ]
    lowest, highest = min(low for low, _ in ends), max(high for _, high in ends)
    is_open = len(flat) < _FEWEST_FOR_A_RANGE or not lowest < highest
    change_in_blocks(array, change if is_open else lambda values: xp.clip(change(values), lowest, highest))


def random_signs(like: Any, rng: np.random.Generator) -> Any:
    if not is_tensor(like):
        return (rng.integers(2, size=like.shape, dtype=np.int8) * 2 - 1).astype(like.dtype)
    generator = sys.modules["torch"].Generator(like.device).manual_seed(int(rng.integers(2**63)))
    return like.new_empty(like.shape).random_(2, generator=generator) * 2 - 1


def _mixed_signs(array: Any, rng: np.random.Generator, factor: float = 1) -> None:
    change_in_blocks(array, lambda values: values * random_signs(values, rng) * factor)


def _one_sign(array: Any, _: np.random.Generator, factor: float) -> None:
    change_in_blocks(array, lambda values: abs(values) * factor)


def _scaled(array: Any, _: np.random.Generator, factor: float) -> None:
    change_in_blocks(array, lambda values: values * factor)


def _outliers(array: Any, rng: np.random.Generator) -> None:
    """Each is large enough to show in a sum of the whole array, so that none can be skipped unnoticed."""
    flat = array.reshape(-1)
    count = len(flat)
    others = rng.integers(count, size=min(_FEWEST_OUTLIERS + count // 65536, count // 16))
    places = np.unique([count - 1, *([0] if count > 16 else []), *others])
    size = float(np.abs(sample_of(flat)).max()) * min(max(count / 100, _SMALLEST_OUTLIER), _LARGEST_OUTLIER)
    values, sizes = widened(flat[beside(flat, places)]), beside(flat, size * rng.uniform(0.5, 1, len(places)))
    changed = library_of(flat).where(values < 0, -sizes, sizes)
    flat[beside(flat, places)] = changed.to(flat.dtype) if is_tensor(flat) else changed


def _trend(array: Any, _: np.random.Generator, *, rises: bool) -> None:
    """Each value moves towards the lowest: those of one corner not at all, and of the opposite one by nine tenths."""
    lowest, least = float(array.min()), 0.1 ** (1 / sum(length > 1 for length in array.shape))
    with _as_floats(array) as values:
        values -= lowest
        for axis, length in enumerate(array.shape):
            ramp = np.linspace(1, least, length, dtype=np.float32)
            along = (ramp[::-1].copy() if rises else ramp).reshape(-1, *[1] * (array.ndim - axis - 1))
            values *= beside(values, along)
        values += lowest


def _clusters(array: Any, rng: np.random.Generator) -> None:
    """Along each axis, one short run of neighbours is lifted above all the other values of its line."""
    axes = [axis for axis, length in enumerate(array.shape) if length > 1]
    lowest, highest = float(array.min()), float(array.max())
    with _as_floats(array) as values:
        values -= lowest
        values /= len(axes) + 1
        values += lowest
        for axis in axes:
            width = math.isqrt(array.shape[axis])
            start = int(rng.integers(array.shape[axis] - width + 1))
            values[(*[slice(None)] * axis, slice(start, start + width))] += (highest - lowest) / (len(axes) + 1)


@contextmanager
def _as_floats(array: Any) -> Iterator[Any]:
    """The array itself, or a wider copy that is written back. Either way it stays within its range."""
    lowest, highest, values = float(array.min()), float(array.max()), widened(array)
    yield values
    library_of(values).clip(values, lowest, highest, out=values)
    if values is not array:
        array[...] = values if kind_of(array) == "f" else values.round()


_FAMILIES: dict[Family, Callable[[Any, np.random.Generator], None]] = {
    "mixed_signs": _mixed_signs,
    "negative": partial(_one_sign, factor=-1),
    "larger": partial(_one_sign, factor=_FACTOR),
    "larger_signed": partial(_mixed_signs, factor=_FACTOR),
    "smaller": partial(_scaled, factor=1 / _FACTOR),
    "outliers": _outliers,
    "rising": partial(_trend, rises=True),
    "falling": partial(_trend, rises=False),
    "clusters": _clusters,
    "varying_sizes": lambda array, rng: _scaled(array, rng, 2 ** rng.uniform(-2, 2)),
    "beyond_float16": partial(_scaled, factor=2.0**18),
}
