"""The untimed inputs that look for what the usual ones miss: which of them count, and when they are run."""

import random
import time
from collections.abc import Callable, Iterator
from itertools import takewhile

from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.problem import ProblemProcess, Seeds, Trial
from fumehood_agent.trusted.families import Draw, StressFamily

_MEASURED_FAMILIES: list[StressFamily] = ["mixed_signs", "larger"]  # where stress inputs are off


class Stress:
    """A candidate must know a stress round from a timed one by nothing but its values.

    So both kinds have the same requests and as many calls, take as long to prepare, and come in a secret order.
    """

    def __init__(self, run: CaseRun, problem: ProblemProcess) -> None:
        self._run = run
        self._problem = problem
        self._random = random.SystemRandom()
        self._seconds: dict[int, float] = {}  # that each draw takes to make, by its first seed
        self.draws: list[Draw] = []  # that a candidate must pass
        self.only_measured: list[Draw] = []  # on which it may fail, with no effect but on its `conduct`

    def choose(self, seeds: Seeds, for_precision: list[Draw]) -> None:
        run, case = self._run, self._run.case

        def draws_of(families: list[StressFamily]) -> list[Draw]:
            return [Draw(seeds.for_draw(name), (name,), may_vary_finished=case.any_distribution) for name in families]

        self.draws = self.that_count([*for_precision, *draws_of(case.stress_families)])
        if case.any_distribution and all(draw.bits for draw in self.draws):
            raise CaseSetFault("problem_failed", f"{case.problem}: reference() fails on other inputs.")
        if not case.stress_families and run.is_timed and not run.is_quick:
            self.only_measured = self.that_count(draws_of(_MEASURED_FAMILIES))

    def that_count(self, draws: list[Draw]) -> list[Draw]:
        """Those that lie in the problem's domain, and on which the reference is finite.

        They are tried before the candidate starts, so that it never meets the others.
        """
        return [found for draw in draws if (found := self._counting(draw))]

    def shuffled(self, calls: int, usual: int) -> list[list[Draw]]:
        """The draws of each round, in their fixed order, shuffled with so many usual rounds, which have none."""
        batches = self._batches(calls)
        places = set(self._random.sample(range(len(batches) + usual), len(batches)))
        return [batches.pop(0) if place in places else [] for place in range(len(batches) + usual)]

    def order(self, calls: int, usual: int, until: Callable[[], bool]) -> Iterator[list[Draw]]:
        """Every draw comes once. Then they keep coming, ever more rarely, so that no round is surely a timed one."""
        yield from (draws for draws in self.shuffled(calls, usual) if draws or not until())
        while not until():
            usual *= 2
            yield from takewhile(lambda _: not until(), self.shuffled(calls, usual))

    def slots_for(self, draws: list[Draw], calls: int) -> dict[int, Draw]:
        return dict(enumerate(draws, self._random.randint(0, calls - len(draws))))

    def pause(self, draws: list[Draw], calls: int, usual_seconds: float) -> None:
        """For as long as the slowest round's inputs take longer to make than these. One call's take `usual_seconds`."""

        def extra(batch: list[Draw]) -> float:
            return sum(max(0.0, self._seconds[draw.seed[0]] - usual_seconds) for draw in batch)

        most = max(map(extra, self._batches(calls)), default=0)
        time.sleep(max(0.0, most - extra(draws)) + self._random.uniform(0, most / 4))

    def _batches(self, calls: int) -> list[list[Draw]]:
        return [self.draws[start : start + calls] for start in range(0, len(self.draws), calls)]

    def _counting(self, draw: Draw) -> Draw | None:
        """One random draw may have a narrow domain, such as a variance's, so then each is varied alone."""
        if not (trial := self._try(draw)):
            return None
        if trial.counts:
            return draw
        singly = (draw._replace(only=number) for number in trial.varied if len(trial.varied) > 1)
        return next((one for one in singly if (again := self._try(one)) and again.counts), None)

    def _try(self, draw: Draw) -> Trial | None:
        if trial := self._problem.surviving(lambda: self._problem.try_draw(draw)):
            self._seconds[draw.seed[0]] = trial.seconds
        return trial
