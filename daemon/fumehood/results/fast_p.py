"""KernelBench's fast_p: the share of all scored cases that are correct, with a speedup strictly above p."""

from fumehood.results.kernels import Result


def fast_p(result: Result, p: float) -> float | None:
    """None if no case was scored."""
    scored = result.summary.scored
    return sum(case.is_faster_than(p) for case in result.cases) / scored if scored else None
