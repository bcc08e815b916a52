"""How kernel evaluations are compared: case by case, on verdicts and times."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from fumehood.files.tree import digest_of
from fumehood.report import charts, common
from fumehood.report.comparison.metrics import Metric
from fumehood.report.comparison.models import CHANGE_TONES, CaseChange, Change, Comparison
from fumehood.report.comparison.noise import difference
from fumehood.report.comparison.rules import TERMINAL_PAIRS, ComparisonRules, KeyedTrials, Trait
from fumehood.report.comparison.sides import Side
from fumehood.report.document import Cell, Chart, Listing, Part, Section, Table, tables
from fumehood.report.figures import counted, duration, percent, shown, times
from fumehood.report.kernels.cases import verdict_cell
from fumehood.report.kernels.metrics import (
    BASELINE_SECONDS,
    CORRECT,
    FURTHER,
    SECONDS,
    SPEEDUP,
    USUAL,
    fast_p_metric,
    own_fast_p_metric,
)
from fumehood.results.benchmarks import changed_sizes
from fumehood.results.kernels import CaseResult, Result

_SKIPPED = CaseResult(id="", verdict="invalid", reason="skipped")  # stands for a case that --fail-fast did not run


class KernelRules(ComparisonRules):
    """Cases are paired if they have the same id, kernel and parameters."""

    kind = "kernels"
    noun = "case"
    fault_noun = "harness error"
    faults_hide_regressions = True
    usual_metrics = USUAL
    further_metrics = FURTHER
    metric_patterns = ("fast_P for any speedup P", "own_fast_P", *ComparisonRules.metric_patterns)
    traits: ClassVar[Mapping[str, Trait]] = {
        "The case sets differ, so a case may have another answer, tolerance or baseline": lambda result: [
            f"{result.case_set.name} {result.case_set.digest[:8]}"
        ],
        "The templates differ": lambda result: [f"{result.template.name} {result.template.digest[:8]}"],
        "The sandboxes differ": lambda result: [result.host.sandbox.value],
    }

    def metric_named(self, name: str) -> Metric:
        match = re.fullmatch(r"(own_)?fast_([0-9]{1,6}(\.[0-9]+)?)", name)
        if not match:
            return super().metric_named(name)
        return (own_fast_p_metric if match[1] else fast_p_metric)(float(match[2]))

    def scored_trials(self, results: Sequence[Result]) -> list[KeyedTrials]:
        """A skipped case counts as failed, so that failing early raises no score.

        A result only says how many cases it skipped. Their keys are taken from other results on the same case set.
        """
        keyed = [{_key_of(case): case for case in result.cases} for result in results]
        known: dict[str, dict[Hashable, Any]] = defaultdict(dict)
        for result, cases in zip(results, keyed, strict=True):
            known[result.case_set.digest].update(cases)
        trials = []
        for result, cases in zip(results, keyed, strict=True):
            missing = [key for key in known[result.case_set.digest] if key not in cases]
            unnamed = [("", result.case_set.digest, index) for index in range(result.summary.skipped)]
            skipped = [(key, _SKIPPED) for key in [*missing, *unnamed][: result.summary.skipped]]
            trials.append([(key, case) for key, case in cases.items() if case.verdict != "harness_error"] + skipped)
        return trials

    def passes(self, case: CaseResult) -> bool:
        return case.verdict == "correct"

    def is_withheld(self, case: CaseResult) -> bool:
        return bool(case.withheld)

    def hardware(self, result: Result) -> set[str]:
        devices = {case.device.name for case in result.cases if case.device}
        machines = [result.machine_of(case) for case in result.cases if case.host] or [result.host]
        return {*devices, *(f"{machine.cpu} ({counted(machine.cores, 'core')})" for machine in machines)}

    def has_same_hardware(self, *sides: Side) -> bool:
        """A result that timed nothing names no device, and has no time to compare."""
        timed = (result for side in sides for result in side.results if any(case.seconds for case in result.cases))
        return len({frozenset(self.hardware(result)) for result in timed}) < 2

    def changes(self, base: Side, side: Side, tolerance: float) -> Iterator[CaseChange]:
        pace = SECONDS if self.has_same_hardware(base, side) else SPEEDUP
        for key, trials in base.trials.items():
            if key not in side.trials or any(case.verdict == "unchecked" for case in (*trials, *side.trials[key])):
                continue
            case = trials[0].id or side.trials[key][0].id
            was, now = base.values(CORRECT)[key], side.values(CORRECT)[key]
            if was != now:
                change: Change = "fixed" if now > was else "broken"
                yield CaseChange(case=case, change=change, detail=f"{_outcome(base, key)}, now {_outcome(side, key)}")
                continue
            found = difference(base, side, pace, tolerance, keys=[key])
            if found and found.finding != "within noise":
                detail = f"{pace.format(base.values(pace)[key])}, now {pace.format(side.values(pace)[key])}"
                change = "faster" if found.finding == "better" else "slower"
                yield CaseChange(case=case, change=change, detail=detail)

    def warnings(self, base: Side, side: Side, tolerance: float) -> Iterator[str]:
        drift = difference(base, side, BASELINE_SECONDS, tolerance)
        if drift and drift.finding != "within noise":
            yield f"The baselines took {times(drift.value)} as long for {side.name}: go by the speedups."
        if unchecked := sum(result.verdict_counts.get("unchecked", 0) for result in side.results):
            yield f"{side.name} has {counted(unchecked, 'unchecked case')}, counted as not correct."
        if resized := sum(bool(changed_sizes(case)) for result in side.results for case in result.cases):
            yield f"{side.name} has {counted(resized, 'case')} at other sizes than the benchmark's."

    def charts(self, sides: Sequence[Side]) -> list[Chart]:
        curves = {}
        for side in sides:
            cases = [case for trials in side.trials.values() for case in trials]
            curves[side.name] = [speedup for case in cases if (speedup := case.scored_speedup)], len(cases)
        return charts.fast_p_curves(curves)

    def pairs_section(self, comparison: Comparison, sides: Sequence[Side], most_rows: int | None) -> Section:
        """The cases that changed come first, so that a shortened table has them."""
        changes: dict[str, dict[str, str]] = {}
        for standing in comparison.sides:
            for one in standing.changes:
                changes.setdefault(one.case, {})[standing.name] = one.change
        ids = {key: case.id for side in sides for key, trials in side.trials.items() for case in trials if case.id}
        keys = sorted(ids, key=lambda key: ids[key] not in changes)[:most_rows]
        rows = [
            (ids[key], *(_case(side, key) for side in sides), _change(changes.get(ids[key], {}), len(sides)))
            for key in keys
        ]
        table = Table(("case", *(f">{side.name}" for side in sides), "~change"), rows, filters=("change",))
        table.details = [_case_details(sides, key) for key in keys]
        note = f"The median time, and the speedup over the case's baseline. Changes are against {comparison.base}."
        note += common.left_out(len(keys), len(ids))
        return Section("Cases", tables(table), note, terminal_limit=TERMINAL_PAIRS)


def _key_of(case: CaseResult) -> Hashable:
    return case.id, case.kernel, digest_of(sorted(case.params.items()))


def _outcome(side: Side, key: Hashable) -> str:
    """A case's verdict, or how often it was correct if its trials disagree."""
    verdicts = {"skipped" if case is _SKIPPED else case.verdict for case in side.trials[key]}
    return verdicts.pop() if len(verdicts) == 1 else f"{percent(side.values(CORRECT)[key])} correct"


