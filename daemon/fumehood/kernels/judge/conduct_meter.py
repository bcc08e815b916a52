"""The further rounds that measure a correct kernel's conduct."""

from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedFunction
from fumehood.results.kernels import Failure

# Without a `max_precision_loss`, the reference runs in float64 only if a call is so quick, and its arrays fit so often.
_CHEAP_SECONDS, _FLOAT64_COPIES = 0.5, 16


def precision_loss(run: CaseRun, referee: Referee) -> float | None:
    """It is measured with a full timing if that is cheap, and whenever the case has a rule for it."""
    case, one_call = run.case, referee.layout.resized(1).size
    is_cheap = referee.problem_seconds < _CHEAP_SECONDS and _FLOAT64_COPIES * one_call < run.array_memory
    if not case.max_precision_loss and not (run.is_timed and not run.is_quick and is_cheap):
        return None
    if errors := referee.reference_errors():
        return referee.buffers.precision_loss(errors)
    if case.max_precision_loss:
        raise CaseSetFault("problem_failed", f"{case.problem}: reference() cannot run in float64.")
    return None


def is_right_on_other_inputs(referee: Referee, candidate: TimedFunction) -> bool | None:
    """For a candidate that has passed. None if it met no such inputs. It runs last, since the candidate may crash."""
    stress = referee.stress
    try:
        for draw in stress.only_measured:
            referee.run_draw(candidate, draw)
            referee.checker.check(1, {0: draw})
    except Failure as failure:
        if failure.outcome.verdict in ("rejected", "harness_error"):
            raise
        return False
    return True if any(not draw.bits for draw in (*stress.only_measured, *stress.draws)) else None
