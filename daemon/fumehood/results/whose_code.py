"""fast_p without the solutions that leave the work to a library."""

from collections.abc import Iterable

from fumehood.results.fast_tally import COUNTS_AS_OWN
from fumehood.results.kernels import Outcome


def ran_own_code(case: Outcome) -> bool:
    return case.whose_code in COUNTS_AS_OWN


def is_faster_by_own_code(case: Outcome, p: float) -> bool:
    return case.is_faster_than(p) and ran_own_code(case)


def can_tell_own_code(cases: Iterable[Outcome]) -> bool:
    """False for programs, and for results that were stored before every function case said whose code ran."""
    correct = [case for case in cases if case.verdict == "correct"]
    return not correct or any(case.whose_code for case in correct)
