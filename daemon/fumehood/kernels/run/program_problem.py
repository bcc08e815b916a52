"""The process that runs a program kernel's problem file, and so makes new files for each run."""

import io
import json
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from pydantic import TypeAdapter

from fumehood.files.tree import MAX_DEPTH, MAX_PATH, parents
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.channel import DriverChannel, failure_for
from fumehood.kernels.run.problem import Seeds, blamed_on_problem, problem_sandbox
from fumehood.kernels.run.program_files import ExpectedFile, RunFiles
from fumehood.kernels.spec.cases import PUBLIC_FILE, Case
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.results.kernels import Failure
from fumehood_agent.trusted.program_problem import ARRAY_DTYPES, PACKED_FILE, Header, ProgramProblemDriver

_HEADER = TypeAdapter(Header)
_MOST_NAME_BYTES = 255  # of one step of a path
_RESERVED_PREFIX = ".fumehood"  # of the files in which a sandbox leaves its profile and its findings


class ProgramProblem:
    """The worker's side of `ProgramProblemDriver`. A problem file is submitted code, so all that it makes is validated.

    Its sandbox is stopped except while it makes files, so it takes no time from a run.
    """

    def __init__(self, run: CaseRun, cleanup: ExitStack) -> None:
        self._run = run
        self.seeds = Seeds(run.context.plan.seed, run.case.id)
        self._names: list[set[str]] | None = None  # of the first run's inputs and answers
        task = run.task(CANDIDATE, "problem", run.case.problem or "")._replace(role="program_problem", chip="")
        self._driver = DriverChannel[ProgramProblemDriver](problem_sandbox(run, cleanup), task, cleanup)

    def returns_files(self) -> bool:
        """Whether it is written for a program. It is not known to be if it fails."""
        try:
            return self._driver.call(ProgramProblemDriver.returns_files, self.seeds.next_round().inputs) is True
        except Failure:
            return False

    def next_files(self) -> RunFiles:
        run, most = self._run, self._run.limits.disk
        inputs: dict[str, bytes] = {}
        answers: dict[str, ExpectedFile] = {}
        with blamed_on_problem(run):
            self._driver.call(ProgramProblemDriver.make_files, self.seeds.next_round().inputs, most)
            for header, data in _unpacked(self._driver.session.workspace.read_plain(PACKED_FILE, most) or b""):
                if header.function == "inputs":
                    inputs[header.name] = data
                else:
                    answers[header.name] = ExpectedFile.generated(header.name, data, _rules_for(header, run.case))
            self._check_names(set(inputs), set(answers))
        return RunFiles(run, inputs, answers)

    def _check_names(self, inputs: set[str], answers: set[str]) -> None:
        if self._names is not None:
            if self._names != [inputs, answers]:  # a kernel is told the outputs' names, so they could reveal an answer
                raise _mistake("The names of its files change between runs. Take them from params.")
            return
        if not answers:
            raise _mistake("reference() returns nothing to compare. Return each output's name and its answer.")
        for function, names in (("inputs", inputs), ("reference", answers)):
            for name in sorted(names):
                if cause := _why_no_name(name):
                    raise _mistake(f"{function}() returned the file name {name!r:.200}, which {cause}. Rename it.")
        fixed = set(map(posixpath.basename, self._run.case.inputs))
        if clashes := fixed & {name.partition("/")[0] for name in inputs}:
            raise _mistake(f"{min(clashes)!r} is both in the case's `inputs` and made by inputs(). Rename one.")
        names = inputs | answers
        if clashes := names & {folder for name in names for folder in parents(name)}:
            raise _mistake(f"{min(clashes)!r} would be both a file and a folder. Rename one.")
        self._names = [inputs, answers]


def _unpacked(packed: bytes) -> Iterator[tuple[Header, bytes]]:
    file = io.BytesIO(packed)
    while line := file.readline():
        try:
            header = _HEADER.validate_python(json.loads(line))
        except (ValueError, RecursionError):
            header = None
        is_whole = header and 0 <= header.size <= len(packed) - file.tell()
        if not header or not is_whole or header.kind not in ("text", "bytes", *ARRAY_DTYPES):
            raise Failure("rejected", "run", "protocol", "It described its files wrongly.")
        yield header, file.read(header.size)


def _why_no_name(name: str) -> str | None:
    steps = name.split("/")
    if not name.isprintable():
        return "is not printable UTF-8"
    if {"", ".", ".."} & set(steps):
        return "is not a plain relative path inside the workspace"
    longest = max(len(step.encode()) for step in steps)
    if len(steps) > MAX_DEPTH or len(name.encode()) > MAX_PATH or longest > _MOST_NAME_BYTES:
        return f"is too long, or over {MAX_DEPTH} folders deep"
    if steps[0] == PUBLIC_FILE or name.startswith(_RESERVED_PREFIX):
        return "fumehood uses itself"
    return None


def _rules_for(header: Header, case: Case) -> Case:
    """An array is compared as numbers of its own type, unless the case asks for bytes. `dtype` is not for a str."""
    if header.kind == "text" and case.dtype:
        return case.model_copy(update={"compare": "numbers", "dtype": None})
    if header.kind not in ARRAY_DTYPES or case.compare == "bytes":
        return case
    if case.compare == "text":
        raise _mistake(f'{header.name!r:.200} of reference() is an array, but compare = "text". Return a str.')
    dtype = np.dtype(header.kind).name
    if case.dtype not in (None, dtype) and not header.name.lower().endswith(".npy"):
        cause = f"{header.name!r:.200} of reference() holds {dtype}, but the case's `dtype` is {case.dtype}."
        raise _mistake(f"{cause} Convert it with astype, or drop `dtype`.")
    return case.model_copy(update={"compare": "numbers", "dtype": header.kind})


def _mistake(detail: str) -> Failure:
    return failure_for("problem", detail)
