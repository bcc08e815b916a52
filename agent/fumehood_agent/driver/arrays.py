"""The arena as numpy arrays. Other kinds of array override what differs."""

from collections.abc import Iterable
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.protocol import DTYPES, Column, Complaint, DtypeRule, Value, dtype_name

_DOUBLES = {"float32": "float64", "complex64": "complex128"}


@cache
def numpy_dtype(name: str) -> "np.dtype[Any]":
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (it teaches numpy these names)
    return np.dtype(name)


def strides_of(value: Value) -> list[int]:
    """Of a column, in bytes. The first is from one slot to the next."""
    strides, step = [], DTYPES[value.dtype].itemsize
    for length in reversed(value.shape):
        strides.append(step)
        step *= max(length, 1)
    return [value.stride, *strides[::-1]]


def copy_of(value: Any) -> Any:
    """Of an array or a tensor. A number is its own copy."""
    return value.copy() if isinstance(value, np.ndarray) else value.clone() if hasattr(value, "clone") else value


def is_plain(result: Any) -> bool:
    """Whether it is a Python number, or a list of them. Those have no dtype."""
    while type(result) in (list, tuple) and result:
        result = result[0]
    return type(result) in (bool, int, float, complex, list, tuple)


def one_of_each_dtype(results: list[Any]) -> Iterable[Any]:
    """It runs on the clock, so it has no Python loop."""
    dtypes = map(getattr, results, repeat("dtype"), map(type, results))
    return dict(zip(dtypes, results, strict=True)).values()


def _check_form(array: Any, column: Column, rule: DtypeRule) -> None:
    shape, dtype, value, index = tuple(array.shape), dtype_name(array), column.value, column.number
    if dtype == "object" and shape == () and array.item() is None:
        raise Complaint("wrong_type", f"output {index} is None. Return it, or take an `out` parameter.")
    if shape != value.shape:
        raise Complaint("wrong_shape", f"output {index} has shape {shape}, expected {value.shape}")
    given, wanted = DTYPES[dtype].kind if dtype in DTYPES else "?", DTYPES[value.dtype].kind
    is_allowed = {
        "exact": dtype == value.dtype,
        "or_double": dtype in (value.dtype, _DOUBLES.get(value.dtype)),
        "kind": given == wanted or (given in "iub" and wanted in "iufc"),
    }
    if not is_allowed[rule]:
        remedy = f"Return {value.dtype}, as the reference does."
        raise Complaint("wrong_type", f"output {index} has type {dtype}, expected {value.dtype}. {remedy}")


class Arrays:
    """Gives a Python kernel its arguments, and takes its results. For an arena on a device, both are host copies."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.view = cache(self._view)

    def reseed(self, seed: int) -> None:
        """Give the function's own randomness, such as dropout, the same start as the reference's."""

    def begin(self, first: int, end: int) -> None:
        """Called before the function is, for these slots."""
        self.arena.download(self.arena.layout.inputs, first, end)

    def slots(self, column: Column, first: int, end: int) -> Iterable[Any]:
        """One array for each slot, made lazily. Made earlier, each would be a cache miss after the eviction."""
        view = self.view(column)[first:end]
        return view if view.ndim > 1 else (view[slot, ...] for slot in range(len(view)))

    def written(self, first: int, end: int) -> None:
        """The function has filled its `out`."""
        self.arena.upload(self.arena.layout.outputs, first, end)

    def adopt(self, result: Any) -> Any:
        """What the function returned, as something with a shape and a dtype."""
        return np.asarray(result)

    def checked(self, result: Any, column: Column) -> Any:
        """The same, once it is known to have the shape and the dtype of this output."""
        rule = self.arena.layout.dtype_rule(column)
        if is_plain(result):
            if rule == "exact":
                detail = (
                    f"output {column.number} is a Python {type(result).__name__}. Return a {column.value.dtype} tensor."
                )
                raise Complaint("wrong_type", detail)
            rule = "kind"
        _check_form(array := self.adopt(result), column, rule)
        return array

    def copy_of_result(self, result: Any) -> Any:
        """A Python number stays one."""
        array = self.adopt(result)
        return array.tolist() if is_plain(result) else copy_of(array)

    def identity(self, result: Any) -> int:
        """Equal for results that share their memory."""
        return int(result.ctypes.data) if isinstance(result, np.ndarray) else id(result)

    def put(self, column: Column, slot: int, array: Any) -> None:
        self.view(column)[slot] = array
        self.arena.upload([column], slot, slot + 1)

    def store(self, column: Column, first: int, results: list[Any]) -> None:
        """Copy small results to their slots, all at once."""
        for result in one_of_each_dtype(results):
            self.checked(result, column)
        try:
            together = np.array(results)
        except ValueError:
            raise Complaint("wrong_shape", f"output {column.number} changes shape between calls") from None
        self.view(column)[first : first + len(results)] = together
        self.arena.upload([column], first, first + len(results))

    def needs_conversion(self, array: Any, value: Value) -> bool:
        """Whether `lendable` will read it on the device."""
        return False

    def lendable(self, array: Any, value: Value) -> tuple[Any, int]:
        """The array, contiguous and of the right type; and the address at which to read it, or 0 to copy it."""
        array = np.ascontiguousarray(array, numpy_dtype(value.dtype))
        return array, 0 if self.arena.is_on_device else array.ctypes.data

    def _view(self, column: Column) -> Any:
        """A column as one array, whose first axis is the slot."""
        value, arena = column.value, self.arena
        shape = (arena.layout.slots, *value.shape)
        return np.ndarray(shape, numpy_dtype(value.dtype), arena.host, column.offset, strides_of(value))
