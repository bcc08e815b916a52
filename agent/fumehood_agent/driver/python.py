"""Calls a Python entry, which returns its outputs or writes them to `out`."""

import importlib.util
import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise, repeat
from types import ModuleType
from typing import Any

import numpy as np

from fumehood_agent.driver.arrays import Arrays, copy_of
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import BOOL, COPY_UP_TO, Column, Complaint, Copied

_MOST_PADDING_BYTES = 8 << 20
# On the CPU, small results are stored and freed after every so many calls. Thousands of live results would each cost
# cache misses, whose number depends on the heap's history. Other chips use no batches: storing waits for the device.
_BATCH_CALLS = 64


def load_module(file: str) -> ModuleType:
    path = os.path.abspath(file)
    sys.path[:0] = [os.path.dirname(path), os.getcwd()]
    name = os.path.basename(path).removesuffix(".py")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader  # noqa: PT018
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def find(module: ModuleType, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise Complaint("entry_missing", f"{module.__name__}.py defines no function {name}.")
    return function


def _takes_out(function: Callable[..., Any], inputs: int) -> bool:
    try:
        return "out" in list(inspect.signature(getattr(function, "forward", function)).parameters)[inputs:]
    except ValueError:  # a built-in without a signature
        return False


class PythonCalls:
    """The calls of one round, and the delivery of what they return to where the referee reads it."""

    def __init__(self, function: Callable[..., Any], arrays: Arrays, outputs: Arrays) -> None:
        """`arrays` holds the inputs. `outputs` is another arena only for a reference on a device."""
        self.arrays = arrays
        self._outputs = outputs
        self._function = function
        self._layout = outputs.arena.layout
        self._copied: Copied = "no"
        self._takes_out = _takes_out(function, len(self._layout.inputs))
        self._held: list[Any] = []
        self._last: Any = None
        self._padding: Any = None
        self._known_fresh_up_to = 1  # so many calls in a row have been seen to return distinct buffers
        is_small = all(column.value.size <= COPY_UP_TO for column in self._layout.outputs)
        self._batch = _BATCH_CALLS if is_small and type(arrays.arena.chip) is Chip else self._layout.slots
        # On the host each argument is made just before its call. Made earlier, it would be a cache miss after the
        # eviction. On a device all are made before the clock starts.
        self._list_or_iter: Callable[[Iterable[Any]], Iterable[Any]] = list if arrays.arena.is_on_device else iter

    def release(self) -> None:
        """Free the last round's returned arrays, which have been read by now."""
        self._held.clear()
        self._last = None

    def prepare(self, first: int, end: int, seed: int, around: Callable[..., Any] | None = None) -> Callable[[], None]:
        """Returns a function that makes the calls, each wrapped by `around`. No input is read until it runs."""
        if first == 0:
            self.release()
            self._shift_heap(seed)
            self.arrays.reseed(seed)
        function = around(self._function) if around else self._function
        plans = self._list_or_iter(self._plan(function, start, stop) for start, stop in self._batches(first, end))

        def call() -> None:
            for plan in plans:
                plan(may_share=True)

        return call

    def call_on_copies(self, seed: int) -> None:
        """One call for the first slot, in which each array is an allocation of its own. Its result is dropped."""
        arrays = self.arrays
        arrays.reseed(seed)
        arrays.begin(0, 1)
        arguments = [copy_of(next(iter(self._arguments(column, 0, 1)))) for column in arrays.arena.layout.inputs]
        if self._takes_out:
            outs = tuple(copy_of(next(iter(arrays.slots(column, 0, 1)))) for column in self._layout.outputs)
            self._function(*arguments, out=outs[0] if len(outs) == 1 else outs)
        else:
            self._function(*arguments)

    def finish(self) -> Copied:
        """After the clock has stopped. Returns whether the results were copied while it ran."""
        copied, self._copied = self._copied, "no"
        return copied

    def _batches(self, first: int, end: int) -> Iterable[tuple[int, int]]:
        return pairwise([*range(first, end, self._batch), end])

    def _shift_heap(self, seed: int) -> None:
        """Memory placement can change a kernel's speed by several percent, so the heap is shifted before each round."""
        self._padding = None
        size = min(self._layout.outputs[0].value.size, _MOST_PADDING_BYTES) + seed % 256 * 16
        count = 1 + (seed >> 8) % min(16, 1 + (1 << 20) // (size + 1))  # so that other holes of the heap get filled
        self._padding = [np.empty(size, np.uint8) for _ in range(count)]

    def call_nothing(self, end: int) -> None:
        """An empty round: all of a round's work, with a function that only returns the last real result."""
        last = self._last
        for start, stop in self._batches(0, end):
            self._plan(lambda *_, out=None: last, start, stop)(may_share=False)

    def _plan(self, function: Callable[..., Any], first: int, end: int) -> Callable[..., None]:
        """One batch, as `_call` with all of its arguments but `may_share`."""
        columns = [self._arguments(column, first, end) for column in self.arrays.arena.layout.inputs]
        results: Iterable[Any]
        outs = None
        if self._takes_out:
            slots = [self._outputs.slots(column, first, end) for column in self._layout.outputs]
            outs = list(slots[0] if len(slots) == 1 else zip(*slots, strict=True))
            results = (
                out if (result := function(*arguments, out=out)) is None else result
                for out, arguments in zip(outs, zip(*columns, strict=True) if columns else repeat(()), strict=False)
            )
        else:
            results = map(function, *columns) if columns else (function() for _ in range(first, end))
        return partial(self._call, results, outs, first, end)

    def _call(self, results: Iterable[Any], outs: list[Any] | None, first: int, end: int, *, may_share: bool) -> None:
        """Iterating over `results` makes the calls. With `may_share`, two calls might return the same buffer."""
        layout = self._layout
        self.arrays.begin(first, end)
        must_copy = may_share and end - first > self._known_fresh_up_to
        returned = self._copy_each(results) if must_copy else list(results)
        if len(returned) < end - first:
            raise RuntimeError("the function raised StopIteration")
        if outs and all(map(operator.is_, returned, outs)):
            self._outputs.written(first, end)
            return
        self._last = returned[-1]
        is_plain = len(layout.outputs) == 1 and type(self._last) is not tuple
        for index, column in enumerate([returned] if is_plain else zip(*map(self._split, returned), strict=True)):
            self._deliver(index, list(column), first)

    def _arguments(self, column: Column, first: int, end: int) -> Iterable[Any]:
        if not column.value.scalar:
            return self._list_or_iter(self.arrays.slots(column, first, end))
        numbers = self.arrays.arena.numbers(column, first, end)
        return map(bool, numbers) if column.value.dtype == BOOL else numbers

    def _copy_each(self, results: Iterable[Any]) -> list[Any]:
        """Copy each result before the next call, until it is known that calls share no buffer."""
        arrays, originals, copies = self.arrays, [], []
        self._copied = "each"
        for result in results:
            arrays.arena.chip.synchronize()
            originals.append(parts := self._split(result))
            copies.append(tuple(map(arrays.copy_of_result, parts)))
            arrays.arena.chip.synchronize()
        owners = {(index, arrays.identity(part)) for parts in originals for index, part in enumerate(parts)}
        if len(originals) > 1 and len(owners) == len(originals) * len(self._layout.outputs):
            self._known_fresh_up_to = len(originals)
        return copies

    def _split(self, result: Any) -> Sequence[Any]:
        wanted = len(self._layout.outputs)
        several = type(result) is tuple or (wanted > 1 and isinstance(result, list | tuple))
        parts = result if several else (result,)
        if len(parts) != wanted:
            raise Complaint("wrong_shape", f"returned {len(parts)} outputs, expected {wanted}")
        return parts

    def _deliver(self, index: int, results: list[Any], first: int) -> None:
        arrays, column = self._outputs, self._layout.outputs[index]
        # The device may still be computing a result, on any stream. Waiting only before a copy lets the rest of this
        # method overlap with that work.
        wait = arrays.arena.chip.synchronize
        if column.value.size <= COPY_UP_TO:
            wait()
            arrays.store(column, first, results)
            return
        addresses = arrays.arena.numbers(self._layout.addresses[index], 0, self._layout.slots)
        for slot, result in enumerate(results, first):
            array = arrays.checked(result, column)
            if arrays.needs_conversion(array, column.value):
                wait()
            array, address = arrays.lendable(array, column.value)
            if address:
                addresses[slot] = address
                self._held.append(array)
            else:
                wait()
                arrays.put(column, slot, array)
