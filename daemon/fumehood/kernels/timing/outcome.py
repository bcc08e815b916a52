"""The outcome of a correct case that was timed, whether its kernel is a function or a program."""

from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.timing.rounds import Rounds
from fumehood.kernels.timing.sampling import is_beyond_noise, speedup_of
from fumehood.results.kernels import Measurement, Outcome, Timing


def timed_outcome(
    run: CaseRun, own: Measurement, baseline: Measurement | None, rounds: Rounds, max_error: float | None
) -> Outcome:
    assert rounds.stopped_by is not None
    speedup, speedup_interval = speedup_of(own, baseline) if baseline else (None, None)
    timing = Timing(
        **dict(own),
        method="agent" if not run.is_function else "referee_device" if run.device else "referee",
        stopped_by=rounds.stopped_by,
        dropped_rounds=rounds.dropped,
        cores=len(run.cores),
        shared_cores=run.shared_cores,
        baseline=baseline,
        speedup_interval=speedup_interval,
    )
    mark_if_no_speedup(run, timing)
    return Outcome(verdict="correct", seconds=own.seconds, speedup=speedup, max_error=max_error, timing=timing)


def mark_if_no_speedup(run: CaseRun, timing: Timing) -> None:
    """A benchmark's own rules count every measured speedup."""
    if timing.speedup_interval and not (run.case.is_imported and run.case.params["rules"] == "own"):
        is_noise = not is_beyond_noise(timing.speedup_interval, len(timing.samples))
        timing.is_no_speedup = is_noise or timing.overhead_explains_speedup


def withheld_outcome(rounds: Rounds, max_error: float | None) -> Outcome:
    """The verdict alone."""
    has_baseline = len(rounds.series) > 1
    figures = "time and speedup are" if has_baseline else "time is"
    return Outcome(
        verdict="correct",
        withheld="speedup" if has_baseline else "time",
        detail=f"Its {figures} withheld. {rounds.why_withheld} Run it again when the host is quieter.",
        max_error=max_error,
    )
