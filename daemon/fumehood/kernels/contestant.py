"""A function in a sandbox, as the referee handles it: stopped, except while the clock runs."""

import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fumehood.kernels.endings import failure_of
from fumehood.kernels.link import Link
from fumehood.kernels.table import Table
from fumehood.results.kernels import Failure
from fumehood_agent.driver import protocol
from fumehood_agent.driver.protocol import ROUND


class Contestant:
    def __init__(self, link: Link, table: Table, is_python: bool, seat: int | None = None) -> None:
        """Its loading is not timed, and ends before it can see any input."""
        self.link = link
        self.session = link.session
        self.is_python = is_python
        self.calls = 1  # in a round
        self.samples: list[float] = []
        self.empty_round = 0.0
        self.seat = table.new_seat() if seat is None else seat
        self._table = table
        self._on_device = self.session.spec.device is not None
        layout, arena = table.layout, table.arenas[self.seat]
        self.session.allow_memory(layout.size + layout.slots * sum(column.value.size for column in layout.outputs))
        link.ask("prepare", layout.fields(), fds=arena)
        if len(arena) == 1 and (memory := self.session.open_memory()) is not None:
            table.ask("read_results_from", self.seat, memory)

    def play(self, seed: int, are_answers: bool) -> float:
        """A round. Returns the seconds on the clock."""
        seconds = self._round(self.calls, partial(self.call, 0, self.calls, seed), are_answers)
        return seconds + self._time_while_stopped()

    def answer(self, first: int, end: int, seed: int) -> float:
        """For the reference: further calls, which are not timed."""
        self._table.ask("poison", self.seat, first, end)
        self._table.ask("deliver", self.seat, first, end, False)
        seconds = self.call(first, end, seed)
        self._table.ask("collect", self.seat, first, end, True)
        return seconds + self._time_while_stopped()

    def play_empty(self, other: "Contestant") -> float:
        """What a round of the other's costs without its function. On a device, a call's cost is no delay."""
        if self._on_device:
            return self._round(other.calls, partial(self.call, 0, 0, 0), are_answers=False)
        self._table.chip.flush()
        return self.call(0, other.calls, 0, protocol.CALL_EMPTY_PYTHON if other.is_python else protocol.CALL_EMPTY_C)

    def play_by_events(self, seed: int) -> float | None:
        """A round that the device's own clock times. The figure is the contestant's word."""
        said: list[Any] = []

        def call() -> float:
            said.append(self.link.ask("time_by_events", self.calls, seed))
            return 0.0

        self._round(self.calls, call, are_answers=False)
        return said[0] if isinstance(said[0], float) and 0 < said[0] < math.inf else None

    def play_sampled(self, seed: int, every: float) -> None:
        """A round in which the agent keeps looking at where it is."""

        def call() -> float:
            self.link.exchange(protocol.CALL + ROUND.pack(0, self.calls, seed), sample_every=every)
            return 0.0

        self._round(self.calls, call, are_answers=False)

    def repeat(self, calls: int, seed: int) -> None:
        """An untimed round, whose outputs are results and not answers."""
        self._round(calls, partial(self.call, 0, calls, seed), are_answers=False)

    def call(self, first: int, end: int, seed: int, order: bytes = protocol.CALL) -> float:
        """The seconds from before the sandbox may run until all of it is known to have stopped again.

        On a single core, nothing of the sandbox can run while the referee or the agent does, so their CPU
        time is left out. On several it could, and theirs stays in.
        """
        message = order + ROUND.pack(first, end, seed)
        ours = self.session.harness_seconds if len(os.sched_getaffinity(0)) == 1 else float
        began = time.perf_counter() - ours()
        self.link.exchange(message)
        return -ours() + time.perf_counter() - began  # in this order, so that no more is left out than was counted

    def _round(self, calls: int, call: Callable[[], float], are_answers: bool) -> float:
        """Stopping a process stops nothing on a device, so there the clock also runs while the arrays are moved."""
        self._table.ask("poison", self.seat, 0, calls)
        began = time.perf_counter()
        self._table.ask("deliver", self.seat, 0, calls, True)
        seconds = call()
        self._table.ask("collect", self.seat, 0, calls, are_answers)
        return time.perf_counter() - began if self._on_device else seconds

    def _time_while_stopped(self) -> float:
        self.session.watch()
        woke, stray = self.session.account()
        if self.session.ending:
            raise failure_of(self.session, "run")
        if woke:
            detail = "It ran while the referee had stopped it, which would be work off the clock."
            raise Failure("rejected", "run", "ran_off_the_clock", detail)
        return stray
