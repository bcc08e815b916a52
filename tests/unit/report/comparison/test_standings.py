from types import SimpleNamespace

import pytest

from fumehood.errors import InputError
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.timing.outcome import mark_if_no_speedup
from fumehood.kinds import kind_of
from fumehood.report.comparison.grouping import make_sides
from fumehood.report.comparison.overview import comparison_document
from fumehood.report.comparison.standings import compare_sides
from fumehood.results import assembled
from fumehood.results.fast_p import fast_p
from reporting import RECORD, evaluation, in_terminal, split, stored, timed

WITHHELD = {"verdict": "correct", "withheld": "speedup"}


def compared(*results, by=None, rank=None):
    rules = kind_of(results[0]).comparison_rules()
    sides = make_sides(rules, results, by)
    comparison = compare_sides(rules, sides, rank, 0.05)
    comparison_document(rules, comparison, sides)
    return comparison, {side.name: side for side in comparison.sides}


def changes(side):
    return {one.case: one.change for one in side.changes}


def test_fast_p_is_strict_and_counts_every_scored_case():
    result = evaluation("a", {1: 0.5, 2: 1.0, 3: "contaminated", 4: "harness_error", 5: "correct"}, skipped=1)
    assert [fast_p(result, p) for p in (0, 0.5, 1, 2)] == [3 / 5, 2 / 5, 1 / 5, 0]
    assert compared(result, evaluation("b", {1: 1.0}), rank="fast_0.5")[1]["a"].scores["fast_0.5"].value == 2 / 5


def test_only_changes_beyond_noise_are_named():
    before = {"slower": 1.0, "faster": 1.0, "slight": timed(1, spread=0), "noisy": 1.0, "drift": 1.0, "broken": 1.0}
    after = {"slower": 1.2, "faster": 0.5, "slight": timed(1.03, spread=0), "noisy": timed(1.2, spread=0.3)}
    after |= {"drift": timed(1.5, baseline=1.5), "broken": "wrong", "fixed": 1.0, "unlucky": "harness_error"}
    comparison, sides = compared(evaluation("a", before | {"fixed": "crashed", "unlucky": 1.0}), evaluation("b", after))
    assert changes(sides["b"]) == {name: name for name in ("slower", "faster", "broken", "fixed")}
    assert [text.split()[0] for text in sides["b"].regressions] == ["broken", "slower"]
    assert sides["b"].against_base["correct"].pairs == 7
    assert any("1 harness error" in warning for warning in comparison.warnings)


def test_repeated_runs_show_the_noise_between_them():
    runs = [("a", 1.0), ("a", 1.4), ("b", 1.3), ("c", 2.0)]
    results = [evaluation("k", {1: seconds}, labels={"v": name}) for name, seconds in runs]
    _, sides = compared(*results, by="v")
    assert (changes(sides["v=b"]), changes(sides["v=c"])) == ({}, {"1": "slower"})


def test_a_slower_host_is_no_regression():
    cases = range(8)
    slow_host = evaluation("b", dict.fromkeys(cases, timed(2, baseline=2)))
    comparison, sides = compared(evaluation("a", dict.fromkeys(cases, 1.0)), slow_host, rank="seconds")
    assert (sides["b"].regressions, sides["b"].against_best) == ([], "within noise")
    assert comparison.warnings == ["The baselines took 2.00x as long for b: go by the speedups."]


@pytest.mark.parametrize(
    ("lost", "won", "finding"),
    [(5, 0, "within noise"), (6, 0, "worse"), (8, 18, "within noise"), (8, 19, "within noise"), (8, 20, "better")],
)
def test_rates_differ_where_mcnemars_exact_test_says_so(lost, won, finding):
    before = ["correct"] * lost + ["wrong"] * won + ["correct"] * 50
    after = ["wrong"] * lost + ["correct"] * won + ["correct"] * 50
    _, sides = compared(evaluation("a", dict(enumerate(before))), evaluation("b", dict(enumerate(after))))
    assert sides["b"].against_base["correct"].finding == finding


def test_sides_are_grouped_by_label_and_ranked_by_any_metric():
    attempts = [("x", {1: 1.0, 2: 1.0}), ("y", {1: 0.1, 2: "wrong"}), ("y", {1: "wrong", 2: 0.1})]
    results = [evaluation("same", cases, labels={"agent": agent}) for agent, cases in attempts]
    for rank, order in ((None, "xy"), ("speedup", "yx"), ("seconds", "yx"), ("fast_2", "yx")):
        assert "".join(side.name[-1] for side in compared(*results, by="agent", rank=rank)[0].sides) == order
    _, sides = compared(*results, by="agent", rank="pass@2")
    assert (sides["agent=y"].scores["pass@2"].value, sides["agent=y"].scores["correct"].value) == (1, 0.5)
    assert sides["agent=x"].rank is None
    with pytest.raises(InputError, match="Did you mean 'speedup'"):
        compared(*results, rank="speedups")
    with pytest.raises(InputError, match="has no label 'model'"):
        compared(*results, by="model")


