"""Runs the reference again on one call's inputs with their last bits changed, to learn what rounding does to it."""

import secrets

import numpy as np

from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.problem import Description, ProblemProcess
from fumehood_agent.driver.protocol import DTYPES, Layout
from fumehood_agent.trusted.buffers import Buffers, Sample
from fumehood_agent.trusted.families import Change, Nudge, Shrinking
from fumehood_agent.trusted.tolerance import serial_rtol
from fumehood_agent.trusted.values import sample_step

MOST_PLACES = 1024  # of all outputs together, so that their values fit in one message
# The "reach" of rounding: it is taken to do what a change of the inputs by that share does. In float32 that is 256
# units of the last place, far more than honest kernels differ by. In a short type it is only four.
_REACH_PER_RTOL, _FEWEST_UNITS = 0.3, 4
_MOST_REACH, _MOST_STATED_REACH = 2.0**-5, 0.02  # the first is bfloat16's, and holds for float8 too
_SHRINKING = Shrinking(run=4096, share=0.01)
_NUDGES_IN_A_REACH = 8  # a nudge is smaller, and its effect is multiplied, since a single one can be small by chance


class Probe:
    """Places are flat indices, in a list for each output."""

    def __init__(
        self, run: CaseRun, buffers: Buffers, problem: ProblemProcess, layout: Layout, described: Description
    ) -> None:
        self._buffers = buffers
        self._problem = problem
        self.has_few_values = layout.has_few_values
        self.uses_torch = described.uses_torch
        self.outputs = [column.value for column in layout.outputs]
        self.continuous_inputs = {index: layout.inputs[index].value for index in described.continuous}
        case, inputs = run.case, [value.dtype for value in self.continuous_inputs.values()]
        # A case that allows a lower precision, by name or by its tolerance, allows the rounding of that precision.
        allowed = [*filter(None, [case.lowest_type]), *(inputs if case.tolerance_is_ceiling else [])]
        stated = 0 if case.tolerance_is_ceiling else min(case.rtol or 0, _MOST_STATED_REACH)
        least = max([stated, *map(_reach_of, allowed)])
        self._reaches = [_reach_of(output.dtype) and max(_reach_of(output.dtype), least) for output in self.outputs]
        units = [2.0 ** -DTYPES[dtype].fraction_bits for dtype in inputs]
        self._step = max([*units, *(reach / _NUDGES_IN_A_REACH for reach in (*self._reaches, *map(_reach_of, inputs)))])

    def spread_places(self, most: int, *, at_random: bool = False) -> list[list[int]]:
        """Evenly over each output."""
        places, each = [], max(1, most // len(self.outputs))
        for output in self.outputs:
            step = 1 if output.count <= each else sample_step(output.count + each - 1, each)
            places.append(list(range(secrets.randbelow(step) if at_random else 0, output.count, step)))
        return places

    def sample(self, slot: int, places: list[list[int]]) -> list[Sample]:
        return self._buffers.sample(slot, places)

    def movements(self, slot: int, change: Change, places: list[list[int]]) -> list[np.ndarray]:
        """How far each answer moves. Zero where that is not known."""
        moved = self._problem.surviving(lambda: self._problem.movements(slot, change, places))
        return [np.nan_to_num(some, posinf=0, neginf=0) for some in moved or [[0.0] * len(some) for some in places]]

    def noise(self, slot: int, places: list[list[int]], number: int = 0, sign: int = 1) -> list[np.ndarray]:
        """What rounding could change each answer by, going by one nudge. A whole number that moves could be any."""
        if not self.continuous_inputs:
            return [np.zeros(len(some)) for some in places]
        movements = self.movements(slot, Nudge(sign * self._step, number), places)
        return [
            np.abs(moved) * reach / self._step if reach else np.where(moved, np.inf, 0)
            for reach, moved in zip(self._reaches, movements, strict=True)
        ]

    def serial_rtols(self) -> list[float]:
        """For each output, what a serial sum may lose. It is 0 unless the output depends on a long one.

        The sum's length is taken to be an input's longest axis, or its number of values for each one of the output.
        """
        inputs = self.continuous_inputs.values()
        axis = max((length for value in inputs for length in value.shape), default=0)
        count = max((value.count for value in inputs), default=0)
        rtols = [serial_rtol(output.dtype, max(axis, count / max(1, output.count))) for output in self.outputs]
        if all(rtol <= DTYPES[output.dtype].rtol for rtol, output in zip(rtols, self.outputs, strict=True)):
            return [0.0] * len(rtols)
        places = self.spread_places(MOST_PLACES)
        found = zip(rtols, self.movements(0, _SHRINKING, places), self.sample(0, places), strict=True)
        return [rtol if _is_a_sum(moved, sample.answers) else 0.0 for rtol, moved, sample in found]

    def typical_noise(self, calls: int) -> list[float]:
        """For each output, over the first calls of the last round."""
        places = self.spread_places(MOST_PLACES)
        by_output = zip(*(self.noise(slot, places) for slot in range(calls)), strict=True)
        medians = [float(np.median(np.concatenate(some))) if some[0].size else 0.0 for some in by_output]
        return [median if median < np.inf else 0.0 for median in medians]


def _is_a_sum(moved: np.ndarray, answers: list[float]) -> bool:
    """If half of the inputs shrink a little, a sum moves. A maximum does not, nor half of an elementwise output."""
    has_moved = np.abs(moved) > _SHRINKING.share / 20 * np.abs(answers)
    return bool(has_moved.sum() > 0.75 * len(answers))


def _reach_of(dtype: str) -> float:
    """It is 0 for whole numbers."""
    known = DTYPES[dtype]
    reach = max(known.rtol * _REACH_PER_RTOL, _FEWEST_UNITS * 2.0**-known.fraction_bits)
    return min(reach, _MOST_REACH) if known.rtol else 0.0
