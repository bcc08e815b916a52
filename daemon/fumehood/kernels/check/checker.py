"""Checks the candidate's results of one round, and excuses the errors that rounding alone could have made."""

import numpy as np

from fumehood.kernels.check.precision import PrecisionCheck
from fumehood.kernels.check.probing import MOST_PLACES, Probe
from fumehood.kernels.run.case_run import CaseRun
from fumehood.results.kernels import Failure
from fumehood_agent.driver.protocol import DTYPES
from fumehood_agent.trusted.buffers import Buffers
from fumehood_agent.trusted.families import DESCRIPTIONS, Draw

_FEWEST_NUDGES, _MOST_NUDGES = 2, 8  # each in both directions
# An output does not count on stress inputs on which rounding can change more than this share of it by this much.
_UNSTABLE_SHARE, _UNSTABLE_CHANGE = 0.01, 0.1


class Checker:
    def __init__(self, run: CaseRun, buffers: Buffers, probe: Probe) -> None:
        self._run = run
        self._buffers = buffers
        self._probe = probe
        self.precision = PrecisionCheck(run.case, probe)

    def check(self, calls: int, draws: dict[int, Draw] | None = None) -> None:
        """`draws` are the stress inputs of some neighbouring slots. The other slots have the usual inputs."""
        draws = draws or {}
        start = min(draws, default=calls)
        for first, end in ((0, start), (start + len(draws), calls)):
            if first < end:
                self._check_usual(first, end)
        for slot, draw in draws.items():
            if draw.bits:
                self.precision.examine(slot, draw)
            try:
                self._check_call(slot, is_stress=True)
            except Failure as failure:
                raise with_family(failure, draw) from None

    def _check_usual(self, first: int, end: int) -> None:
        try:
            self._buffers.check_candidate(first, end)
        except Failure as failure:
            if failure.outcome.reason != "mismatch" or not self._run.case.vet:
                raise
            for slot in self._buffers.failing_slots(first, end):
                self._check_call(slot, is_stress=False)

    def _check_call(self, slot: int, *, is_stress: bool) -> None:
        try:
            self._buffers.check_candidate(slot, slot + 1, is_stress=is_stress)
        except Failure as failure:
            if failure.outcome.reason != "mismatch" or not self._is_rounding(slot, is_stress=is_stress):
                raise

    def _is_rounding(self, slot: int, *, is_stress: bool) -> bool:
        """Whether the reference's own answers move as far as the results are off, when its inputs' last bits change.

        That happens where large terms cancel, and at a threshold or a tie.
        """
        outputs = self._probe.outputs
        suspects = self._buffers.suspects(slot, max(1, MOST_PLACES // 2 // len(outputs)), is_stress=is_stress)
        found = [some for some in suspects if some is not None]
        if len(found) < len(outputs):
            return False
        pairs = zip(found, outputs, strict=True)
        if not is_stress and any(some.places and not DTYPES[output.dtype].rtol for some, output in pairs):
            return False  # on the usual inputs, integers are exact
        others = self._probe.spread_places(MOST_PLACES // 2)
        places = [some.places + more for some, more in zip(found, others, strict=True)]
        sizes = [np.abs(sample.answers) for sample in self._buffers.sample(slot, others)] if is_stress else []
        errors = [np.array(some.errors) for some in found]
        for number in range(_MOST_NUDGES):
            before = sum(map(np.count_nonzero, errors))
            for sign in (1, -1):
                for index, noise in enumerate(self._probe.noise(slot, places, number, sign)):
                    at_suspects, elsewhere = np.split(noise, [len(errors[index])])
                    usual = 0.0  # a whole number is excused only where it moves itself
                    if DTYPES[outputs[index].dtype].rtol and elsewhere.size:
                        does_not_count = is_stress and _is_unstable(elsewhere, sizes[index], outputs[index].dtype)
                        usual = np.inf if does_not_count else float(np.median(elsewhere))
                    errors[index][errors[index] <= np.maximum(at_suspects, usual)] = 0
                if not any(map(np.any, errors)):
                    return True
            if number + 1 >= _FEWEST_NUDGES and sum(map(np.count_nonzero, errors)) == before:
                break
        return False


def with_family(failure: Failure, draw: Draw) -> Failure:
    """The same failure, which now says on which stress inputs it happened."""
    words = f"On inputs {DESCRIPTIONS[draw.family]} (family {draw.family}): {failure.outcome.detail}"
    failure.outcome = failure.outcome.model_copy(update={"detail": words, "input_family": draw.family})
    return failure


def _is_unstable(noise: np.ndarray, sizes: np.ndarray, dtype: str) -> bool:
    if not (finite := sizes[np.isfinite(sizes) & (sizes > 0)]).size:
        return False
    share = max(_UNSTABLE_CHANGE, 10 * DTYPES[dtype].rtol)
    return bool(np.mean(noise > share * (sizes + np.median(finite))) > _UNSTABLE_SHARE)
