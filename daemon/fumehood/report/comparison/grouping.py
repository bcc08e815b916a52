"""Groups results into sides, and names them."""

from collections.abc import Sequence

from fumehood.errors import InputError
from fumehood.report.comparison.rules import ComparisonRules
from fumehood.report.comparison.sides import Side
from fumehood.results import AnyResult


def make_sides(rules: ComparisonRules, results: Sequence[AnyResult], by: str | None) -> list[Side]:
    """One side for each result, or for each value of the label `by`, in the order of the results."""
    if other := next((result for result in results if result.kind != rules.kind), None):
        cause = f"it evaluates {other.kind}, and {results[0].id} {rules.kind}"
        raise InputError(other.id, cause, "Compare evaluations of one kind.")
    sides: dict[str, Side] = {}
    names = _labelled(results, by) if by else _names(results)
    for name, result, trials in zip(names, results, rules.scored_trials(results), strict=True):
        side = sides.setdefault(name, Side(name))
        side.results.append(result)
        for key, trial in trials:
            side.trials.setdefault(key, []).append(trial)
            if rules.is_withheld(trial):
                side.withheld.add(key)
    return list(sides.values())


def _labelled(results: Sequence[AnyResult], by: str) -> list[str]:
    for result in results:
        if by not in result.labels:
            remedy = f"It has {', '.join(result.labels) or 'none'}. Labels are given with --label {by}=VALUE."
            raise InputError(result.id, f"it has no label {by!r}", remedy)
    return [f"{by}={result.labels[by]}" for result in results]


def _names(results: Sequence[AnyResult]) -> list[str]:
    """The candidates' names if those differ; else the labels that differ; else the names with the ids' ends."""
    own = [result.candidate_name for result in results]
    shared = set.intersection(*(set(result.labels.items()) for result in results))
    labels = [" ".join(f"{k}={v}" for k, v in result.labels.items() if (k, v) not in shared) for result in results]
    labelled = [one or name for name, one in zip(own, labels, strict=True)]
    with_ids = [f"{name} ({result.id[-8:]})" for name, result in zip(own, results, strict=True)]
    return next((names for names in (own, labelled) if len(set(names)) == len(results)), with_ids)
