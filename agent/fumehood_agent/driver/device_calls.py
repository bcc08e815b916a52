"""Calls a Python entry on tensors in a device's memory.

The device runs one call while Python launches the next, so all that Python does between two calls can starve it.
So the arguments are made before the clock starts, and the results are looked at only once all are launched.
"""

import operator
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from fumehood_agent.driver.protocol import Copied
from fumehood_agent.driver.python import PythonCalls
from fumehood_agent.driver.tensors import Tensors

_FORM = operator.attrgetter("dtype", "shape", "device")


class DeviceCalls(PythonCalls):
    _outputs: Tensors

    def __init__(self, function: Callable[..., Any], arrays: Tensors, outputs: Tensors) -> None:
        super().__init__(function, arrays, outputs)
        self._is_reference = outputs is not arrays
        self._to_store: list[Callable[[], None]] = []

    def prepare(self, first: int, end: int, seed: int, around: Callable[..., Any] | None = None) -> Callable[[], None]:
        self._slots = {column: list(self._outputs.slots(column, first, end)) for column in self._layout.outputs}
        return super().prepare(first, end, seed, around)

    def finish(self) -> Copied:
        for store in self._to_store:
            store()
        self._to_store.clear()
        return super().finish()

    def time_copy(self, calls: int) -> float:
        """The seconds that it takes to copy the results of so many calls to their slots."""
        columns, chip = self._layout.outputs, self._outputs.arena.chip
        slots = [list(self._outputs.slots(column, 0, calls)) for column in columns]
        results = [list(map(torch.empty_like, some)) for some in slots]
        chip.flush()
        chip.synchronize()
        began = time.perf_counter()
        for pair in zip(slots, results, strict=True):
            _copy_all(*pair)
        chip.synchronize()
        return time.perf_counter() - began

    def _deliver(self, index: int, results: list[Any], first: int) -> None:
        column, arena = self._layout.outputs[index], self._outputs.arena
        slots = self._slots[column]
        if not (is_usual := self._are_like(slots[0], results)):
            results = [torch.as_tensor(self._outputs.checked(result, column)) for result in results]
        self._held += results
        if self._is_reference:  # it is trusted to have finished, so its results are copied after the clock has stopped
            self._to_store.append(partial(_copy_all, slots, results))
            return
        offsets = np.fromiter(map(torch.Tensor.data_ptr, results), np.int64) - self._outputs.arena_pointer
        if is_usual and arena.can_lend(offsets, column.value.size):
            np.asarray(arena.numbers(self._layout.addresses[index], first, first + len(results)))[:] = offsets
        elif column.value.size:
            arena.chip.synchronize()  # the device may still be computing a result, on any stream
            _copy_all(slots, results)
            self._copied = "each" if self._copied == "each" else "together"

    def _are_like(self, slot: Any, results: list[Any]) -> bool:
        """Whether all are plain contiguous tensors like the slot. It runs on the clock, so it has no Python loop."""
        return (
            set(map(type, results)) == {torch.Tensor}
            and set(map(_FORM, results)) == {_FORM(slot)}
            and all(map(torch.Tensor.is_contiguous, results))
            and not any(map(torch.Tensor.is_neg, results))
            and not (slot.is_complex() and any(map(torch.Tensor.is_conj, results)))
        )


def _copy_all(slots: list[Any], results: list[Any]) -> None:
    """In one launch, but for the types that torch has no such kernel for."""
    if slots[0].dtype in (torch.uint16, torch.uint32, torch.uint64):
        for slot, result in zip(slots, results, strict=True):
            slot.copy_(result)
    else:
        torch._foreach_copy_(slots, results)
