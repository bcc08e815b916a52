"""The buffer process: the buffers of a case whose arrays lie in a device's memory, and the clock of its rounds.

It has a sandbox of its own, because a worker lives long and must not hold a context on a device.
`fumehood.kernels.timing` describes its part in a round.
"""

import statistics
import time
from typing import Any, NamedTuple

import numpy as np

from fumehood_agent.counters import queued_seconds
from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.handoff import Handoff
from fumehood_agent.driver.protocol import LEND_ALIGNMENT, Complaint, Layout, round_up
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.buffers import Buffers
from fumehood_agent.trusted.guards import DeviceGuards
from fumehood_agent.trusted.tolerance import Rules

_PING_GAP = 50e-6  # seconds before each ping, in which the device can turn to another process's work
_PING_SLACK = 100e-6  # seconds of noise that a ping on an idle device may show
_LONGEST_WAIT = 1.0  # seconds, for the device to become idle
_ANONYMOUS = Descriptor(-1)  # for mmap: host memory that no other process needs
_ALIGNED = ~np.uint64(LEND_ALIGNMENT - 1)


class RoundTimes(NamedTuple):
    seconds: float  # on the clock
    driver_seconds: float  # the part in which the device had none of our work, and so could run the driver's
    queued_seconds: float = 0.0  # the part in which this process waited for a core


class _Results:
    """A round's results, wherever in its arena the driver says that they lie."""

    def __init__(self, arena: Arena, destination: Arena, calls: int) -> None:
        self._arena = arena
        self._places = [(destination.address(column, 0), column.value) for column in destination.layout.outputs]
        self._stated = [np.asarray(arena.numbers(offsets, 0, calls)) for offsets in arena.layout.addresses]
        self._used: list[Any] = []

    def copy(self) -> None:
        """It runs on the clock, so it does the least that keeps the copy within the arena."""
        arena = self._arena
        for (address, value), stated in zip(self._places, self._stated, strict=True):
            size = round_up(value.size, LEND_ALIGNMENT)
            self._used.append(offsets := np.minimum(stated, arena.last_offset_for(size)) & _ALIGNED)
            arena.chip.gather(address, value.stride, arena.base, offsets.data, size)

    def check_all_were_in_reach(self) -> None:
        for index, offsets in enumerate(self._used):
            if not np.array_equal(offsets, self._stated[index]):
                raise Complaint("missing_output", f"The array returned as output {index} cannot be read.")


class DeviceBuffers(Buffers):
    """The referee calls its public methods from another process."""

    def allocate(
        self, layout: Layout, rules: Rules, *, with_torch: bool, secret: Descriptor, results: Descriptor
    ) -> Descriptor | None:
        if with_torch:
            from fumehood_agent.driver.tensors import Tensors

            self._kind = Tensors
        device = super().allocate(layout, rules, with_torch=with_torch, secret=secret, results=results)
        self._guards = DeviceGuards(self._secret.arena, self._scratch_for_guards(layout))
        self._idle_ping = statistics.median(self._ping() for _ in range(9))
        return device

    def release_arena(self, number: int) -> None:
        """Its memory is free once its function's process has ended too."""
        self._chip.detach(self._arenas[number].base)

    def poison_outputs(self, number: int, first: int, end: int) -> None:
        """It also waits until the device is idle."""
        super().poison_outputs(number, first, end)
        self._expect_results_in_their_slots(self._outputs_of(number))
        self.wait_until_idle()

    def collect_outputs(self, number: int, first: int, end: int, *, are_answers: bool) -> None:
        """After a round that was not timed. The reference has written its answers to the secret arena itself."""
        if not are_answers:
            results = _Results(self._outputs_of(number), self._results.arena, end)
            results.copy()
            self._chip.synchronize()
            results.check_all_were_in_reach()
            self.check_guards(number, first, end)

    def check_guards(self, number: int, first: int, end: int) -> None:
        """After a timed round, once the function's process has stopped."""
        self._guards.check(self._arenas[number], first, end)

    def time_round(self, number: int, calls: int, handoff: Descriptor, *, collects: bool) -> RoundTimes | None:
        """Our side of a timed round. Returns None if the driver answered the referee without finishing the handoff."""
        results = _Results(self._outputs_of(number), self._results.arena, calls)
        with Handoff(handoff) as driver:
            if not driver.wait():  # ready
                return None
            queued = queued_seconds()
            began = time.perf_counter()  # the clock starts
            self.copy_inputs(number, 0, calls, flush=True)
            handed_over = time.perf_counter()
            driver.tell()  # go
            if not driver.wait():  # done
                return None
            if collects:
                results.copy()
            taken_back = time.perf_counter()
            self._chip.synchronize()
            ended = time.perf_counter()  # the clock stops
            queued = queued_seconds() - queued
            driver.tell()  # over
        results.check_all_were_in_reach()
        # The device is also idle during three launches that these timestamps leave out: ours, the driver's ping, and
        # its first call. A launch and its wait take as long as a ping.
        return RoundTimes(ended - began, taken_back - handed_over + 3 * self._idle_ping, queued)

    def wait_until_idle(self) -> None:
        """Until two pings in a row are quick. A kernel that another process left running would delay them."""
        self._ping()  # the first pays for the switch to our context
        give_up, quick = time.monotonic() + _LONGEST_WAIT, 0
        while quick < 2:
            if time.monotonic() > give_up:
                raise Complaint("busy_device", "It left work running on the device after its calls had ended.")
            quick = quick + 1 if self._ping() <= 3 * self._idle_ping + _PING_SLACK else 0

    def _new_arena(self, layout: Layout, host: Descriptor) -> tuple[Arena, Descriptor | None]:
        device = Descriptor(self._chip.allocate(layout.size + layout.heap))
        self._expect_results_in_their_slots(arena := Arena(self._chip, layout, ArenaFds(host, device)))
        return arena, device

    def _scratch_for_guards(self, layout: Layout) -> Arena:
        scratch = layout.guards_of_one_column()
        fds = ArenaFds(_ANONYMOUS, Descriptor(self._chip.allocate(scratch.size)))
        return Arena(self._chip, scratch, fds)

    def _outputs_of(self, number: int) -> Arena:
        """The reference's arena has no outputs, to save memory: it is trusted to write the answers itself."""
        return self._arenas[number] if self._arenas[number].layout.outputs else self._secret.arena

    def _expect_results_in_their_slots(self, arena: Arena) -> None:
        """A driver overwrites the offset of each result that lies elsewhere in its arena."""
        for column, offsets in zip(arena.layout.outputs, arena.layout.addresses, strict=True):
            slots = np.arange(arena.layout.slots)
            np.asarray(arena.numbers(offsets, 0, len(slots)))[:] = column.offset + column.value.stride * slots

    def _ping(self) -> float:
        began = time.perf_counter() + _PING_GAP
        while time.perf_counter() < began:
            pass
        self._chip.ping()
        self._chip.synchronize()
        return time.perf_counter() - began
