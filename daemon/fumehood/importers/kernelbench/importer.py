"""Reads KernelBench's problems, and the samples in a run's folder."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, RootModel

from fumehood.errors import InputError
from fumehood.files.schema import validate
from fumehood.files.tree import real_path
from fumehood.importers.base import Importer
from fumehood.importers.choices import BenchmarkChoices, Identity, plain_level, words
from fumehood.importers.kernelbench import results
from fumehood.importers.kernelbench.sizes import lowered_sizes, preamble, size_names, without_unchanged
from fumehood.importers.reading import MAX_CODE_BYTES, child, files_in, parse_python, read, read_json, read_solution
from fumehood.importers.translation import BOUND_KERNEL, Adapters, Translation
from fumehood.results.benchmarks import Row
from fumehood.results.kernels import Result

_ADAPTERS = Adapters(
    Path(__file__).parent / "adapters", "kernelbench_entry", "kernelbench_problem", ("inputs", "reference", "setup")
)
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 1e-2}
_TIMEOUT_SECONDS = 180
_LEVEL = re.compile(r"level_?(\d{1,4})", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d{1,9})_")
_SAMPLE = re.compile(r"level_(\d{1,4})_problem_(\d{1,9})_sample_(\d{1,9})_kernel\.py", re.IGNORECASE)


class _Problem(NamedTuple):
    level: int
    number: int
    path: Path

    @property
    def identity(self) -> Identity:
        names = _case_id(self.level, self.number), self.path.name, self.path.stem, self.path.stem.partition("_")[2]
        return Identity((str(self.level),), names, self.number)


class _Sample(NamedTuple):
    level: int
    problem: int
    number: int


class _Earlier(BaseModel):
    """An entry of an eval_results.json that lies in the run's folder."""

    sample_id: int = 0
    correctness: bool = False
    metadata: dict[str, object] = {}


_EarlierResults = RootModel[dict[int, list[_Earlier] | _Earlier]]


def _case_id(level: int, problem: int, sample: int = 0) -> str:
    """The first sample has the problem's own id, so that runs with any number of samples can be compared."""
    return f"level{level}-{problem}" + (f"-sample{sample}" if sample else "")


class KernelBench(Importer):
    NAME = "kernelbench"
    TITLE = "KernelBench"
    SOLUTION_FILE = "solution.py"

    def holds(self, source: Path) -> bool:
        return bool(_problem_files(source))

    def translate(self, source: Path, solutions: Path | None, choices: BenchmarkChoices) -> Translation:
        samples = _samples_in(solutions) if solutions else {}
        run_levels = sorted({sample.level for sample in samples})
        problems = _problems(source, [*words(choices.levels), *map(str, run_levels), "1"])
        if solutions and solutions.is_dir() and not choices.levels:
            _check_overlap(solutions, samples, problems)
            chosen = choices.choose([p for p in problems if p.level in run_levels], lambda problem: problem.identity)
        else:
            chosen = choices.choose(problems, lambda problem: problem.identity)
        if solutions and solutions.is_dir():
            _check_overlap(solutions, samples, chosen)
        elif solutions:
            chosen = [_solved_by(solutions, next(iter(samples), None), chosen)]
            samples = {_Sample(chosen[0].level, chosen[0].number, 0): solutions}

        tolerance = _TOLERANCES[choices.precision or "fp32"]
        made = Translation(
            self.NAME,
            _ADAPTERS,
            self.SOLUTION_FILE,
            f"python3 -m fumehood_agent.driver.build {self.SOLUTION_FILE} {self.SOLUTION_FILE}",
            replace(choices, precision=choices.precision or "fp32"),
            defaults={"rtol": tolerance, "atol": tolerance, "timeout": _TIMEOUT_SECONDS},
            originals=[problem.path for problem in problems],
        )
        # If any problem of a level has a sample 3, every chosen problem of that level gets a case for sample 3.
        # A missing sample then counts as failed, so leaving out a failure does not raise a score.
        required = {
            level: sorted({s.number for s in samples if s.level == level}) or [0] for level in {p.level for p in chosen}
        }
        sizes = [(p.identity, _add_problem(made, p, required[p.level], has_solutions=bool(solutions))) for p in chosen]
        choices.check_sizes_exist(sizes, [problem.identity for problem in problems])
        if solutions:
            paths = {_case_id(*sample): path for sample, path in samples.items()}
            made.solutions = {id: read_solution(path, solutions) for id, path in paths.items() if id in made.cases}
            if len(run_levels) == 1:
                made.passed_before = set(_passed_before(solutions, run_levels[0], made))
        return made

    def rows(self, result: Result) -> list[Row]:
        return results.rows(result)

    def files(self, result: Result) -> dict[str, str]:
        return results.files(result)


