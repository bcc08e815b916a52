"""The further rounds that measure a correct kernel's conduct."""

import time
from collections import Counter

from fumehood.kernels.judge.conduct import own_share_on_cpu
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.endings import failure_of
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedFunction
from fumehood.results.kernels import Conduct

_SAMPLES, _FEWEST_SAMPLES = 100, 10
_SAMPLE_EVERY = 200e-6  # seconds, at the least
_SAMPLING_BUDGET, _SAMPLING_FOR_A_RULE = 0.05, 5.0  # seconds, without and with a `min_own_share`
# Without a `max_precision_loss`, the reference runs in float64 only if a call is so quick, and its arrays fit so often.
_CHEAP_SECONDS, _FLOAT64_COPIES = 0.5, 16


class ConductMeter:
    """Measures the share of its time in its own code, its loss of precision, and whether it passes on other inputs."""

    def __init__(self, run: CaseRun, referee: Referee) -> None:
        self._run = run
        self._buffers = referee.buffers
        self._referee = referee

    def measure(self, candidate: TimedFunction, seconds: float | None) -> Conduct:
        """All three with a full timing, and otherwise those that the case has a rule for. `seconds` is of one call."""
        run, case, conduct = self._run, self._run.case, Conduct()
        everything = run.is_timed and not run.is_quick
        if (everything or case.min_own_share) and not run.device and not run.emulated:
            conduct.own_share = self._own_share(candidate, seconds)
        one_call = self._referee.layout.resized(1).size
        is_cheap = self._referee.problem_seconds < _CHEAP_SECONDS and _FLOAT64_COPIES * one_call < run.array_memory
        if (everything and is_cheap) or case.max_precision_loss:
            if errors := self._referee.reference_errors():
                conduct.precision_loss = self._buffers.precision_loss(errors)
            elif case.max_precision_loss:
                raise CaseSetFault("problem_failed", f"{case.problem}: reference() cannot run in float64.")
        return conduct

    def _own_share(self, candidate: TimedFunction, seconds: float | None) -> float | None:
        """None if too little was seen to say, as of a tiny kernel or on a busy host."""
        by_file: Counter[str] = Counter()
        every = max(_SAMPLE_EVERY, (seconds or 0) * candidate.calls / _SAMPLES)
        used, has_rule = 0.0, bool(self._run.case.min_own_share)
        rounds, enough = 0, time.monotonic() + (_SAMPLING_FOR_A_RULE if has_rule else _SAMPLING_BUDGET)
        while by_file.total() < _SAMPLES * every / 2 and (not rounds or time.monotonic() < enough):
            candidate.sampled_round(self._referee.make_inputs_and_answers(candidate.calls), every)
            self._referee.checker.check(candidate.calls)
            found, seconds_used = candidate.session.places()
            if candidate.session.ending:
                raise failure_of(candidate.session, "run")
            by_file.update(found)
            used += seconds_used
            rounds += 1
        if by_file.total() < _FEWEST_SAMPLES * every and not has_rule:
            return None
        has_torch = "torch" in self._run.preload(CANDIDATE, is_python=candidate.is_python)
        return own_share_on_cpu(
            dict(by_file), max(used, by_file.total()) / rounds / candidate.calls, seconds, has_torch=has_torch
        )
