"""A program's runs as rounds: one run of the candidate, and one of its baseline."""

from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.timing.contention import ClockReading, Contention
from fumehood.kernels.timing.outcome import timed_outcome, withheld_outcome
from fumehood.kernels.timing.rounds import Rounds
from fumehood.kernels.timing.sampling import measure
from fumehood.results.kernels import Outcome
from fumehood.sandbox.session import Ending


class ProgramRounds:
    def __init__(self, run: CaseRun) -> None:
        self._run = run
        # Shared cores are busy by the user's choice, and the result says so. A case with a baseline never has them.
        contention = Contention(run.cores) if run.is_timed and not run.shared_cores else None
        sides = 2 if run.case.baseline and run.is_timed else 1
        self._rounds = Rounds(contention, sides, run.case.repeats if run.is_timed else 1, quick=run.is_quick)

    @property
    def is_over(self) -> bool:
        return self._rounds.is_over

    def add(self, own: Ending, baseline: Ending | None) -> None:
        readings = [self._reading_of(ending) for ending in (own, baseline) if ending]
        self._rounds.add([reading.seconds for reading in readings], readings)

    def outcome(self, max_error: float | None) -> Outcome:
        """It has no time if the runs were ended early."""
        if self._rounds.why_withheld:
            return withheld_outcome(self._rounds, max_error)
        if not self.is_over:
            return Outcome(verdict="correct", max_error=max_error)
        own, *other = map(measure, self._rounds.series)
        return timed_outcome(self._run, own, other[0] if other else None, self._rounds, max_error)

    def _reading_of(self, ending: Ending) -> ClockReading:
        """Its processes are gone, and with them the counters that would tell its sleeps from its waits for a core."""
        cores = len(self._run.cores)
        cpu_bound = 0.0 if self._run.device else ending.cpu_seconds / cores
        return ClockReading(ending.seconds, unused=cores * ending.seconds - ending.cpu_seconds, cpu_bound=cpu_bound)
