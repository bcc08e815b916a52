"""The untimed set-up: what a problem's `setup` returns, on its way to each kernel."""

import ctypes
import mmap
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from fumehood_agent.driver import native
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import Complaint, Value, dtype_name
from fumehood_agent.weights import table

if TYPE_CHECKING:  # they import torch
    from fumehood_agent.weights.reference import ReferenceWeights
    from fumehood_agent.weights.solution import SolutionWeights


class _Array(NamedTuple):
    """An array of any kind, so that a C kernel needs neither numpy nor torch to read it."""

    value: Value
    data: bytes


def is_array(thing: Any) -> bool:
    return hasattr(thing, "__dlpack__")


def save(values: list[Any], fd: int) -> None:
    with open(fd, "wb", closefd=False) as file:
        pickle.dump([_packed(value) if is_array(value) else _plain(value) for value in values], file)


def load(fd: int) -> list[Any]:
    values: list[Any] = pickle.loads(mmap.mmap(fd, 0, prot=mmap.PROT_READ))
    return values


class Weights:
    """How a process constructs its function. Unless it is told otherwise, it leaves the weights as they are made.

    `fumehood_agent.weights` tells the whole story.
    """

    def __init__(self, *, is_reference: bool = False) -> None:
        """With `is_reference`, the constant weights of a class are varied."""
        self._is_reference = is_reference
        self._reference: ReferenceWeights | None = None
        self._solution: SolutionWeights | None = None
        self._drawn: int | None = None

    def write_table(self, fd: int) -> tuple[int, int]:
        """In the problem's process, after the set-up. Returns the number of weights, and their bytes."""
        table.write_table(weights := self._reference.table if self._reference else [], fd)
        return len(weights), sum(weight.size for weight in weights)

    def write_drawn(self, wanted: list[int], fd: int) -> None:
        assert self._reference is not None
        self._reference.write_drawn(wanted, fd)

    def match(self, make: Callable[[], Any] | None, seed: int, fd: int) -> table.MatchReport:
        """In a kernel's process, before the set-up. `fd` has the table. A native kernel has nothing to `make`."""
        weights = table.read_table(fd)
        if make is None or "torch" not in sys.modules:
            return table.MatchReport([], table.describe(one for one in weights if one.is_needed), [], [])
        from fumehood_agent.weights.solution import SolutionWeights

        self._solution = SolutionWeights(make, weights, seed)
        return self._solution.report

    def take_drawn(self, fd: int) -> None:
        self._drawn = fd

    def construct(self, make: Callable[[], Any], values: int, seed: int, *, is_class: bool) -> Any:
        if solution := self._solution:
            self._solution = None
            made = solution.finish(self._drawn)
            if self._drawn is not None:
                os.close(self._drawn)
            return made
        if not (self._is_reference and is_class and "torch" in sys.modules):
            return make()
        from fumehood_agent.weights.reference import ReferenceWeights

        self._reference = ReferenceWeights()
        return self._reference.construct(make, [one for one in load(values) if isinstance(one, int | float)], seed)


def maker(
    module: ModuleType, name: str, entry: Callable[..., Any], values: int, seed: int, torch_device: str | None
) -> Callable[[], Any]:
    """A class is made from the values, with torch's generator at `seed`. A function gets them through NAME_setup.

    The result reads the file `values` anew at each call, since a constructor may change its arguments. It returns
    what holds the weights: the object, or the function's module.
    """

    def make() -> Any:
        fresh = [_unpacked(one, torch_device) if isinstance(one, _Array) else one for one in load(values)]
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        if isinstance(entry, type):
            return entry(*fresh)
        if setup := getattr(module, f"{name}_setup", None):
            setup(*fresh)
        return module

    return make


def set_up_python(
    module: ModuleType,
    name: str,
    entry: Callable[..., Any],
    values: int,
    seed: int,
    torch_device: str | None,
    weights: Weights,
) -> Callable[..., Any]:
    """Returns what is to be called: the function, or an object of the class."""
    make, is_class = maker(module, name, entry, values, seed, torch_device), isinstance(entry, type)
    made: Callable[..., Any] = weights.construct(make, values, seed, is_class=is_class)
    if not is_class:
        return entry
    torch = sys.modules.get("torch")
    return made.to(torch_device) if torch and torch_device and isinstance(made, torch.nn.Module) else made


def set_up_native(file: str, name: str, values: list[Any], chip: Chip, *, own_memory: bool) -> object:
    """Call NAME_setup, if the library exports it. Returns its arguments, which must stay alive for the kernel."""
    with suppress(Complaint):
        setup = native.load(file, f"{name}_setup")
        arguments = [_c_argument(value, chip, own_memory=own_memory) for value in values]
        setup(*arguments)
        return arguments
    return None


def _plain(value: Any) -> Any:
    return value.item() if type(value).__module__ == "numpy" else value


def _packed(array: Any) -> _Array:
    value = Value(dtype_name(array), tuple(array.shape), scalar=False)
    if hasattr(array, "tobytes"):
        return _Array(value, array.astype(array.dtype.newbyteorder("=")).tobytes())
    on_host = array.cpu().contiguous()
    return _Array(value, bytes((ctypes.c_char * value.size).from_address(on_host.data_ptr())))


def _unpacked(array: _Array, torch_device: str | None) -> Any:
    import numpy as np

    from fumehood_agent.driver.arrays import numpy_dtype

    data = np.frombuffer(bytearray(array.data), np.uint8)
    if torch_device is None:
        return data.view(numpy_dtype(array.value.dtype)).reshape(array.value.shape)
    import torch

    return torch.from_numpy(data).view(getattr(torch, array.value.dtype)).view(array.value.shape).to(torch_device)


def _c_argument(value: Any, chip: Chip, *, own_memory: bool) -> Any:
    if isinstance(value, int | float):
        return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)
    if not isinstance(value, _Array):
        raise TypeError(f"setup() returns a {type(value).__name__}, which C cannot take")
    size = len(value.data)
    host = mmap.mmap(-1, size or 1)
    host.write(value.data)
    aligned = (ctypes.c_char * size).from_buffer(host)
    if not own_memory:
        return aligned
    address = chip.attach(fd := chip.allocate(size or 1), size or 1)
    os.close(fd)
    chip.upload(address, ctypes.addressof(aligned), size)
    return ctypes.c_void_p(address)
