"""Ranks the sides, and sets each against the base."""

import math
from collections.abc import Sequence

from fumehood.errors import InputError
from fumehood.report.comparison.fairness import warnings_about
from fumehood.report.comparison.metrics import Metric
from fumehood.report.comparison.models import Comparison, RankedSide
from fumehood.report.comparison.noise import Score, difference, score
from fumehood.report.comparison.rules import ComparisonRules
from fumehood.report.comparison.sides import Side


def compare_sides(rules: ComparisonRules, sides: Sequence[Side], rank: str | None, tolerance: float) -> Comparison:
    """The first side is the base."""
    base, usual, tests = sides[0], rules.usual_metrics, len(sides) - 1
    ranking = rules.metric_named(rank) if rank else usual[0]
    shown = [ranking, *(metric for metric in usual if metric.name != ranking.name)]
    scores = {side: {metric.name: found for metric in shown if (found := score(side, metric))} for side in sides}
    if rank and not any(ranking.name in scores[side] or side.has_no_mean(ranking) for side in sides):
        raise InputError("--rank", f"no side has a value for {rank}", "Choose a metric that they measured.")
    merits = {side: [_merit(metric, scores[side].get(metric.name)) for metric in shown] for side in sides}
    ordered, standings = sorted(sides, key=merits.__getitem__, reverse=True), []
    for side in ordered:
        place = 1 + sum(merit > merits[side] for merit in merits.values()) if ranking.name in scores[side] else None
        standing = RankedSide(name=side.name, evaluations=[r.id for r in side.results], rank=place, scores=scores[side])
        if side is not ordered[0] and (behind := difference(ordered[0], side, ranking, tolerance, tests=tests)):
            standing.against_best = behind.finding
        if side is not base:
            differences = {metric.name: difference(base, side, metric, tolerance, tests=tests) for metric in shown}
            standing.against_base = {name: found for name, found in differences.items() if found}
            standing.changes = list(rules.changes(base, side, tolerance))
            is_fair = rules.has_same_hardware(base, side)
            gated = {metric.name for metric in (ranking, usual[0]) if is_fair or not metric.depends_on_hardware}
            standing.regressions = _regressions(standing, gated)
        standings.append(standing)
    return Comparison(
        kind=rules.kind,
        ranked_by=ranking.name,
        base=base.name,
        tolerance=tolerance,
        sides=standings,
        warnings=warnings_about(rules, sides, tolerance),
    )


def _merit(metric: Metric, found: Score | None) -> float:
    return -math.inf if found is None else round(found.value, 12) * (1 if metric.higher_is_better else -1)


def _regressions(standing: RankedSide, gated: set[str]) -> list[str]:
    worse = [name for name, found in standing.against_base.items() if found.finding == "worse" and name in gated]
    cases = [one for change in ("broken", "slower") for one in standing.changes if one.change == change]
    return [f"{name} is worse" for name in worse] + [f"{one.case} is {one.change}: {one.detail}" for one in cases]
