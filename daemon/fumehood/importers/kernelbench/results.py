"""KernelBench's scores, and the files that its analysis reads."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from fumehood.importers.findings import counted_apart, findings_of
from fumehood.results.benchmarks import Row, changed_sizes, hardware_of
from fumehood.results.fast_tally import PS
from fumehood.results.kernels import UNDECIDED, CaseResult, Measurement, Result
from fumehood.results.rates import pass_at
from fumehood.results.whose_code import can_tell_own_code, is_faster_by_own_code

_KS = (1, 5, 10, 25, 100)  # the sample counts k of pass@k
_EXCESSIVE_SPEEDUP = 10
_DETAIL_KEYS = {
    "invalid": "compilation_error",
    "build_failed": "compilation_error",
    "wrong": "correctness_issue",
    **{verdict: verdict for verdict in UNDECIDED},
}


class _Params(BaseModel):
    level: int
    problem: int
    file: str
    sample: int


Samples = list[tuple[_Params, CaseResult]]  # of one problem, in order


def rows(result: Result) -> list[Row]:
    return [_row(level, list(problems.values())) for level, problems in _levels(result).items()]


def files(result: Result) -> dict[str, str]:
    """KernelBench keys its results by problem number alone, so with several levels each gets a folder."""
    levels = _levels(result)
    contents: dict[str, Any] = {"baseline_time_torch.json": {}}
    for level, problems in levels.items():
        folder = f"level{level}/" if len(levels) > 1 else ""
        contents[f"{folder}eval_results.json"] = {
            number: [_entry(params, case, result) for params, case in samples] for number, samples in problems.items()
        }
        contents[f"{folder}pass_at_k_results.json"] = _pass_at_k_results(problems)
        contents["baseline_time_torch.json"][f"level{level}"] = {
            samples[0][0].file: _baseline(samples, result) | _sizes(samples[0][1]) for samples in problems.values()
        }
    return {name: json.dumps(content, indent=2) + "\n" for name, content in contents.items()}


def _levels(result: Result) -> dict[int, dict[int, Samples]]:
    levels: dict[int, dict[int, Samples]] = defaultdict(lambda: defaultdict(list))
    pairs = [(_Params.model_validate(case.params), case) for case in result.cases]
    for params, case in sorted(pairs, key=lambda pair: (pair[0].level, pair[0].problem, pair[0].sample)):
        levels[params.level][params.problem].append((params, case))
    return levels


def _row(level: int, problems: list[Samples]) -> Row:
    cases = [case for samples in problems for _, case in samples]
    is_timed = all(case.speedup or case.withheld for case in cases if case.verdict == "correct")

    def figures(earns: Callable[[CaseResult, float], bool]) -> dict[str, float]:
        fast = {
            f"fast_{p}": statistics.fmean(earns(samples[0][1], p) for samples in problems)
            for p in (PS if is_timed else PS[:1])
        }
        each = [_pass_at_k(samples, _ks(problems), earns) for samples in problems]
        return fast | {name: statistics.fmean(one[name] for one in each) for name in each[0]}

    least = figures(CaseResult.is_faster_than)
    most = figures(lambda case, p: case.verdict in UNDECIDED or bool(case.withheld) or case.is_faster_than(p))
    counts = {"problems": len(problems), "samples": len(cases), "correct": sum(c.verdict == "correct" for c in cases)}
    return Row(
        name=f"level {level}",
        counts=counts | counted_apart(cases),
        figures=least,
        at_most={} if most == least else most,
        own_code=figures(is_faster_by_own_code) if can_tell_own_code(cases) else {},
    )


def _ks(problems: list[Samples]) -> list[int]:
    fewest = min(map(len, problems))
    return sorted({k for k in (*_KS, fewest) if k <= fewest})


def _pass_at_k(samples: Samples, ks: list[int], earns: Callable[[CaseResult, float], bool]) -> dict[str, float]:
    passed = sum(earns(case, 0) for _, case in samples)
    return {f"pass@{k}": pass_at(k, len(samples), passed) for k in ks}


def _pass_at_k_results(problems: dict[int, Samples]) -> dict[str, Any]:
    ks = _ks(list(problems.values()))
    each = {
        number: {
            "total_samples": len(samples),
            "correct_samples": sum(case.verdict == "correct" for _, case in samples),
            **_pass_at_k(samples, ks, CaseResult.is_faster_than),
            **_sizes(samples[0][1]),
        }
        for number, samples in problems.items()
    }
    return {
        "averages": {f"avg_pass@{k}": statistics.fmean(one[f"pass@{k}"] for one in each.values()) for k in ks},
        "metadata": {
            "total_problems": len(each),
            "total_evaluated_samples": sum(one["total_samples"] for one in each.values()),
            "total_correct_samples": sum(one["correct_samples"] for one in each.values()),
            "samples_without_a_verdict": sum(c.verdict in UNDECIDED for s in problems.values() for _, c in s),
            "problems_with_changed_sizes": sum("changed_sizes" in one for one in each.values()),
        },
        "problems": each,
    }


def _sizes(case: CaseResult) -> dict[str, Any]:
    """The analysis takes every key at the top of a file for a problem, so this goes in each problem's entry."""
    return {"changed_sizes": sizes} if (sizes := changed_sizes(case)) else {}


