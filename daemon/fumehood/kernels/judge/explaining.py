"""Further rounds for a candidate that has failed, which make its verdict name the cause."""

from fumehood.kernels.check.checker import with_family
from fumehood.kernels.check.precision import LowerPrecision, tf32_failure
from fumehood.kernels.run.case_run import CaseSetFault
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedFunction
from fumehood.results.kernels import Failure
from fumehood_agent.trusted.families import Draw

_MOST_ROUNDINGS = 32  # an error of more units of a shorter type's last place is not put down to that type


def with_precision_explained(failure: Failure, referee: Referee, candidate: TimedFunction) -> Failure:
    """A kernel of a lower precision often fails the tolerance before it meets the inputs that are built to show it."""
    found = failure
    if failure.outcome.reason == "mismatch" and (size := referee.buffers.largest_answer()):
        share = (failure.outcome.max_error or 0) / size
        draws = [draw for draw in referee.stress.draws if draw.bits and share <= _MOST_ROUNDINGS * 2.0**-draw.bits]
        try:
            for draw in draws:
                referee.run_draw(candidate, draw)
                referee.checker.precision.examine(0, draw)
        except Failure as other:
            found = other if isinstance(other, LowerPrecision) else failure
    if isinstance(found, LowerPrecision) and found.may_be_tf32 and not _overflows(referee, candidate):
        return tf32_failure()
    return found


def with_family_found(failure: Failure, draws: list[Draw], referee: Referee, candidate: TimedFunction) -> Failure:
    """After a round with all these draws ended the candidate's process. `candidate` is a new one."""
    for draw in draws:
        try:
            referee.run_draw(candidate, draw)
        except Failure as again:
            return with_family(again, draw) if again.outcome.verdict == failure.outcome.verdict else failure
    return failure


def _overflows(referee: Referee, candidate: TimedFunction) -> bool:
    """TF32 and float16 have the same fraction, but only the first has float32's range."""
    try:
        for draw in referee.stress.that_count([Draw(referee.seeds.for_draw("range"), ("beyond_float16",))]):
            referee.run_draw(candidate, draw)
            referee.buffers.check_candidate(0, 1, is_stress=True)
    except CaseSetFault:
        return False
    except Failure as failure:
        return failure.outcome.reason != "mismatch"
    return False
