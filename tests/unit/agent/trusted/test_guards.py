import os

import numpy as np
import pytest

from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.arrays import numpy_dtype
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import DTYPES, Complaint, Layout, Strictness, Value
from fumehood_agent.trusted.buffers import host_memory
from fumehood_agent.trusted.guards import DeviceGuards, Guards

SLOTS = 3


class Round:
    """One input and one output, with their guards. With `on_device`, a second mapping is the device's memory."""

    def __init__(self, dtype, count, on_device=False):
        value = Value(dtype, (count,), scalar=False)
        layout = Layout([value], [value], SLOTS, strictness=Strictness(guards=True))
        self.chip, self.on_device, self.count, self.dtype = Chip(), on_device, count, numpy_dtype(dtype)
        self.chip.attach, self.kept = self.attach, []
        secret, self.arena = self.new_arena(layout), self.new_arena(layout)
        scratch = self.new_arena(layout.guards_of_one_column())
        self.guards = DeviceGuards(secret, scratch) if on_device else Guards(secret)
        self.guards.write(self.arena, 0, SLOTS)
        (self.x,), (self.y,) = layout.inputs, layout.outputs
        self.chip.copy(self.arena.address(self.x, 0), secret.address(self.x, 0), value.stride * SLOTS)

    def attach(self, fd, size):
        self.kept.append(memory := np.zeros(size, np.uint8))
        return memory.ctypes.data

    def new_arena(self, layout):
        arena = Arena(self.chip, layout, ArenaFds(fd := host_memory(layout.size), fd if self.on_device else None))
        os.close(fd)
        return arena

    def element(self, column, slot, index):
        memory = self.kept[1] if self.on_device else self.arena.host
        return np.ndarray(1, self.dtype, memory, column.start(slot) + index * self.dtype.itemsize)

    def complaint(self):
        try:
            self.guards.check(self.arena, 0, SLOTS)
        except Complaint as complaint:
            return complaint.args[1]


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("count", [0, 1, 16, 17, 1001, 1 << 16])
def test_each_side_of_each_slot_is_guarded(count, on_device):
    for slot in range(SLOTS):
        for name, index, side in (("x", -2, "before the start of input"), ("y", count + 1, "past the end of output")):
            round = Round("float32", count, on_device)
            for inside in {0, count - 1} if count else ():
                round.element(getattr(round, name), slot, inside)[:] = 1
            assert round.complaint() is None
            round.element(getattr(round, name), slot, index)[:] = 1
            assert f"8 bytes {side} 0" in round.complaint()


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_inputs_guard_never_maps_onto_an_outputs(dtype):
    for operation in (lambda x: x, lambda x: x + x, lambda x: x * x, abs, np.zeros_like, np.ones_like):
        round = Round(dtype, 5)
        with np.errstate(all="ignore"):
            read = round.element(round.x, 1, 5)
            assert DTYPES[dtype].kind not in "fc" or np.isnan(read).all()
            round.element(round.y, 1, 5)[:] = operation(read)
        assert "past the end of output 0" in round.complaint()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_accumulating_into_a_guard_shows(dtype):
    round = Round(dtype, 5)
    with np.errstate(all="ignore"):
        round.element(round.y, 0, 5)[:] += 0
    assert "past the end of output 0" in round.complaint()


@pytest.mark.parametrize("size", [0, 1, 64, 65, 192, 193, 256, 4096, 100_000, 1 << 30])
def test_slots_stay_aligned_and_guards_stay_small(size):
    value = Value("uint8", (size,), scalar=False)
    assert value.stride % (64 if size <= 64 else 256) == 0
    assert 64 <= value.guard < 4096
