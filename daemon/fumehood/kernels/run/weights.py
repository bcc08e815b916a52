"""The referee's part in giving a kernel the reference's weights. `fumehood_agent.weights` tells the whole story."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.channel import DriverChannel
from fumehood.kernels.run.problem import ProblemProcess
from fumehood.results.kernels import Failure
from fumehood.text import printable
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.problem import ProblemDriver

_Names = Annotated[list[Annotated[str, Field(max_length=300)]], Field(max_length=10)]


class _Report(BaseModel):
    """A `MatchReport`. It comes from the kernel's process, so it only ever words a failure."""

    wanted: list[NonNegativeInt] = []
    missing: _Names = []
    replaced: _Names = []
    extra: _Names = []


class WeightHandover:
    """Make it once the problem has described itself. Then `set_up` serves any number of kernels."""

    def __init__(self, run: CaseRun, problem: ProblemProcess, seed: int, values: Descriptor) -> None:
        """`seed` and `values` are those of the set-up."""
        self._problem, self._seed, self._values = problem, seed, values
        self._drawn: dict[tuple[int, ...], Descriptor] = {}
        self._report, self._count, self._size = _Report(), 0, 0
        if run.case.vet:
            self._table, said = problem.sealed_file(lambda file: problem.driver.call(ProblemDriver.list_weights, file))
            match said:
                case [int(count), int(size)] if size >= 0:
                    self._count, self._size = count, min(size, run.trusted_limits.memory)
                case _:
                    raise Failure("rejected", "run", "protocol", "It described its weights wrongly.")

    def set_up(self, driver: DriverChannel[KernelDriver]) -> None:
        if self._count:
            said = driver.call(KernelDriver.match_weights, self._seed, self._values, self._table)
            try:
                self._report = _Report.model_validate(said)
            except ValidationError:
                raise Failure("rejected", "run", "protocol", "It described its weights wrongly.") from None
            if wanted := tuple(sorted({row for row in self._report.wanted if row < self._count})):
                driver.call(KernelDriver.take_weights, self._drawn_values(wanted))
        driver.call(KernelDriver.set_up, self._seed, self._values)

    @contextmanager
    def explaining_mismatches(self) -> Iterator[None]:
        """Adds to a mismatch what the kernel that was last set up said of its weights. The verdict stays `wrong`."""
        try:
            yield
        except Failure as failure:
            outcome = failure.outcome
            if outcome.verdict == "wrong" and outcome.reason == "mismatch":
                outcome.detail = printable(" ".join([*_sentences(self._report), outcome.detail]))
                if self._report.missing:
                    outcome.reason = "weights_differ"
            raise

    def _drawn_values(self, wanted: tuple[int, ...]) -> Descriptor:
        problem = self._problem
        if wanted not in self._drawn:
            problem.driver.session.allow_memory(2 * self._size)  # for a second model, and for the file
            try:
                self._drawn[wanted], _ = problem.sealed_file(
                    lambda file: problem.driver.call(ProblemDriver.write_weights, list(wanted), file)
                )
            except Failure as failure:
                # The kernel asked for this work, so it must not earn a `harness_error` by it.
                cause = "It draws its weights differently, and the reference's could not be handed over"
                raise Failure("wrong", "run", "weights_differ", f"{cause} ({failure.outcome.reason}).") from None
        return self._drawn[wanted]


def _sentences(report: _Report) -> Iterator[str]:
    if report.missing:
        yield (
            f"Its weights differ from the reference's: none could be matched with {', '.join(report.missing)}. "
            "A Python entry gets those if its constructor makes them with the same names and shapes."
        )
    if report.replaced:
        yield f"It starts {', '.join(report.replaced)} differently, and was given the reference's values for them."
    if report.extra:
        yield f"The reference has no match for its {', '.join(report.extra)}."
