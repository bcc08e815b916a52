"""Results as traces, which flashinfer-bench and SOL-ExecBench read."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, JsonValue

from fumehood.importers.findings import counted_apart, findings_of
from fumehood.results.benchmarks import Row, changed_sizes, hardware_of, sizes_text
from fumehood.results.kernels import UNDECIDED, CaseResult, Result
from fumehood.results.whose_code import can_tell_own_code, ran_own_code

FUMEHOOD_FOLDER = "fumehood"  # in traces/
_BY_REASON = {"wrong_shape": "INCORRECT_SHAPE", "wrong_type": "INCORRECT_DTYPE", "tf32": "INCORRECT_NUMERICAL"}
_BY_VERDICT = {
    "correct": "PASSED",
    "wrong": "INCORRECT_NUMERICAL",
    "invalid": "COMPILE_ERROR",
    "build_failed": "COMPILE_ERROR",
    "timed_out": "TIMEOUT",
}
# Gives the fields of `correctness` by which a benchmark reports a NaN or an infinity.
_NotFinite = Callable[[CaseResult], dict[str, Any]]


class _Params(BaseModel):
    definition: str
    workload: dict[str, JsonValue]
    solution: str | None = None  # absent if the benchmark was imported without solutions


def rows(result: Result) -> list[Row]:
    groups: dict[str, list[CaseResult]] = defaultdict(list)
    for case in result.cases:
        params = _Params.model_validate(case.params)
        groups[f"{params.definition}: {params.solution or result.snapshot.name}"].append(case)
    return [_row(name, cases) for name, cases in groups.items()]


def files(result: Result, status_of: Callable[[CaseResult], str | None], not_finite: _NotFinite) -> dict[str, str]:
    """A trace for each case with a status, in a folder of their own, so that they replace none of a data set's."""
    lines: dict[str, str] = defaultdict(str)
    for case in _with_all_times_or_none(result.cases):
        params = _Params.model_validate(case.params)
        if status := status_of(case):
            trace = {
                "definition": params.definition,
                "workload": params.workload,
                "solution": params.solution or result.snapshot.name,
                "evaluation": _evaluation(case, status, result, not_finite),
            }
            name = re.sub(r"[^\w.-]", "_", case.id.partition("+")[0])
            lines[f"traces/{FUMEHOOD_FOLDER}/{name}.jsonl"] += json.dumps(trace) + "\n"
    return lines


def _with_all_times_or_none(cases: list[CaseResult]) -> list[CaseResult]:
    """A withheld workload may be a solution's slowest, so the times of its others could flatter it in a ranking."""

    def solution_of(case: CaseResult) -> tuple[str, str | None]:
        params = _Params.model_validate(case.params)
        return params.definition, params.solution

    withheld = {solution_of(case) for case in cases if case.withheld}
    untimed = dict.fromkeys(("seconds", "speedup", "timing"))
    return [case.model_copy(update=untimed) if solution_of(case) in withheld else case for case in cases]


def _row(name: str, cases: list[CaseResult]) -> Row:
    passed = [case for case in cases if case.verdict == "correct"]
    unscored = sum(case.verdict in UNDECIDED for case in cases)
    figures = {"pass_rate": len(passed) / len(cases)}
    # A speedup is given only if every workload passed. Otherwise failing a slow one would raise it.
    if all(case.verdict == "correct" and case.speedup for case in cases):
        figures["speedup"] = statistics.geometric_mean(case.scored_speedup or 1 for case in cases)
    most = {"pass_rate": (len(passed) + unscored) / len(cases)} if unscored else {}
    own = figures if all(map(ran_own_code, cases)) else {"pass_rate": sum(map(ran_own_code, cases)) / len(cases)}
    return Row(
        name=name,
        counts={"workloads": len(cases), "passed": len(passed), **counted_apart(cases)},
        figures=figures,
        at_most=most,
        own_code=own if can_tell_own_code(cases) else {},
    )


def common_status(case: CaseResult) -> str | None:
    """None for a case without a verdict, since each of these statuses but PASSED blames the solution."""
    if case.verdict in UNDECIDED:
        return None
    return _BY_REASON.get(case.reason) or _BY_VERDICT.get(case.verdict, "RUNTIME_ERROR")


def _evaluation(case: CaseResult, status: str, result: Result, not_finite: _NotFinite) -> dict[str, Any]:
    libs = {"fumehood": result.host.fumehood} | {name: v for name, v in case.settings.items() if name == "torch"}
    said = [f"{case.verdict} ({case.reason}): {case.detail}"] if case.verdict != "correct" else []
    if case.input_family:
        said.append(f"It failed on the stress inputs {case.input_family}.")
    if case.passes_own_rules:
        said.append("The benchmark's own rules would have passed it.")
    if sizes := changed_sizes(case):
        said.append(f"The sizes are not the benchmark's: {sizes_text(sizes)}.")
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": hardware_of(case, result), "libs": libs},
        "timestamp": result.finished or result.created,
        "log": "\n".join([*said, *case.soundness]),
        "correctness": None,
        "performance": None,
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        errors = {"max_absolute_error": case.max_error, "max_relative_error": case.max_relative_error}
        error = {name: value for name, value in errors.items() if value is not None}
        if case.reason == "not_finite":
            error |= not_finite(case)
        extra = {"evaluation": result.id, "case": case.id, "timed": case.timing is not None, **findings_of(case)}
        extra |= {"changed_sizes": sizes} if sizes else {}
        evaluation["correctness"] = error | {"extra": extra}
    if status == "PASSED":
        evaluation["performance"] = {
            "latency_ms": 1000 * (case.seconds or 0),
            "reference_latency_ms": 1000 * (case.seconds or 0) * (case.scored_speedup or 0),
            "speedup_factor": case.scored_speedup or 0,
        }
    return evaluation
