"""fast_p without the solutions that leave the work to a library."""

from collections import Counter
from collections.abc import Iterable

from fumehood.results.fast_p import is_faster_than
from fumehood.results.kernels import Outcome

PS = (0, 0.5, 0.8, 1, 1.5, 2)  # the speedups p for which fast_p is given


def ran_own_code(case: Outcome) -> bool:
    """It takes evidence. Otherwise a candidate would gain by making its share unmeasurable."""
    return case.whose_code in ("own", "mixed")


def is_faster_by_own_code(case: Outcome, p: float) -> bool:
    return is_faster_than(case, p) and ran_own_code(case)


def can_tell_own_code(cases: Iterable[Outcome]) -> bool:
    """False for programs, and for results that were stored before every function case said whose code ran."""
    correct = [case for case in cases if case.verdict == "correct"]
    return not correct or any(case.whose_code for case in correct)


class FastTally:
    """Counts the cases that earn each fast_p, with any code and with their own."""

    def __init__(self) -> None:
        self._any: Counter[float] = Counter()
        self._own: Counter[float] = Counter()
        self._is_timed = self._can_tell = False

    def add(self, case: Outcome) -> None:
        self._any.update(p for p in PS if is_faster_than(case, p))
        self._own.update(p for p in PS if is_faster_by_own_code(case, p))
        self._is_timed |= bool(case.timing or case.speedup)
        self._can_tell |= bool(case.whose_code)

    def shares(self, scored: int) -> tuple[dict[str, float], dict[str, float]]:
        """A summary's `fast_p` and `own_fast_p`. A figure is left out if it would be 0 only for want of a measure."""
        none_correct = not self._any[0]
        ps = (PS if self._is_timed or none_correct else PS[:1]) if scored else ()
        own = {f"{p:g}": self._own[p] / scored for p in ps if self._can_tell or none_correct}
        return {f"{p:g}": self._any[p] / scored for p in ps}, own
