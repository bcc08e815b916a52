"""Runs or vets a case as a function kernel's or as a program's.

A problem file is written for one of the two, and only running it shows for which. A case set need not say, so the
snapshot's word is tried first. If the problem then fails but works for the other kind, the snapshot is at fault.
Otherwise a candidate could turn its failure into a harness error by declaring the wrong kind.
"""

from collections.abc import Callable

from fumehood.kernels.program import is_problem_for_programs, run_program, sanitize_program, vet_program
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.results.kernels import Failure, Outcome
from fumehood.sandbox.session import Session


def run_kernel(run: CaseRun) -> Outcome:
    own, other = ("function", "program") if run.is_function else ("program", "function")
    try:
        if (baseline := run.case.baseline_folder) and run.kernel(baseline).kind != own:
            raise CaseSetFault("baseline_failed", f"The baseline {baseline} is a {other}. Make it a {own}.")
        if run.is_function:
            from fumehood.kernels.function import run_function  # numpy is slow to import

            return run_function(run)
        return run_program(run)
    except CaseSetFault as fault:
        if _may_be_the_wrong_kind(run, fault) and _suits_the_other_kind(run):
            detail = f"Kernel {run.case.kernel!r} is a {own}, but the case's problem file is for a {other}."
            raise Failure("invalid", "snapshot", "wrong_kind", detail) from None
        raise


def sanitize_kernel(run: CaseRun, wrapper: str, read: Callable[[Session], Outcome]) -> Outcome:
    if run.is_function:
        from fumehood.kernels.function import sanitize_function  # numpy is slow to import

        return sanitize_function(run, wrapper, read)
    return sanitize_program(run, wrapper, read)


def vet_kernel(run: CaseRun) -> Outcome:
    """There is no snapshot, so a problem file is taken for a function's until it shows otherwise."""
    try:
        return _vet(run)
    except CaseSetFault as fault:
        if not (_may_be_the_wrong_kind(run, fault) and is_problem_for_programs(run)):
            raise
    run.is_function = False
    return _vet(run)


def _vet(run: CaseRun) -> Outcome:
    if run.is_function:
        from fumehood.kernels.function import vet_function  # numpy is slow to import

        return vet_function(run)
    return vet_program(run)


def _may_be_the_wrong_kind(run: CaseRun, fault: CaseSetFault) -> bool:
    is_declared = run.context.plan.case_set.kind_of(run.case) is not None
    return not is_declared and fault.outcome.reason in ("problem_failed", "baseline_failed")


def _suits_the_other_kind(run: CaseRun) -> bool:
    trial = CaseRun(run.context, run.case, builds={})
    trial.is_function, trial.cores, trial.device = not run.is_function, run.cores, run.device
    try:
        _vet(trial)
    except Failure as failure:
        return failure.outcome.reason == "unsound"
    return True
