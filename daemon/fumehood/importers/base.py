"""The interface that each benchmark implements."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from fumehood.importers.choices import BenchmarkChoices
from fumehood.importers.translation import Translation
from fumehood.results.benchmarks import Row
from fumehood.results.kernels import Result


class Importer(ABC):
    """Reads one benchmark's files, and gives a result back in that benchmark's terms.

    An importer runs on the host, outside any sandbox, so it must never run or import the benchmark's code. It reads
    files with the functions of `reading.py`, which limit their size, and raises `InputError` for a bad one.

    It keeps no state. `rows` and `files` may be called later and on another host, with nothing but the result, so
    `translate` must put all that they need into each case's `params`. Sizes that the choices changed go in
    params["sizes"], by name, and every file must say so.
    """

    NAME: ClassVar[str]  # stored in each case as params["benchmark"], so it must never change
    TITLE: ClassVar[str]  # as messages spell it
    SOLUTION_FILE: ClassVar[str]  # the name of a solution in its workspace

    @abstractmethod
    def holds(self, source: Path) -> bool:
        """Whether this file or folder looks like the benchmark's problems. Any path may be asked about."""

    @abstractmethod
    def translate(self, source: Path, solutions: Path | None, choices: BenchmarkChoices) -> Translation:
        """Makes a case for each chosen problem, and writes nothing. The same input must give the same cases.

        With `solutions`, each case names its own kernel, whose code is in `Translation.solutions`. Without them, each
        names `BOUND_KERNEL`. A choice that does not apply to the benchmark is refused, not ignored.
        """

    @abstractmethod
    def rows(self, result: Result) -> list[Row]:
        """The benchmark's scores. A figure named "speedup" is a ratio, and any other is a share from 0 to 1.

        It raises pydantic's `ValidationError` if a case's `params` are not those that `translate` gives.
        """

    @abstractmethod
    def files(self, result: Result) -> dict[str, str]:
        """The text of each file that the benchmark's own tools read, by relative path. Every case has finished."""
