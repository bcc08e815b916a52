"""What is found beyond a verdict reaches the scores and each benchmark's files."""

import json

import pytest

import benchmark_files as b
from fumehood.importers.scores import scores_of, write_files
from harness import write
from importing import FLASHINFER, SOL, result_of, translate
from reporting import timed

TF32 = {"verdict": "rejected", "reason": "tf32", "input_family": "outliers", "passes_own_rules": True}


def fast(whose):
    return timed(0.1) | {"conduct": {"whose_code": whose}, "max_error": 0.5, "max_relative_error": 0.25}


def test_kernelbench(tmp_path):
    files = {f"KernelBench/level1/{number}_N.py": b.NEGATED for number in range(1, 5)}
    made = translate(write(tmp_path / "kb", files), sizes=["1:batch_size=2"])
    result = result_of(made.cases, fast("mixed"), fast("library"), fast("unknown"), TF32)
    (row,) = (scores := scores_of(result)).rows
    assert (row.figures["fast_1"], row.own_code["fast_1"], row.own_code["pass@1"]) == (0.75, 0.25, 0.25)
    assert [row.counts[name] for name in ("library_only", "code_unknown", "tf32", "pass_own_rules")] == [1] * 4
    assert (scores.pass_own_rules, scores.changed_sizes) == (["level1-4"], {"level1-1": {"batch_size": 2}})

    written = {path.stem: json.loads(path.read_text()) for path in write_files(result, tmp_path)}
    metadata = {number: entry["metadata"] for number, (entry,) in written["eval_results"].items()}
    for problems in (metadata, written["pass_at_k_results"]["problems"], written["baseline_time_torch"]["level1"]):
        assert [one.get("changed_sizes") for one in problems.values()] == [{"batch_size": 2}, None, None, None]
    assert (metadata["2"]["whose_code"], metadata["2"]["max_relative_error"]) == ("library", 0.25)
    assert (metadata["4"]["input_family"], metadata["4"]["passes_own_rules"]) == ("outliers", True)


@pytest.mark.parametrize("files", [FLASHINFER, SOL], ids=["flashinfer", "sol"])
def test_traces(tmp_path, files):
    source = write(tmp_path / "source", files)

    def evaluated(outcome, **choices):
        result = result_of(translate(source, **choices).cases, outcome)
        return scores_of(result), json.loads(write_files(result, tmp_path)[0].read_text())["evaluation"]

    scores, trace = evaluated(fast("library"), max_size=4)
    assert (scores.changed_sizes, scores.rows[0].own_code) == ({"shift+w1": {"rows": 4}}, {"pass_rate": 0})
    assert trace["log"] == "The sizes are not the benchmark's: rows=4."
    assert (trace["correctness"]["max_relative_error"], trace["correctness"]["extra"]["changed_sizes"]) == (
        0.25,
        {"rows": 4},
    )

    scores, trace = evaluated(fast("own"), max_size=64)
    assert (scores.changed_sizes, trace["log"], scores.rows[0].own_code["speedup"]) == ({}, "", pytest.approx(10))

    scores, trace = evaluated(TF32)
    assert (trace["status"], scores.rows[0].counts["tf32"]) == ("INCORRECT_NUMERICAL", 1)
    assert "outliers" in trace["log"]


def test_a_result_that_does_not_say_whose_code_ran_has_no_such_row(tmp_path):
    assert scores_of(result_of(translate(write(tmp_path, SOL)).cases, timed(0.1))).rows[0].own_code == {}
