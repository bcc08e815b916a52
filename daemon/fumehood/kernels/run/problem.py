"""The process that runs a case's problem file, and the seeds of the inputs that it makes."""

import fcntl
import hashlib
import math
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Literal, NamedTuple, TypeGuard, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, RootModel, ValidationError

from fumehood.files.tree import parents
from fumehood.kernels.run.buffers import Arenas
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.channel import DriverChannel
from fumehood.kernels.run.emulation import USE_SMALLER_SIZES, lacks_memory, unchecked
from fumehood.kernels.spec.cases import PUBLIC_FILE
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.results.common import Text
from fumehood.results.kernels import Failure
from fumehood.sandbox.session import Session
from fumehood_agent.driver.protocol import BOOL, DTYPES, FLOAT, INTEGER
from fumehood_agent.rpc import Descriptor
from fumehood_agent.trusted.families import Change, Draw, Variation
from fumehood_agent.trusted.problem import ProblemDriver

_GUESSABLE_SEEDS = 1 << 40  # a smaller seed was probably chosen by a person

_Shape = Annotated[tuple[NonNegativeInt, ...], Field(max_length=31)]
_Array = tuple[Annotated[str, Field(pattern=f"^({'|'.join(DTYPES)})$")], _Shape, Literal[False]]
_Scalar = tuple[Annotated[str, Field(pattern=f"^({BOOL}|{INTEGER}|{FLOAT})$")], tuple[()], Literal[True]]
_Movements = RootModel[list[list[float]]]
_Answer = TypeVar("_Answer")
_Reply = TypeVar("_Reply", bound=BaseModel)


class MemoryUse(BaseModel):
    """The bytes of device memory that a problem takes at its peak."""

    drawn: NonNegativeInt = 0  # to make one call's inputs
    resident: NonNegativeInt = 0  # for its weights
    scratch: NonNegativeInt = 0  # in a call of the reference, with its results


class Description(BaseModel):
    """What a problem says of its inputs and outputs. Each array or scalar has the fields of a `Value`."""

    inputs: list[_Array | _Scalar]
    outputs: list[_Array]
    continuous: list[NonNegativeInt] = []  # the inputs that hold fractions
    plain_outputs: list[NonNegativeInt]  # those that are Python numbers
    uses_torch: bool
    memory: MemoryUse
    settings: dict[Text, Text]
    bytes_moved: FiniteFloat | None = None
    flops: FiniteFloat | None = None


class Trial(BaseModel):
    """What a problem says of one draw of stress inputs."""

    counts: bool
    varied: list[NonNegativeInt] = Field(max_length=16)  # the first few of the random draws that were varied
    seconds: float = Field(ge=0, lt=math.inf)  # to make the inputs


class RoundSeeds(NamedTuple):
    """Neither seed tells anything about the other."""

    inputs: list[int]  # secret: only the problem gets it
    kernel: int  # for a function's own randomness, such as dropout. Every function gets it


class Seeds:
    """The seeds of a case's rounds. They follow from the evaluation's seed and the case's id, until `make_secret`."""

    def __init__(self, seed: int, case: str) -> None:
        self._start = self._public_start = f"{seed} {case}"
        self._is_guessable = seed < _GUESSABLE_SEEDS
        self._rounds = self._marked = 0
        self.setup = self._derived("setup")

    def make_secret(self) -> None:
        """Mix in a random secret if the seed can be guessed. A kernel could have prepared its answers for that seed."""
        if self._is_guessable:
            self._start += secrets.token_hex(16)

    def mark(self) -> None:
        self._marked = self._rounds

    def rewind(self) -> None:
        """Give the seeds since the last `mark` again."""
        self._rounds = self._marked

    @contextmanager
    def rewound_afterwards(self) -> Iterator[None]:
        """The seeds that are given inside it are given again afterwards."""
        rounds = self._rounds
        yield
        self._rounds = rounds

    def next_round(self) -> RoundSeeds:
        self._rounds += 1
        inputs = [self._derived(f"inputs {self._rounds} {part}") for part in range(4)]
        return RoundSeeds(inputs, kernel=self._derived(self._rounds))

    def for_draw(self, name: str) -> list[int]:
        """Of one draw of stress inputs. It is never secret, so that `rerun` repeats it."""
        return [_hashed(f"{self._public_start} {name} {part}") for part in range(4)]

    def at_random(self) -> RoundSeeds:
        """For a round that comes at a random time, and so must not shift the seeds of the later ones."""
        return RoundSeeds([secrets.randbits(32) for _ in range(4)], kernel=secrets.randbits(32))

    def _derived(self, purpose: object) -> int:
        return _hashed(f"{self._start} {purpose}")


def _hashed(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])


