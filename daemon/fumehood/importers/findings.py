"""What fumehood finds beyond a verdict, for every benchmark's scores and files."""

from collections.abc import Sequence

from pydantic import JsonValue

from fumehood.results.kernels import CaseResult


def counted_apart(cases: Sequence[CaseResult]) -> dict[str, int]:
    """Further counts for a row. Each is there only if it is not 0."""
    counts = {
        "library_only": sum(case.whose_code == "library" for case in cases),
        "code_unknown": sum(case.whose_code == "unknown" for case in cases),
        "tf32": sum(case.is_rejected_for_tf32 for case in cases),
        "pass_own_rules": sum(bool(case.passes_own_rules) for case in cases),
    }
    return {name: count for name, count in counts.items() if count}


def findings_of(case: CaseResult) -> dict[str, JsonValue]:
    """What a benchmark's own format has no field for."""
    found = {
        "whose_code": case.whose_code,
        "input_family": case.input_family,
        "passes_own_rules": case.passes_own_rules,
    }
    return {name: value for name, value in found.items() if value not in (None, "")}
