"""The outcome of a correct case that was timed, whether its kernel is a function or a program."""

from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.timing.sampling import speedup_of
from fumehood.results.kernels import Measurement, Outcome, StopReason, Timing


def timed_outcome(
    run: CaseRun, own: Measurement, baseline: Measurement | None, stopped_by: StopReason, max_error: float | None
) -> Outcome:
    speedup, speedup_interval = speedup_of(own, baseline) if baseline else (None, None)
    timing = Timing(
        **dict(own),
        method="agent" if not run.is_function else "referee_device" if run.device else "referee",
        stopped_by=stopped_by,
        cores=len(run.cores),
        shared_cores=run.shared_cores,
        baseline=baseline,
        speedup_interval=speedup_interval,
    )
    return Outcome(verdict="correct", seconds=own.seconds, speedup=speedup, max_error=max_error, timing=timing)
