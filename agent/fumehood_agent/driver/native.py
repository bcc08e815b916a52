"""Calls a C entry: the inputs in order, then one pointer for each output."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.protocol import FLOAT, Column, Complaint, Copied


def load(file: str, name: str) -> Any:
    library = ctypes.PyDLL(os.path.abspath(file))  # PyDLL saves releasing the GIL around each call
    try:
        function = library[name]
    except AttributeError:
        raise Complaint("entry_missing", f'{file} exports no {name}. In C++, declare it extern "C".') from None
    function.restype = None
    return function


def empty_function() -> Any:
    function = ctypes.PyDLL(None)["labs"]  # which ignores any further arguments
    function.restype = None
    return function


class NativeCalls:
    """The calls of one round, with no Python bytecode between them."""

    def __init__(self, function: Any, arena: Arena) -> None:
        self._function = function
        self._arena = arena
        self._columns = arena.layout.inputs + arena.layout.outputs
        function.argtypes = [_c_type(column) for column in self._columns]

    def prepare(self, first: int, end: int, seed: int, around: Callable[..., Any] | None = None) -> Callable[[], Any]:
        """Returns a function that makes the calls, each wrapped by `around`. No input is read until it runs."""
        function = around(self._function) if around else self._function
        # Each argument is made just before its call. Made earlier, it would be a cache miss after the eviction.
        return partial(deque, map(function, *(self._arguments(column, first, end) for column in self._columns)), 0)

    def call_on_copies(self, seed: int) -> None:
        """One call for the first slot, in which each array is an allocation of its own."""
        arena = self._arena

        def argument(column: Column) -> object:
            if column.value.scalar:
                return arena.numbers(column, 0, 1)[0]
            return arena.chip.duplicate(arena.address(column, 0), column.value.size)

        self._function(*map(argument, self._columns))

    def finish(self) -> Copied:
        return "no"

    def _arguments(self, column: Column, first: int, end: int) -> Iterable[object]:
        if column.value.scalar:
            return self._arena.numbers(column, first, end)
        return range(self._arena.address(column, first), self._arena.address(column, end), column.value.stride)


def _c_type(column: Column) -> type:
    if not column.value.scalar:
        return ctypes.c_void_p
    return ctypes.c_double if column.value.dtype == FLOAT else ctypes.c_int64
