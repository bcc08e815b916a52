"""What an importer makes: an ordinary case set, and a snapshot of the solutions if there are any."""

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from fumehood import text
from fumehood.errors import InputError
from fumehood.files.parsing import parse
from fumehood.files.schema import validate
from fumehood.files.tree import MAX_BYTES, real_path
from fumehood.importers.choices import BenchmarkChoices, shortlist
from fumehood.importers.reading import read
from fumehood.kernels.spec.cases import MAX_CASES, CaseEntry, CasesDeclaration
from fumehood_agent.needs import needs_of

BOUND_KERNEL = "solution"  # the one kernel of a case set that was imported without solutions
_SHARED_ADAPTERS = Path(__file__).parent / "adapters"
_PACKAGE = "fumehood_adapters"
_CHUNK_BYTES = 1 << 20


class FileRange(NamedTuple):
    """A range of bytes in a file. It is not read until the case set is written, since it can be large."""

    path: Path
    start: int
    size: int


class Adapters(NamedTuple):
    """The modules that fit a benchmark's code to fumehood's calls.

    The .py files of `folder` and of the shared adapters/ are copied into one package in the case set, so they import
    each other relatively: `from .loading import case_params`. Solutions can read them, so they must hold no answers.
    """

    folder: Path
    entry_module: str  # defines `entry`, which calls the solution
    problem_module: str  # defines the functions of a problem file
    problem_functions: tuple[str, ...] = ("inputs", "reference")

    def files(self) -> dict[str, bytes]:
        paths = [*self.folder.glob("*.py"), *_SHARED_ADAPTERS.glob("*.py")]  # the shared __init__.py wins
        functions = ", ".join(self.problem_functions)
        return {
            **{f"{_PACKAGE}/{path.name}": path.read_bytes() for path in paths},
            "entry.py": f"from {_PACKAGE}.{self.entry_module} import entry\n".encode(),
            "problem.py": f"import torch\n\nfrom {_PACKAGE}.{self.problem_module} import {functions}\n".encode(),
        }


@dataclass
class Translation:
    """A case set and its solutions, in memory. An importer fills it in, and the caller writes it to folders."""

    name: str  # the importer's NAME
    adapters: Adapters
    solution_file: str  # the importer's SOLUTION_FILE
    build: str  # the shell command that builds a solution
    choices: BenchmarkChoices
    defaults: dict[str, Any] = field(default_factory=dict)  # keys of cases.toml for every case
    files: dict[str, bytes | FileRange] = field(default_factory=dict)  # by path in the case set
    originals: list[Path] = field(default_factory=list)  # the files with the references, which cases may not open
    notes: list[str] = field(default_factory=list)  # for the user, such as what was left out
    passed_before: set[str] = field(default_factory=set)  # the cases that the benchmark's own harness accepted
    cases: dict[str, dict[str, Any]] = field(default_factory=dict)  # by id
    solutions: dict[str, bytes] = field(default_factory=dict)  # by kernel

    def add_case(self, id: str, kernel: str, params: dict[str, Any], inputs: list[str], **keys: Any) -> None:
        """`inputs` are those of `files` that the solution may read. `keys` are further keys of cases.toml."""
        if len(self.cases) >= MAX_CASES:
            raise InputError(self.name, f"this makes more than {MAX_CASES:,} cases", "Choose fewer, with --problem.")
        params = {"benchmark": self.name, "rules": self.choices.rules, **params}
        keys = {key: value for key, value in keys.items() if value is not None and key not in self.choices.case_keys}
        self.cases[id] = {
            "id": id,
            "kernel": kernel,
            **keys,
            "inputs": ["entry.py", _PACKAGE, *inputs],
            "params": params,
        }

    def write_cases(self, folder: Path) -> None:
        """Without solutions, the case set declares the kernel itself, so that a snapshot is just a solution's file."""
        defaults = {"problem": "problem.py", "vet": self.choices.rules != "own"}
        defaults |= ({"tolerance_is_ceiling": True} if self.choices.has_ceiling else {}) | self.defaults
        defaults |= self.choices.case_keys
        validate(CaseEntry, {"id": "x", "kernel": "x"} | defaults, "--each")
        # The folder with the references is forbidden to cases, unless it is a top-level one such as /tmp.
        common = os.path.commonpath([real_path(path) for path in self.originals])
        declaration: dict[str, Any] = {"forbidden": [common] if common.count("/") > 1 else []}
        if not self.solutions:
            declaration |= {"template": self._template(), "kernels": {BOUND_KERNEL: self._kernel(self.solution_file)}}
        declaration |= {"defaults": defaults, "case": list(self.cases.values())}
        declared = tomli_w.dumps(declaration, multiline_strings=True).encode(errors="replace")
        _write(folder, self.files | self.adapters.files() | {"cases.toml": declared})

    def write_snapshot(self, folder: Path, name: str) -> None:
        paths = {kernel: f"solutions/{kernel}{Path(self.solution_file).suffix}" for kernel in self.solutions}
        declaration = {
            "name": text.printable(name)[:200],
            "template": self._template(),
            "kernels": {kernel: self._kernel(path) for kernel, path in paths.items()},
        }
        files = {paths[kernel]: code for kernel, code in self.solutions.items()}
        _write(folder, {**files, "snapshot.toml": tomli_w.dumps(declaration, multiline_strings=True).encode()})

    def note(self, what: str, names: Iterable[str]) -> None:
        if listed := shortlist(list(names)):
            self.notes.append(f"{what}: {listed}.")

    def _template(self) -> str:
        """Only the references decide it: the packages that a solution needs are found when it is built."""
        codes = (code for name, code in self.files.items() if name.endswith(".py") and isinstance(code, bytes))
        return "triton" if any(b"triton" in code and "triton" in needs_of(".py", code) for code in codes) else "torch"

    def _kernel(self, source: str) -> dict[str, Any]:
        # The other solutions are deleted before any code of this one runs, so that it cannot copy from them.
        alone = f"mv {shlex.quote(source)} {self.solution_file} && rm -r solutions && "
        build = self.build if source == self.solution_file else alone + self.build
        return {"sources": [source], "entry": "entry.py:entry", "build": build}


def bound_sources(cases: Path) -> list[str]:
    """The files that an imported case set expects in a snapshot. Empty for any other case set."""
    if not (cases / _PACKAGE).is_dir():
        return []
    path = cases / "cases.toml"
    kernel = validate(CasesDeclaration, parse(read(path), path), path).kernels.get(BOUND_KERNEL)
    return kernel.sources if kernel else []


def _write(folder: Path, files: dict[str, bytes | FileRange]) -> None:
    size = sum(len(content) if isinstance(content, bytes) else content.size for content in files.values())
    if size > MAX_BYTES:
        cause = f"it would hold {text.size(size)}, and the limit is {text.size(MAX_BYTES)}"
        raise InputError(folder.name, cause, "Choose fewer problems, with --level or --problem.")
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
            continue
        with open(content.path, "rb") as source, open(path, "wb") as copy:
            source.seek(content.start)
            for done in range(0, content.size, _CHUNK_BYTES):
                copy.write(source.read(min(_CHUNK_BYTES, content.size - done)))
