"""Reads flashinfer-bench's data sets, and writes its traces."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from fumehood.errors import InputError
from fumehood.importers.base import Importer
from fumehood.importers.choices import BenchmarkChoices
from fumehood.importers.definitions import traces, workloads
from fumehood.importers.definitions.models import Definition, Workload
from fumehood.importers.definitions.workloads import DefinitionFile, Suite
from fumehood.importers.reading import child, files_in
from fumehood.importers.translation import Translation
from fumehood.results.benchmarks import Row
from fumehood.results.kernels import Result

_NOT_FINITE = {"max_absolute_error": "NaN", "max_relative_error": "NaN"}


class FlashInferBench(Importer):
    NAME = "flashinfer-bench"
    TITLE = "flashinfer-bench"
    SOLUTION_FILE = workloads.SOLUTION_FILE

    def holds(self, source: Path) -> bool:
        return _data_set_of(source) is not None

    def translate(self, source: Path, solutions: Path | None, choices: BenchmarkChoices) -> Translation:
        """`source` is the data set, or a folder or a file of its definitions."""
        top = _data_set_of(source) or source
        files = files_in(child(source, "definitions") or source, ".json")
        if not files:
            raise InputError(source, "it holds no definition", "Put their JSON files in definitions/.")
        if not (folder := child(top, "workloads")):
            raise InputError(top, "it has no folder workloads/", "Put a .jsonl file there for each definition.")
        by_definition: dict[str, list[tuple[str, Workload]]] = defaultdict(list)
        problems = [DefinitionFile.read(path, group="") for path in files]
        known, strays = {problem.definition.name for problem in problems}, []
        for path in files_in(folder, ".jsonl"):
            for where, definition, workload in workloads.read_workloads(path):
                by_definition[definition or path.stem].append((where, workload))
                if definition and definition not in known and path.stem in known:
                    strays.append(f"{where} ({definition!r})")
        suite = Suite(
            self.NAME,
            problems,
            lambda problem: by_definition[problem.definition.name],
            lambda _: [top],
            _own_rules,
            _why_not_comparable,
        )
        made = workloads.translate(suite, solutions, choices)
        made.note("Workloads were left out, because they name an unknown definition", strays)
        return made

    def rows(self, result: Result) -> list[Row]:
        return traces.rows(result)

    def files(self, result: Result) -> dict[str, str]:
        return traces.files(result, traces.common_status, lambda _: _NOT_FINITE)


def _data_set_of(source: Path) -> Path | None:
    if (inside := child(source, "definitions")) and inside.is_dir():
        return source
    path = source.absolute()
    above = (folder.parent for folder in (path, *path.parents[:3]) if folder.name.lower() == "definitions")
    return next((top for top in above if child(top, "workloads")), None)


def _own_rules(definition: Definition, _: Workload) -> dict[str, Any]:
    is_low_bit = definition.op_type == "moe" or "moe_fp8_block_scale" in definition.name
    return {"rtol": 1e-2, "atol": 1e-2, "bound": "larger", "least_matched": 0.95 if is_low_bit else None}


def _why_not_comparable(definition: Definition) -> str | None:
    """These have many right answers, so a comparison with the reference's would fail honest solutions."""
    if definition.op_type == "sampling":
        return "a sampler is judged by its distribution, and fumehood compares values"
    if definition.name.startswith("dsa_topk_indexer"):
        return "its indices may come in any order, and fumehood compares values"
    return None
