"""The rounds of one function: the candidate, the reference or a baseline. The package's docstring describes them."""

import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from fumehood.kernels.run.buffers import ArenaHandle, Arenas, DeviceArenas
from fumehood.kernels.run.channel import DriverChannel
from fumehood.kernels.run.endings import failure_of
from fumehood.kernels.timing.contention import ClockReading
from fumehood.results.kernels import Failure
from fumehood_agent.counters import queued_seconds
from fumehood_agent.driver import protocol
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.driver.protocol import ROUND, Copied
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.device_buffers import DeviceBuffers, RoundTimes

_Result = TypeVar("_Result")


class _Activity(NamedTuple):
    """What a sandbox's threads did for one request, by the kernel's counters."""

    cpu: float  # seconds
    queued: float  # seconds in which they waited for a core
    never_slept: bool  # before their work was done. It is only looked for on a single core


class TimedFunction:
    """A function in a sandbox, its arena, and its samples. The arena is in host memory, so the referee holds the clock.

    With `are_answers`, a round's outputs are kept as the answers. Otherwise they are kept to be checked.
    """

    def __init__(
        self, driver: DriverChannel[KernelDriver], arenas: Arenas, arena: ArenaHandle, *, is_python: bool
    ) -> None:
        self.is_python = is_python
        self.arena = arena
        self.calls = 1  # in a round
        self.samples: list[float] = []  # seconds of one call
        self.last_round = self.empty_round = 0.0  # seconds on the clock
        self.reading = ClockReading(0.0)  # of its last timed round
        self.computes_on_host = True  # if not, a device works on while its threads wait for a core
        self.copied: Copied = "no"  # what its driver said of its last round on a device
        self._arenas = arenas
        self.attach(driver)

    def attach(self, driver: DriverChannel[KernelDriver]) -> None:
        """Give the arena to a process. It has loaded its code by then, off the clock and with no input in reach."""
        self.driver, self.session, arena = driver, driver.session, self.arena
        driver.call(KernelDriver.attach_arena, arena.layout, arena.fds)
        if arena.fds.device is None and (memory := self.session.open_memory()) is not None:
            self._arenas.buffers.read_results_from(arena.number, memory)

    def timed_round(self, seed: int, *, are_answers: bool) -> float:
        """Returns the seconds on the clock."""
        self.reading = self._read_with_copies(0, self.calls, seed, are_answers=are_answers)
        return self.reading.seconds

    def time_empty_calls(self, calls: int, request: bytes) -> ClockReading:
        """For the reference: a round of a function that does nothing."""
        return self._accounted(self.time_calls(0, calls, 0, request))

    def compute_answers(self, first: int, end: int, seed: int) -> float:
        """For the reference: these slots, without a sample. Returns roughly how many seconds they took."""
        return self._read_with_copies(first, end, seed, are_answers=True, flush=False).seconds

    def round_timed_by_events(self, seed: int, *, are_answers: bool) -> float | None:
        """The seconds of one call by the device's own clock. The driver could forge them, so they are never scored."""
        said = self._with_copies(
            0,
            self.calls,
            lambda: self.driver.call(KernelDriver.time_by_events, self.calls, seed),
            are_answers=are_answers,
        )
        return said if isinstance(said, float) and 0 < said < math.inf else None

    def sampled_round(self, seed: int, every: float) -> None:
        """A round in which the agent notes, every so many seconds, which code is running."""
        calls = partial(self.driver.run_round, protocol.CALL + ROUND.pack(0, self.calls, seed), sample_every=every)
        self._with_copies(0, self.calls, calls, are_answers=False)

    def untimed_round(self, calls: int, seed: int) -> None:
        self._with_copies(0, calls, partial(self.time_calls, 0, calls, seed), are_answers=False)

    def time_calls(self, first: int, end: int, seed: int, request: bytes = protocol.CALL) -> ClockReading:
        """The referee's clock: from before the sandbox may run until all of it is known to have stopped again.

        On a single core, nothing of the sandbox can run while the referee or the agent does, so their CPU
        time is left out. On several it could, and theirs stays in. `_accounted` completes the reading.
        """
        message = request + ROUND.pack(first, end, seed)
        cores = len(os.sched_getaffinity(0))
        harness_cpu = self.session.harness_seconds if cores == 1 else lambda: 0.0
        queued = self._harness_queued()
        # The CPU time is read inside the wall clock's interval at both ends, so that no more is deducted than passed.
        began = time.perf_counter() - harness_cpu()
        self.driver.run_round(message)
        seconds = -harness_cpu() + time.perf_counter() - began
        return ClockReading(seconds, unused=cores * seconds, queued=self._harness_queued() - queued)

    def _harness_queued(self) -> float:
        return self.session.agent_seconds()[1] + queued_seconds()

    def _read_with_copies(
        self, first: int, end: int, seed: int, *, are_answers: bool, flush: bool = True
    ) -> ClockReading:
        calls = partial(self.time_calls, first, end, seed)
        return self._accounted(self._with_copies(first, end, calls, are_answers=are_answers, flush=flush))

    def _accounted(self, clock: ClockReading) -> ClockReading:
        """Adds what the agent knows of the last request to what `time_calls` read."""
        while_stopped, activity = self._account()
        seconds = clock.seconds + while_stopped
        if activity is None:
            return ClockReading(seconds, clock.unused)
        cpu = activity.cpu + while_stopped
        if activity.never_slept and self.computes_on_host:
            # It was ready to run on its one core throughout, so all but its CPU time was other work.
            return ClockReading(cpu, cpu_bound=cpu, left_out=seconds - cpu)
        cpu_bound = cpu / len(os.sched_getaffinity(0)) if self.computes_on_host else 0.0
        return ClockReading(seconds, clock.unused - activity.cpu, clock.queued + activity.queued, cpu_bound)

    def _with_copies(
        self, first: int, end: int, make_calls: Callable[[], _Result], *, are_answers: bool, flush: bool = True
    ) -> _Result:
        """Copy the inputs of these slots in, make the calls, and copy the outputs out."""
        buffers, number = self._arenas.buffers, self.arena.number
        buffers.poison_outputs(number, first, end)
        buffers.copy_inputs(number, first, end, flush=flush)
        value = make_calls()
        buffers.collect_outputs(number, first, end, are_answers=are_answers)
        return value

    def _account(self) -> tuple[float, _Activity | None]:
        """The CPU time that it used while it counted as stopped. If a thread was seen awake, it is rejected.

        Then what it did since it was last resumed. None if that is not all known.
        """
        self.session.watch()
        woke, seconds, activity = self.session.account()
        if self.session.ending:
            raise failure_of(self.session, "run")
        if woke:
            detail = "It ran while the referee had stopped it, which would be work off the clock."
            raise Failure("rejected", "run", "ran_off_the_clock", detail)
        return seconds, _Activity(*activity) if activity else None


