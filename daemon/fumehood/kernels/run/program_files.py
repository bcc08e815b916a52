"""The files of one run of a program: the inputs that were made for it, and the answers to its outputs."""

import hashlib
import io
from collections.abc import Callable
from functools import partial
from typing import IO, NamedTuple, Self

from fumehood.files.tree import FOLDER, Blobs, Entry, Tree, parents
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.spec.cases import PUBLIC_FILE, Case
from fumehood.sandbox.session import Session


class ExpectedFile(NamedTuple):
    """What one output file must hold."""

    path: str  # in the case set, or the output's own name if a problem made it. Its suffix says whether it is .npy
    entry: Entry
    open: Callable[[], IO[bytes]]
    rules: Case  # whose `compare`, `dtype` and tolerances apply to this file

    @classmethod
    def stored(cls, path: str, entry: Entry, blobs: Blobs, rules: Case) -> Self:
        return cls(path, entry, lambda: blobs.path(entry.content).open("rb"), rules)

    @classmethod
    def generated(cls, name: str, data: bytes, rules: Case) -> Self:
        return cls(name, _entry_for(data), partial(io.BytesIO, data), rules)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()


def fixed_answers(case: Case, case_files: Tree, blobs: Blobs) -> dict[str, ExpectedFile]:
    """Those of `expect`, by the names of the outputs."""
    return {name: ExpectedFile.stored(path, case_files[path], blobs, case) for name, path in case.expect.items()}


class RunFiles:
    """The candidate's run and the baseline's run beside it share one. No answer is ever written to a workspace."""

    def __init__(self, run: CaseRun, inputs: dict[str, bytes], answers: dict[str, ExpectedFile]) -> None:
        """`inputs` are those of a problem file. The case's fixed ones come with `run`."""
        self._run = run
        self.inputs = inputs
        self.answers = answers
        self._tree = {folder: FOLDER for name in inputs for folder in parents(name)}
        self._tree |= {name: _entry_for(data) for name, data in inputs.items()}

    @classmethod
    def fixed(cls, run: CaseRun) -> Self:
        """Of a case without a problem file, which are the same for every run."""
        return cls(run, {}, fixed_answers(run.case, run.context.plan.case_set.tree, run.context.root.blobs))

    @property
    def generated(self) -> list[bytes]:
        """All that a problem file made."""
        return [*self.inputs.values(), *map(ExpectedFile.read, self.answers.values())] if self._run.case.problem else []

    def starting_files(self, base: Tree) -> Tree:
        """Like the case's fixed inputs, these replace whatever of the snapshot has their names."""
        files = self._run.starting_files(base)
        return {path: entry for path, entry in files.items() if path.partition("/")[0] not in self._tree} | self._tree

    def fill(self, session: Session, start: Tree) -> None:
        """`start` is what `starting_files` returned."""
        stored = {path: entry for path, entry in start.items() if path not in self.inputs}
        session.workspace.fill(stored, self._run.context.root.blobs)
        for name, data in self.inputs.items():
            session.workspace.write(name, data)
        session.workspace.write(PUBLIC_FILE, self._run.case.public_json([*self.inputs], [*self.answers]))


def _entry_for(data: bytes) -> Entry:
    return Entry("file", hashlib.sha256(data).hexdigest(), len(data))
