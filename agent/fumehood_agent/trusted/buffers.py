"""Owns the input and answer buffers, copies them to and from a kernel's, and compares results.

It runs no submitted code. `fumehood.kernels.timing` describes its part in a round.
"""

import ctypes
import fcntl
import math
import os
import secrets
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.arrays import Arrays
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.protocol import COPY_UP_TO, DTYPES, Column, Complaint, Layout
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.compare import OutputComparison, Suspects
from fumehood_agent.trusted.guards import Guards
from fumehood_agent.trusted.guesses import guesses_for
from fumehood_agent.trusted.tolerance import Rules, Tolerance, default_rtol
from fumehood_agent.trusted.values import has_nan, subscript, values_at

_NAN = 0xFF  # in every byte, of every type of float


class Sample(NamedTuple):
    """Some of a call's results and their answers, at the same places. Complex numbers give their absolute values."""

    results: list[float]
    answers: list[float]


def host_memory(size: int) -> Descriptor:
    """Its size is sealed. Otherwise a kernel could shrink it, and so crash the trusted process that has it mapped."""
    fd = os.memfd_create("arena", os.MFD_ALLOW_SEALING | os.MFD_CLOEXEC)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
    return Descriptor(fd)


class Buffers:
    """The buffers of one case, for arrays in host memory. This object lives in the referee's own process.

    It has two arenas that no kernel can reach. The secret arena holds a round's inputs and the reference's answers.
    The results arena holds a copy of a kernel's results, which the kernel can no longer change. Each function also has
    an arena of its own, which the methods name by its `number`. `first` and `end` are a range of slots.
    """

    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._kind = Arrays
        self._arenas: list[Arena] = []
        self._last_used: list[OutputComparison] = []
        self._process_memories: dict[int, int] = {}  # descriptors, by the arena's number

    def allocate(
        self, layout: Layout, rules: Rules, *, with_torch: bool, secret: Descriptor, results: Descriptor
    ) -> Descriptor | None:
        """Make the two private arenas in this host memory. Returns the secret one's device memory, if it has any."""
        self._layout = layout
        outputs = [column.value for column in layout.outputs]
        arena, device = self._new_arena(layout.resized(layout.slots), secret)
        self._secret = self._kind(arena)
        self._guards = Guards(arena)
        self._results = self._kind(self._new_arena(Layout([], outputs, layout.slots), results)[0])
        # One comparison for each output. The case set's own code has its own, so that its errors are kept apart.
        self._of_candidate, self._of_case_set = (
            [OutputComparison(Tolerance(rules, default_rtol(value, layout, rules))) for value in outputs]
            for _ in range(2)
        )
        return device

    def add_arena(self, layout: Layout, host: Descriptor) -> Descriptor | None:
        """For one function. Arenas are numbered from 0. Returns its device memory, if it has any."""
        arena, device = self._new_arena(layout, host)
        self._arenas.append(arena)
        return device

    def read_results_from(self, number: int, process_memory: int) -> None:
        """On the host, a large returned array is read from the stopped process, through its /proc/PID/mem."""
        self._process_memories[number] = process_memory

    def poison_outputs(self, number: int, first: int, end: int) -> None:
        """So that an output that is not written fails. Floats become NaN, and other types get a random byte."""
        arena, byte = self._outputs_of(number), 2 + secrets.randbelow(253)
        for column, addresses in zip(arena.layout.outputs, arena.layout.addresses, strict=True):
            filler = _NAN if DTYPES[column.value.dtype].kind in "fc" else byte
            self._chip.fill(arena.address(column, first), filler, column.value.stride * (end - first))
            ctypes.memset(arena.address(addresses, first), 0, 8 * (end - first))
        self._guards.write(self._arenas[number], first, end)

    def copy_inputs(self, number: int, first: int, end: int, *, flush: bool) -> None:
        """From the secret arena to a function's. With `flush`, the caches are emptied afterwards."""
        arena = self._arenas[number]
        for column, place in zip(self._layout.inputs, arena.layout.inputs, strict=True):
            copy, size = ctypes.memmove if column.value.scalar else self._chip.copy, column.value.stride * (end - first)
            copy(arena.address(place, first), self._secret.arena.address(column, first), size)
        if flush:
            self._chip.flush()
        self._chip.synchronize()

    def collect_outputs(self, number: int, first: int, end: int, *, are_answers: bool) -> None:
        """Copy a function's outputs to the results arena, or the reference's answers to the secret one."""
        arena, kept = self._arenas[number], (self._secret if are_answers else self._results).arena
        if not are_answers:
            self._guards.check(arena, first, end)
        for index, (column, place) in enumerate(zip(self._layout.outputs, kept.layout.outputs, strict=True)):
            if column.value.size <= COPY_UP_TO:
                size = column.value.stride * (end - first)
                self._chip.copy(kept.address(place, first), arena.address(column, first), size)
                continue
            for slot, lent in enumerate(arena.numbers(self._layout.addresses[index], first, end).tolist(), first):
                if not self._fetch(number, column, slot, lent, kept.address(place, slot)):
                    raise Complaint("missing_output", f"The array returned as output {index} cannot be read.")

    def keep_answers(self, calls: int) -> None:
        """Copy the answers to the results arena, to be compared with the next answers."""
        for answers, place in zip(self._layout.outputs, self._results.arena.layout.outputs, strict=True):
            size = answers.value.stride * calls
            self._chip.copy(self._results.arena.address(place, 0), self._secret.arena.address(answers, 0), size)
        self._chip.synchronize()

    def answers_have_nan(self, calls: int) -> bool:
        return any(map(has_nan, self._outputs(self._secret, 0, calls)))

    def check_candidate(self, first: int, end: int, *, is_stress: bool = False) -> None:
        """Compare the results with the answers, and complain of a mismatch. Stress inputs take one slot at a time."""
        self._check(self._for_candidate(is_stress=is_stress), first, end)

    def check_baseline(self, calls: int) -> None:
        """The same for the results of a baseline, or for earlier answers of the reference."""
        self._check(self._of_case_set, 0, calls)

    def largest_errors(self) -> tuple[float, float]:
        """The candidate's so far, on the usual inputs: absolute and relative."""
        seen = self._of_candidate
        return max(one.max_error for one in seen), max(one.max_relative_error for one in seen)

    def largest_answer(self) -> float:
        """Roughly, of the call or the round that was checked last."""
        return max((comparison.tolerance.largest for comparison in self._last_used), default=0.0)

    def failing_slots(self, first: int, end: int) -> list[int]:
        pairs = zip(self._of_candidate, self._pairs(first, end), strict=True)
        return sorted({first + call for comparison, pair in pairs for call in comparison.failing_calls(*pair)})

    def suspects(self, slot: int, most: int, *, is_stress: bool) -> list[Suspects | None]:
        """For each output of a call."""
        pairs = zip(self._for_candidate(is_stress=is_stress), self._pairs(slot, slot + 1), strict=True)
        return [comparison.suspects(*pair, most) for comparison, pair in pairs]

    def sample(self, slot: int, places: list[list[int]]) -> list[Sample]:
        """For each output of a call."""
        samples = []
        for pair, some in zip(self._pairs(slot, slot + 1), places, strict=True):
            both = (values_at(array, some) for array in pair)
            samples.append(
                Sample(*((abs(one) if one.dtype.kind == "c" else one).astype(float).tolist() for one in both))
            )
        return samples

    def forget_sizes(self) -> None:
        """Forget the outputs' typical size, before vetting tries another kind of input."""
        for comparison in self._of_case_set:
            comparison.tolerance.forget_size()

    def allow_rounding(self, noise: list[float], rtols: list[float]) -> None:
        """For each output: what rounding alone may change a typical value by, and what a serial sum may lose."""
        for comparisons in (self._of_candidate, self._of_case_set):
            for comparison, amount, rtol in zip(comparisons, noise, rtols, strict=True):
                comparison.tolerance.noise = amount
                comparison.tolerance.allow_rtol(rtol)

    def passing_guesses(self, calls: int, so_far: list[list[str]]) -> list[list[str]]:
        """For each output, the names of the guesses that pass in this round, among those that passed `so_far`.

        One guess is the previous round's answers, which must be in the results arena. This round's are left there.
        """
        inputs = self._arrays(self._secret, self._layout.inputs, 0, calls)
        passing = []
        for index, (earlier, expected) in enumerate(self._pairs(0, calls)):
            earlier, expected, comparison = earlier.reshape(-1), expected.reshape(-1), self._of_case_set[index]
            count = self._layout.outputs[index].value.count
            alike = {n: array.reshape(-1) for n, array in inputs.items() if self._layout.inputs[n].value.count == count}
            guesses = guesses_for(expected, earlier, alike) if count else {"zeros": expected.__getitem__}
            names = so_far[index] if so_far else guesses
            accepted = {name for name in names if comparison.accepts(guesses[name], expected)}
            accepted |= {"zeros"} if comparison.tolerance.is_all_noise else set()  # which fail only by chance
            passing.append([name for name in names if name in accepted])
        self.keep_answers(calls)
        return passing

    def tighten(self, outputs: list[int]) -> bool:
        """Scale the tolerances of these outputs to their size. Returns whether that made any of them tighter."""
        for index in outputs:
            self._of_candidate[index].tolerance.tighten()
        return sum(self._of_case_set[index].tolerance.tighten() for index in outputs) > 0

    def is_all_noise(self) -> bool:
        """Whether some output is no larger than what rounding alone may change it by."""
        return any(comparison.tolerance.is_all_noise for comparison in self._of_case_set)

    def precision_loss(self, reference_errors: list[float]) -> float | None:
        """The candidate's distance from the reference, over the reference's from the truth. Never below 1."""
        losses = []
        for column, seen, error in zip(self._layout.outputs, self._of_candidate, reference_errors, strict=True):
            bits = DTYPES[column.value.dtype].fraction_bits
            if bits and seen.squared_values:
                rounding = math.sqrt(seen.squared_values / seen.sampled) * 2.0**-bits / 4
                losses.append(max(1.0, math.sqrt(seen.squared_errors / seen.sampled) / max(error, rounding)))
        return max(filter(math.isfinite, losses), default=None)

    def _for_candidate(self, *, is_stress: bool) -> list[OutputComparison]:
        if not is_stress:
            return self._of_candidate
        pairs = zip(self._of_candidate, self._layout.outputs, strict=True)
        return [OutputComparison(usual.tolerance.for_stress(column.value.dtype)) for usual, column in pairs]

    def _check(self, comparisons: list[OutputComparison], first: int, end: int) -> None:
        self._last_used = comparisons
        for index, (got, expected) in enumerate(self._pairs(first, end)):
            comparisons[index].check(got, expected, partial(self._place, index))

    def _pairs(self, first: int, end: int) -> list[tuple[Any, Any]]:
        results, answers = (self._outputs(arrays, first, end) for arrays in (self._results, self._secret))
        return list(zip(results, answers, strict=True))

    def _new_arena(self, layout: Layout, host: Descriptor) -> tuple[Arena, Descriptor | None]:
        return Arena(self._chip, layout, ArenaFds(host)), None

    def _outputs_of(self, number: int) -> Arena:
        return self._arenas[number]

    def _fetch(self, number: int, column: Column, slot: int, lent: int, destination: int) -> bool:
        """Copy one result from its slot, or from the address `lent` in its process. Returns whether it could."""
        if not lent:
            self._chip.copy(destination, self._arenas[number].address(column, slot), column.value.size)
            return True
        remaining = memoryview((ctypes.c_char * column.value.size).from_address(destination)).cast("B")
        with suppress(OSError, OverflowError, KeyError):
            while remaining and (count := os.preadv(self._process_memories[number], [remaining], lent)):
                remaining, lent = remaining[count:], lent + count
        return not remaining

    def _outputs(self, arrays: Arrays, first: int, end: int) -> list[Any]:
        return list(self._arrays(arrays, arrays.arena.layout.outputs, first, end).values())

    def _arrays(self, arrays: Arrays, columns: list[Column], first: int, end: int) -> dict[int, Any]:
        if type(arrays) is Arrays:
            arrays.arena.download(columns, first, end)
        return {n: arrays.view(column)[first:end] for n, column in enumerate(columns) if not column.value.scalar}

    def _place(self, output: int, index: int) -> str:
        shape = self._layout.outputs[output].value.shape
        name = f"output {output}" if len(self._layout.outputs) > 1 else "output"
        return name + subscript(index % math.prod(shape), shape)