def test_failing_early_raises_no_score():
    early = evaluation("b", {1: 1.0, 2: "wrong"}, skipped=2)
    _, sides = compared(evaluation("a", {1: 1.0, 2: "wrong", 3: 1.0, 4: "wrong"}), early)
    assert (sides["b"].scores["correct"].value, changes(sides["b"])) == (early.summary.correct_rate, {"3": "broken"})


def test_other_hardware_and_other_cases_are_pointed_out():
    elsewhere = {"host": RECORD.host.model_copy(update={"cpu": "Another"})}
    elsewhere |= {"case_set": RECORD.case_set.model_copy(update={"digest": "0" * 64})}
    other = evaluation("b", {1: timed(3, baseline=3), 2: timed(6, baseline=3), 4: 1.0}, **elsewhere)
    comparison, sides = compared(evaluation("a", {1: 1.0, 2: 1.0, 3: 1.0}), other)
    assert [warning[:17] for warning in comparison.warnings] == [
        "The hardware diff",
        "The case sets dif",
        "Of 4 cases, 2 wer",
    ]
    assert sides["b"].regressions == ["2 is slower: 1.00x, now 0.50x"]


def test_completions_are_paired_by_cut_and_model_errors_count_nowhere():
    record, rounds = stored("completion")
    lost = [rounds[0].model_copy(update={"error": "down", "correct": None}), *rounds[1:]]
    other = assembled(record.model_copy(update={"id": "other"}), lost)
    comparison, sides = compared(assembled(record, rounds), other)
    assert comparison.ranked_by == "completion"
    (side,) = (side for side in sides.values() if side.evaluations == ["other"])
    assert side.against_base["completion"].pairs == side.scores["completion"].of
    assert side.regressions == []
    with pytest.raises(InputError, match="no metric of completion"):
        compared(assembled(record, rounds), other, rank="fast_1")


def test_two_kinds_cannot_be_compared():
    with pytest.raises(InputError, match="it evaluates completion"):
        compared(evaluation("a", {1: 1.0}), assembled(*stored("completion")))


def with_timing(case, **fields):
    return case | {"timing": case["timing"].model_copy(update=fields)}


@pytest.mark.parametrize(
    ("case", "scored"),
    [
        (timed(1 / 1.1), 1.1),
        (timed(1 / 1.1, spread=0.1), 1),
        (timed(1 / 1.02, spread=0), 1),
        (with_timing(timed(1 / 1.1), samples=[1, 1, 1]), 1),
        (with_timing(timed(1 / 1.5), samples=[1, 1, 1]), 1.5),
        (with_timing(timed(1 / 1.3, spread=0), samples=[1]), 1),
        (with_timing(timed(0.5), overhead_explains_speedup=True), 1),
        (timed(1.1, spread=0.3), 1 / 1.1),
    ],
)
def test_noise_and_call_overhead_earn_no_speedup(case, scored):
    for params, expected in (({"benchmark": "any", "rules": "own"}, case["speedup"]), ({}, scored)):
        mark_if_no_speedup(SimpleNamespace(case=Case(id="a", kernel="k", params=params)), case["timing"])
        assert evaluation("a", {1: case}).cases[0].scored_speedup == pytest.approx(expected)
    result = evaluation("a", {1: case})
    assert (result.summary.geomean_speedup, fast_p(result, 1)) == (pytest.approx(scored), scored > 1)


@pytest.mark.parametrize("rank", ["speedup", "seconds", "fast_1", None])
def test_withholding_a_slow_case_raises_no_mean_and_no_rank(rank):
    whole, partial = evaluation("whole", {1: 0.5, 2: 4.0}), evaluation("partial", {1: 0.25, 2: WITHHELD})
    assert (partial.summary.geomean_speedup, partial.summary.withheld, fast_p(partial, 1)) == (None, 1, 0.5)
    comparison, sides = compared(partial, whole, rank=rank)
    assert [side.name for side in comparison.sides] == ["whole", "partial"]
    assert sides["partial"].scores.keys() == sides["whole"].against_base.keys() == {"correct", "fast_1"}
    assert [found.pairs for _, found in sorted(sides["whole"].against_base.items())] == [2, 1]
    assert any("busy host" in warning for warning in comparison.warnings)


def test_a_withheld_time_without_a_baseline_leaves_the_mean_speedup():
    summary = evaluation("a", {1: 0.5, 2: WITHHELD | {"withheld": "time"}}).summary
    assert (summary.geomean_speedup, summary.withheld) == (pytest.approx(2), 1)


def test_a_withheld_time_is_shown_as_such():
    shown = in_terminal(*split(evaluation("a", {"quick": 0.5, "unlucky": WITHHELD})))
    assert "too busy to time" in shown
    assert "withheld" in next(line for line in shown.splitlines() if line.strip().startswith("unlucky"))