def _case(side: Side, key: Hashable) -> Cell:
    if key not in side.trials:
        return Cell("")
    verdict = _outcome(side, key)
    if verdict != "correct" or key not in side.values(SECONDS):
        return verdict_cell(verdict)
    seconds, speedup = side.values(SECONDS)[key], shown(side.values(SPEEDUP).get(key), times)
    return Cell(duration(seconds) + (f" ({speedup})" if speedup else ""), seconds)


def _change(by_side: dict[str, str], sides: int) -> Cell:
    if sides == 2 and by_side:
        (change,) = by_side.values()
        return Cell(change, tone=CHANGE_TONES[change])
    return Cell("; ".join(f"{name} {change}" for name, change in by_side.items()))


def _case_details(sides: Sequence[Side], key: Hashable) -> list[Part]:
    trials = {side.name: side.trials.get(key, []) for side in sides}
    parts: list[Part] = [
        Listing(f"{name}: {failed.verdict}", failed.detail, verdict_cell(failed.verdict).tone)
        for name, cases in trials.items()
        if (failed := next((case for case in cases if case.detail), None))
    ]
    series = {name: [s for case in cases if case.timing for s in case.timing.samples] for name, cases in trials.items()}
    return [*parts, charts.samples(series)] if any(series.values()) else parts or [Listing("", "It was not timed.")]