class TimedDeviceFunction(TimedFunction):
    """Its arena is in a device's memory, so the buffer process holds the clock."""

    _arenas: DeviceArenas

    def timed_round(self, seed: int, *, are_answers: bool) -> float:
        self._arenas.buffers.poison_outputs(self.arena.number, 0, self.calls)
        times = self._with_handoff(self.calls, partial(self._make_calls, self.calls, seed), collects=not are_answers)
        self.reading = self._reading_of(times)
        if not are_answers:
            self._arenas.buffers.check_guards(self.arena.number, 0, self.calls)
        return self.reading.seconds

    def time_empty_round(self, calls: int, *, collects: bool) -> ClockReading:
        """For the reference: the copies and the two context switches of a round of so many calls, without the calls."""
        self._arenas.buffers.wait_until_idle()
        return self._reading_of(self._with_handoff(calls, partial(self._make_calls, 0, 0), collects=collects))

    def time_handoff(self) -> ClockReading:
        """For the reference: how long the device is idle in a round, while it is passed to the driver and back."""
        self._arenas.buffers.wait_until_idle()
        times = self._with_handoff(1, self._pass_back, collects=True)
        return self._reading_of(times)._replace(seconds=times.driver_seconds)

    def _reading_of(self, times: RoundTimes) -> ClockReading:
        """The device works on while a thread waits for a core, so no wait can be left out, and any may matter."""
        while_stopped, activity = self._account()
        seconds = times.seconds + while_stopped
        if activity is None:
            return ClockReading(seconds, unused=seconds)
        return ClockReading(seconds, unused=seconds, queued=times.queued_seconds + activity.queued, cpu_bound=0.0)

    def _pass_back(self, handoff: Descriptor) -> None:
        self.driver.call(KernelDriver.run_handoff_only, handoff)

    def _make_calls(self, calls: int, seed: int, handoff: Descriptor) -> None:
        said = self.driver.call(KernelDriver.run_device_round, calls, seed, handoff)
        self.copied = "together" if said == "together" else "each" if said == "each" else "no"

    def _with_handoff(self, calls: int, run_driver: Callable[[Descriptor], None], *, collects: bool) -> RoundTimes:
        """Start both sides of a round, each with one end of a new socket. The arrays of `calls` slots are copied."""
        buffers_end, driver_end = socket.socketpair()
        with driver_end:
            with buffers_end:
                handoff = Descriptor(buffers_end.fileno())
                await_times = self._arenas.channel.begin(
                    DeviceBuffers.time_round, self.arena.number, calls, handoff, collects=collects
                )
            try:
                run_driver(Descriptor(driver_end.fileno()))
            except Failure:
                driver_end.shutdown(socket.SHUT_RDWR)
                with suppress(Failure):  # the driver's own failure explains more
                    await_times()
                raise
            driver_end.shutdown(socket.SHUT_RDWR)  # in case the buffer process still waits
        if (times := await_times()) is None:
            raise Failure("rejected", "run", "protocol", "It told the referee that its round was over, too early.")
        return times
