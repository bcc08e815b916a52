"""Guard bytes: they lie before and after each array of an arena, and a kernel that changes one wrote out of bounds.

    | guard | slot 0 | guard | slot 1 | guard | ...

The bytes between two slots serve both. Guards are written and checked off the clock.
"""

import random
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fumehood_agent.driver.arena import Arena
from fumehood_agent.driver.protocol import DTYPES, LEND_ALIGNMENT, Column, Complaint, overrun_detail, round_up

_FLOAT8_NAN = {"float8_e4m3fn": 0x7F, "float8_e5m2": 0x7D}  # too narrow for a payload


class _Overrun(NamedTuple):
    nearest: int  # bytes from the array: 1 is the byte next to it
    is_before: bool
    farthest: int
    column: Column


class Guards:
    """For arenas in host memory. `first` and `end` are a range of slots."""

    def __init__(self, secret: Arena) -> None:
        self._secret = secret
        self._secret_slots = 0  # that have their guards

    def write(self, arena: Arena, first: int, end: int) -> None:
        """After the outputs were poisoned, and before the inputs are copied in."""
        if not arena.layout.strictness.guards:
            return
        self._write_secret(end)
        for column in _arrays(arena.layout.inputs):
            self._write(arena, column, first, first)
        for column in arena.layout.outputs:
            self._write(arena, column, first, end)

    def check(self, arena: Arena, first: int, end: int) -> None:
        """Complain if a guard of these slots has changed. A long overrun reaches others, so the nearest is named."""
        if not arena.layout.strictness.guards:
            return
        overruns = []
        for column in _arrays(arena.layout.inputs + arena.layout.outputs):
            changed = self._read(arena, column, first, end) != _pattern(column)
            if changed.any():
                overruns.append(_overrun(changed, column))
        if overruns:
            found = min(overruns, key=lambda overrun: overrun.nearest)
            value, _, number, is_output = found.column
            array = f"{'output' if is_output else 'input'} {number} ({value.dtype}, shape {value.shape})"
            distance = round_up(found.farthest, DTYPES[value.dtype].itemsize)
            detail = overrun_detail("wrote", array, distance, is_before=found.is_before)
            raise Complaint("out_of_bounds", detail)

    def _write_secret(self, end: int) -> None:
        """The guard after an input is copied with it, so the secret arena holds it. Unused slots take no memory."""
        if end > self._secret_slots:
            for column in _arrays(self._secret.layout.inputs):
                self._write(self._secret, column, self._secret_slots, end)
            self._secret_slots = end

    def _write(self, arena: Arena, column: Column, first: int, end: int) -> None:
        _on_host(arena, column, first, end)[:] = _pattern(column)

    def _read(self, arena: Arena, column: Column, first: int, end: int) -> Any:
        return _on_host(arena, column, first, end)


class DeviceGuards(Guards):
    """A device copies only aligned pieces, so each piece is a guard and up to 15 bytes of the array before it."""

    def __init__(self, secret: Arena, scratch: Arena) -> None:
        """`scratch` has room for one column's pieces, as `Layout.guards_of_one_column` gives it."""
        super().__init__(secret)
        self._scratch = scratch
        self._start = scratch.layout.outputs[0].offset
        if secret.layout.strictness.guards:
            self._write_secret(secret.layout.slots)  # now, since a piece would overwrite the end of an input

    def _write(self, arena: Arena, column: Column, first: int, end: int) -> None:
        super()._write(arena, column, first, end)  # a numpy kernel's outputs are uploaded from there, with their guards
        piece, pattern = self._pieces(column, 1)[0], _pattern(column)
        piece[:], piece[-len(pattern) :] = 0xFF if DTYPES[column.value.dtype].kind in "fc" else pattern[0], pattern
        chip, source, same = arena.chip, self._scratch.base + self._start, np.zeros(end - first + 1, np.uint64)
        chip.upload(source, self._scratch.host_base + self._start, len(piece))
        chip.gather(arena.address(column, first) - len(piece), column.value.stride, source, same.data, len(piece))
        chip.synchronize()

    def _read(self, arena: Arena, column: Column, first: int, end: int) -> Any:
        pieces, scratch = self._pieces(column, end - first + 1), self._scratch
        width = pieces.shape[1]
        offsets = column.offset - width + column.value.stride * np.arange(first, end + 1, dtype=np.uint64)
        arena.chip.gather(scratch.base + self._start, width, arena.base, offsets.data, width)
        arena.chip.synchronize()
        arena.chip.download(scratch.host_base + self._start, scratch.base + self._start, pieces.nbytes)
        return pieces[:, -column.value.guard :]

    def _pieces(self, column: Column, count: int) -> Any:
        """In the host's part of the scratch arena."""
        width = column.value.guard + column.value.size % LEND_ALIGNMENT
        return np.ndarray((count, width), np.uint8, self._scratch.host, self._start)


def _arrays(columns: list[Column]) -> list[Column]:
    return [column for column in columns if not column.value.scalar]


def _on_host(arena: Arena, column: Column, first: int, end: int) -> Any:
    """A row for the guard before each of these slots, and one for the guard after the last."""
    guard, stride = column.value.guard, column.value.stride
    return np.ndarray((end - first + 1, guard), np.uint8, arena.host, column.start(first) - guard, (stride, 1))


@lru_cache(maxsize=256)
def _pattern(column: Column) -> Any:
    """What each guard of this column holds. It differs between columns, so copying one guard to another shows.

    Floats are signalling NaNs. One that is read spoils a result, and any arithmetic on one changes it, even `+= 0`.
    Other types avoid the bytes 0, 1 and 255, which kernels often write.
    """
    name, dtype = column.value.dtype, DTYPES[column.value.dtype]
    rng, size = random.Random(2 * column.number + column.is_output), column.value.guard
    width = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if name in _FLOAT8_NAN and not column.is_output:
        return np.full(size, _FLOAT8_NAN[name], np.uint8)
    if dtype.kind not in "fc" or width == 1:
        return np.frombuffer(rng.randbytes(size), np.uint8) % 100 + 2
    if width > 8:  # all ones are a NaN in each format of long double
        return np.frombuffer((bytes([2 + column.is_output]) + b"\xff" * (width - 1)) * (size // width), np.uint8)
    # The exponent is all ones, and the fraction's top bit is clear. Its lowest says whether this is an output.
    exponent = (1 << 8 * width - 1) - (1 << dtype.fraction_bits)
    payload = rng.randrange(2, 1 << dtype.fraction_bits - 1, 2) + column.is_output
    return np.full(size // width, exponent | payload, f"u{width}").view(np.uint8)


def _overrun(changed: Any, column: Column) -> _Overrun:
    """`changed` has a row for each guard. Only the first and the last row have an array on just one side."""
    places = np.flatnonzero(changed.any(axis=0))
    low, high, size = int(places[0]), int(places[-1]), changed.shape[1]
    is_before = bool(changed[0].any()) if changed[0].any() != changed[-1].any() else size - high < low + 1
    if is_before:
        return _Overrun(size - high, is_before, size - low, column)
    return _Overrun(low + 1, is_before, high + 1, column)