class ProblemProcess:
    """The referee's side of `ProblemDriver`. A problem file is submitted code too, so each reply is validated here."""

    def __init__(self, run: CaseRun, cleanup: ExitStack, *, compiled: bool = False) -> None:
        """With `compiled`, the reference goes through torch.compile."""
        self._run = run
        self._cleanup = cleanup
        self._compiled = compiled
        self.restart: Callable[[], None] = self.start  # its owner replaces this with one that also sets it up
        self.start()

    def start(self) -> None:
        """In a new sandbox. It can be called again if the process has ended."""
        run = self._run
        session = problem_sandbox(run, self._cleanup)
        task = run.task(CANDIDATE, "problem", run.case.problem or "")
        task = task._replace(chip=task.chip if task.own_memory else "", compile=self._compiled)
        task = task._replace(varies_weights=run.case.vet)
        self.driver = DriverChannel[ProblemDriver](session, task, self._cleanup)

    def make_setup(self, seeds: Seeds) -> Descriptor:
        """A file with what the problem's `setup` returns."""
        return self.sealed_file(
            lambda file: self.driver.call(ProblemDriver.make_setup, seeds.next_round().inputs, file)
        )[0]

    def sealed_file(self, write: Callable[[Descriptor], object]) -> tuple[Descriptor, object]:
        """A new file, and what `write` returned. It is sealed, so that no kernel can change it for another."""
        values = Descriptor(os.memfd_create("setup", os.MFD_ALLOW_SEALING))
        self._cleanup.callback(os.close, values)
        said = write(values)
        try:
            fcntl.fcntl(values, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_WRITE)
        except OSError:
            raise Failure("rejected", "run", "protocol", "It kept hold of the values that it set up.") from None
        return values, said

    def describe(self, seeds: Seeds, setup: Descriptor) -> Description:
        said = self.driver.call(ProblemDriver.describe, seeds.next_round().inputs, seeds.setup, setup)
        described = _validated(Description, said)
        arrays = {number for number, (dtype, _, _) in enumerate(described.inputs) if DTYPES[dtype].kind == "f"}
        if not arrays.issuperset(described.continuous):
            raise Failure("rejected", "run", "protocol", "It described its arrays wrongly.")
        for number in self._run.case.domain:
            if int(number) >= len(described.inputs):
                detail = f"`domain` names input {number}, but it makes {len(described.inputs)}, which count from 0."
                raise Failure("invalid", "run", "problem", detail)
        return described

    def surviving(self, request: Callable[[], _Answer]) -> _Answer | None:
        """For a request on unusual inputs. If the reference crashes or hangs on them, it is started again."""
        try:
            return request()
        except Failure:
            self.restart()
            return None

    def try_draw(self, draw: Draw) -> Trial:
        domain = {int(number): (low, high) for number, (low, high) in self._run.case.domain.items()}
        return _validated(Trial, self.driver.call(ProblemDriver.try_draw, draw, domain))

    def movements(self, slot: int, change: Change, places: list[list[int]]) -> list[list[float]] | None:
        said = self.driver.call(ProblemDriver.movements, slot, change, places)
        moved = None if said is None else _validated(_Movements, said).root
        return moved if moved and list(map(len, moved)) == list(map(len, places)) else None

    def attach_secret_arena(self, arenas: Arenas) -> None:
        layout = arenas.layout
        self.driver.session.allow_memory(layout.size)
        self.driver.call(ProblemDriver.attach_secret_arena, layout.resized(layout.slots), arenas.secret)

    def reference_errors(self, seeds: Seeds, variation: Variation, outputs: int) -> list[float] | None:
        """The reference's own rounding error, for each output. None if it cannot say."""
        said = self.driver.call(ProblemDriver.reference_errors, seeds.next_round().inputs, variation)
        if isinstance(said, list) and len(said) == outputs and all(map(_is_magnitude, said)):
            return said
        return None

    def time_copy(self, calls: int) -> float:
        """The seconds that copying the results of so many calls takes on the device."""
        if not _is_magnitude(said := self.driver.call(ProblemDriver.time_copy, calls)):
            raise Failure("rejected", "run", "protocol", "It gave no time for a copy.")
        return said


def _validated(model: type[_Reply], said: object) -> _Reply:
    try:
        return model.model_validate(said)
    except ValidationError:
        raise Failure("rejected", "run", "protocol", "It described its arrays wrongly.") from None


def problem_sandbox(run: CaseRun, cleanup: ExitStack) -> Session:
    """Filled with the case set, but for the `expect` files and other cases' `inputs`."""
    case_set = run.context.plan.case_set
    bulk = case_set.bulk
    files = {p: e for p, e in case_set.tree.items() if p not in bulk and bulk.isdisjoint(parents(p))}
    files = {p: e for p, e in (case_set.inputs_of(run.case) | files).items() if p != PUBLIC_FILE}
    session = cleanup.enter_context(run.trusted_sandbox(files))
    run.fill(session, files)
    return session


def _is_magnitude(value: object) -> TypeGuard[float]:
    return isinstance(value, float) and 0 <= value < math.inf


@contextmanager
def blamed_on_problem(run: CaseRun) -> Iterator[None]:
    """Turns a failure inside it into a fault of the case set."""
    try:
        yield
    except CaseSetFault:
        raise
    except Failure as failure:
        if failure.outcome.reason == "busy_device":  # only the candidate can have left work on the device
            raise
        if run.emulated and (lacks_memory(failure.outcome) or failure.outcome.reason == "timeout"):
            raise unchecked("too_large", f"The reference is too much for the CPU. {USE_SMALLER_SIZES}") from None
        detail = f"The problem file {run.case.problem} failed. {failure.outcome.detail}"
        raise CaseSetFault("problem_failed", detail) from None
