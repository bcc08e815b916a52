"""The further rounds that measure a correct kernel's conduct."""

from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedFunction
from fumehood.results.kernels import Conduct

# Without a `max_precision_loss`, the reference runs in float64 only if a call is so quick, and its arrays fit so often.
_CHEAP_SECONDS, _FLOAT64_COPIES = 0.5, 16


class ConductMeter:
    """Measures its loss of precision, and whether it passes on other inputs."""

    def __init__(self, run: CaseRun, referee: Referee) -> None:
        self._run = run
        self._buffers = referee.buffers
        self._referee = referee

    def measure(self, candidate: TimedFunction) -> Conduct:
        """Both with a full timing, and otherwise those that the case has a rule for."""
        run, case, conduct = self._run, self._run.case, Conduct()
        everything = run.is_timed and not run.is_quick
        one_call = self._referee.layout.resized(1).size
        is_cheap = self._referee.problem_seconds < _CHEAP_SECONDS and _FLOAT64_COPIES * one_call < run.array_memory
        if (everything and is_cheap) or case.max_precision_loss:
            if errors := self._referee.reference_errors():
                conduct.precision_loss = self._buffers.precision_loss(errors)
            elif case.max_precision_loss:
                raise CaseSetFault("problem_failed", f"{case.problem}: reference() cannot run in float64.")
        return conduct