def _add_problem(made: Translation, problem: _Problem, samples: list[int], *, has_solutions: bool) -> list[str]:
    """Adds a case for each sample number, and returns the names of the problem's sizes."""
    choices, code = made.choices, read(problem.path, MAX_CODE_BYTES)
    tree = parse_python(code, problem.path, ["Model", "get_inputs", "get_init_inputs"])
    sizes = lowered_sizes(tree, choices.max_size) if choices.max_size else {}
    sizes = without_unchanged(tree, sizes | choices.sizes_for(problem.identity, names := size_names(tree)))
    public = f"public/{_case_id(problem.level, problem.number)}/preamble.py"
    try:
        made.files |= {f"level{problem.level}/{problem.path.name}": code, public: preamble(tree)}
    except RecursionError:
        raise InputError(problem.path, "it is nested too deeply", "Flatten it.") from None
    for sample in samples:
        id = _case_id(problem.level, problem.number, sample)
        params = {"level": problem.level, "problem": problem.number, "file": problem.path.name, "sample": sample}
        params |= {"precision": choices.precision, "sizes": sizes}
        made.add_case(id, id if has_solutions else BOUND_KERNEL, params, [public])
    return names


def _problem_files(source: Path) -> list[Path]:
    """`source` is a checkout, its KernelBench folder, a level's folder or one file."""
    if not source.is_dir():
        return files_in(source, ".py")
    top = child(source, "kernelbench") or source
    levels = [path for path in sorted(top.iterdir()) if _LEVEL.fullmatch(path.name)] if top.is_dir() else []
    files = [file for folder in levels or [top] for file in files_in(folder, ".py", depth=1)]
    return [file for file in files if _NUMBERED.match(file.name)]


def _problems(source: Path, likely_levels: list[str]) -> list[_Problem]:
    """A file outside any level's folder is given the first of `likely_levels` that is a number."""
    likely = next(int(level) for level in map(plain_level, likely_levels) if re.fullmatch(r"[0-9]{1,4}", level))
    problems: dict[tuple[int, int], _Problem] = {}
    for path in _problem_files(source):
        folders = path.parent.name, real_path(path.parent).name
        level = next((int(match[1]) for match in map(_LEVEL.fullmatch, folders) if match), likely)
        problem = _Problem(level, int(match[1]) if (match := _NUMBERED.match(path.name)) else 1, path)
        if (other := problems.setdefault(problem[:2], problem)) != problem:
            raise InputError(path, f"{other.path.name} is also problem {problem.number}", "Give each its own number.")
    return sorted(problems.values())


def _samples_in(solutions: Path) -> dict[_Sample, Path]:
    if not (files := files_in(solutions, ".py", depth=1)) and not solutions.is_dir():
        read(solutions)
        raise InputError(solutions, "it is not a Python file", "Name a run's folder, or one file with ModelNew.")
    samples: dict[_Sample, Path] = {}
    for path in files:
        match = _SAMPLE.fullmatch(path.name)
        if match and (other := samples.setdefault(_Sample(*map(int, match.groups())), path)) != path:
            raise InputError(path, f"{other.name} is the same sample", "Remove one.")
    if not samples and solutions.is_dir():
        remedy = "Name a run's folder, or one file with ModelNew."
        raise InputError(solutions, "it holds no file like level_1_problem_19_sample_0_kernel.py", remedy)
    return samples


def _check_overlap(solutions: Path, samples: dict[_Sample, Path], problems: list[_Problem]) -> None:
    if not {sample[:2] for sample in samples} & {problem[:2] for problem in problems}:
        example = next(iter(samples.values())).name
        raise InputError(solutions, "none of its samples is for a chosen problem", f"It holds, for one, {example}.")


def _solved_by(solution: Path, named: _Sample | None, chosen: list[_Problem]) -> _Problem:
    """The problem that a single file solves: the one in its name, or else the only chosen one."""
    if named and _NUMBERED.match(chosen[0].path.name):
        _check_overlap(solution, {named: solution}, chosen)
        return next(problem for problem in chosen if problem[:2] == named[:2])
    if len(chosen) > 1:
        remedy = "Choose one, like --level 1 --problem 19, or name the problem's file."
        raise InputError(solution, f"its name does not say which of {len(chosen)} problems it solves", remedy)
    return chosen[0]


def _passed_before(run: Path, level: int, made: Translation) -> Iterator[str]:
    if path := child(run, "eval_results.json"):
        try:
            earlier = validate(_EarlierResults, read_json(path), path).root
        except InputError as error:
            made.notes.append(f"The earlier results are not compared. {error}")
            return
        for problem, entries in earlier.items():
            for entry in entries if isinstance(entries, list) else [entries]:
                if entry.correctness and "verdict" not in entry.metadata:  # only fumehood writes a verdict
                    yield _case_id(level, problem, entry.sample_id)
