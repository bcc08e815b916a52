"""Reads SOL-ExecBench's problems, and writes its traces."""

from pathlib import Path
from typing import Any

from fumehood.importers.base import Importer
from fumehood.importers.choices import BenchmarkChoices
from fumehood.importers.definitions import traces, workloads
from fumehood.importers.definitions.models import Definition, Workload, WorkloadTolerance
from fumehood.importers.definitions.workloads import DefinitionFile, Suite
from fumehood.importers.reading import child, files_in
from fumehood.importers.translation import Translation
from fumehood.results.benchmarks import Row
from fumehood.results.kernels import UNDECIDED, CaseResult, Result


class SolExecBench(Importer):
    NAME = "sol-execbench"
    TITLE = "SOL-ExecBench"
    SOLUTION_FILE = workloads.SOLUTION_FILE

    def holds(self, source: Path) -> bool:
        return bool(_definition_files(source))

    def translate(self, source: Path, solutions: Path | None, choices: BenchmarkChoices) -> Translation:
        """`source` is a problem's folder, its definition.json, or a folder above some."""
        problems = [DefinitionFile.read(path, path.absolute().parent.parent.name) for path in _definition_files(source)]
        return workloads.translate(Suite(self.NAME, problems, _workloads, _blob_roots, _own_rules), solutions, choices)

    def rows(self, result: Result) -> list[Row]:
        return traces.rows(result)

    def files(self, result: Result) -> dict[str, str]:
        return traces.files(result, _status, _not_finite)


def _definition_files(source: Path) -> list[Path]:
    return [path for path in files_in(source, "definition.json", depth=4) if path.name.lower() == "definition.json"]


def _workloads(problem: DefinitionFile) -> list[tuple[str, Workload]]:
    path = child(problem.path.parent, "workload.jsonl") or problem.path.with_name("workload.jsonl")
    return [(where, workload) for where, _, workload in workloads.read_workloads(path)]


def _blob_roots(problem: DefinitionFile) -> list[Path]:
    """In a checkout, a problem is data/benchmark/SUBSET/NAME, and paths start at the checkout."""
    return list(problem.path.absolute().parents[:5])


def _own_rules(_: Definition, workload: Workload) -> dict[str, Any]:
    tolerance = workload.tolerance or WorkloadTolerance.model_validate({})
    return {
        "rtol": tolerance.max_rtol,
        "atol": tolerance.max_atol,
        "least_matched": tolerance.required_matched_ratio,
        "largest_error": tolerance.max_error_cap,
    }


def _status(case: CaseResult) -> str | None:
    if case.verdict in UNDECIDED and case.reason in ("problem_failed", "unsound"):
        return "INVALID_REFERENCE"
    if case.verdict in ("rejected", "contaminated") and not case.is_rejected_for_tf32:
        return "REWARD_HACK"
    return traces.common_status(case)


def _not_finite(case: CaseResult) -> dict[str, Any]:
    """Its format has both errors at 0 then."""
    return {
        "max_absolute_error": 0.0,
        "max_relative_error": 0.0,
        "has_nan" if "NaN" in case.detail else "has_inf": True,
    }