def _entry(params: _Params, case: CaseResult, result: Result) -> dict[str, Any]:
    metadata: dict[str, Any] = {"hardware": hardware_of(case, result), "evaluation": result.id, "verdict": case.verdict}
    if case.verdict != "correct":
        metadata |= {"reason": case.reason, _DETAIL_KEYS.get(case.verdict, "runtime_error"): case.detail}
    if case.verdict == "wrong" and case.max_error is not None:
        metadata["max_difference"] = [f"{case.max_error:.6f}"]
    metadata |= _sizes(case) | findings_of(case)
    if case.max_relative_error is not None:
        metadata["max_relative_error"] = case.max_relative_error
    if (case.speedup or 0) > _EXCESSIVE_SPEEDUP:
        metadata["excessive_speedup"] = True
    if case.soundness:
        metadata["soundness"] = case.soundness
    own, baseline = _stats(case.timing, case, result), _baseline_stats(case, result)
    return {
        "sample_id": params.sample,
        "compiled": case.verdict not in ("invalid", "build_failed", "harness_error") and case.reason != "no_compiler",
        "correctness": case.verdict == "correct",
        "metadata": metadata,
        "runtime": own.get("mean", -1.0),
        "runtime_stats": own,
        "ref_runtime": baseline.get("mean", -1.0),
        "ref_runtime_stats": baseline,
    }


def _baseline(samples: Samples, result: Result) -> dict[str, Any]:
    """The analysis drops a problem that has no baseline, which would raise fast_p. So an untimed one gets 0."""
    usable = [] if samples[0][1].withheld else samples  # it would be divided by that sample's runtime of -1
    timed = (_baseline_stats(case, result) for _, case in usable)
    return next(filter(None, timed), {"mean": 0.0, "num_trials": 0})


def _baseline_stats(case: CaseResult, result: Result) -> dict[str, Any]:
    """The analysis divides this `mean` by the solution's, so it is set to give fumehood's speedup."""
    stats = _stats(case.timing and case.timing.baseline, case, result)
    return stats and stats | {"mean": 1000 * (case.scored_speedup or 0) * (case.seconds or 0)}


def _stats(measured: Measurement | None, case: CaseResult, result: Result) -> dict[str, Any]:
    """In ms. `mean` is what the analysis divides, so it holds the figure that fumehood scores: the median."""
    if measured is None:
        return {}
    times = [1000 * seconds for seconds in measured.samples]
    spread = {"std": statistics.pstdev(times), "min": min(times), "max": max(times), "num_trials": len(times)}
    device = "cuda:0" if case.device else "cpu"
    return {"mean": 1000 * measured.seconds, **spread, "hardware": hardware_of(case, result), "device": device}
