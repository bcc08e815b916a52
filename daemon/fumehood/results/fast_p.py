"""KernelBench's fast_p: the share of all scored cases that are correct, with a speedup strictly above p."""

from fumehood.results.kernels import Outcome, Result


def is_faster_than(case: Outcome, p: float) -> bool:
    """Every speedup is above 0, so fast_0 is the correct rate, whether or not the cases were timed.

    For any other p, a speedup that is withheld does not count, and one within noise is at most 1.
    """
    return case.verdict == "correct" and (p == 0 or (case.scored_speedup or 0) > p)


def fast_p(result: Result, p: float) -> float | None:
    """None if no case was scored."""
    scored = result.summary.scored
    return sum(is_faster_than(case, p) for case in result.cases) / scored if scored else None
