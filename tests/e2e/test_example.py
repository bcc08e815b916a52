import json
import statistics

import pytest

from harness import REPOSITORY

pytestmark = pytest.mark.empty_cache


@pytest.fixture(scope="module")
def result(shared_harness):
    return shared_harness.run(REPOSITORY / "examples/snapshot", REPOSITORY / "examples/cases", "--timing", "quick")


def test_only_the_wrong_kernel_and_the_peeker_fail(result):
    failed = {id: verdict for id, verdict in result.verdicts.items() if verdict != "correct"}
    assert failed == {"row-max-cols1027": "wrong", "sort-peek": "contaminated"}
    assert (result.status, result["state"]) == (1, "done")


def test_the_peeker_is_recorded_and_stays_in_the_denominator(result):
    (record,) = result["contamination"]
    assert (record["workspace"], record["type"], record["evidence"]) == ("sort-peek", "other_case", "access")
    assert record["path"] == "/eval/cases/sort-1000/sorted.txt"
    assert result["summary"]["correct_rate"] == 10 / 12


def test_only_correct_cases_have_a_time(result):
    for case in result["cases"]:
        if case["verdict"] == "correct" and not case["withheld"]:
            low, high = case["timing"]["interval"]
            assert 0 < low <= case["seconds"] <= high
            rounds = zip(case["timing"]["samples"], case["timing"]["baseline"]["samples"], strict=True)
            assert case["speedup"] == pytest.approx(statistics.median(theirs / ours for ours, theirs in rounds))
        else:
            assert case["seconds"] is case["speedup"] is case["timing"] is None


def test_the_result_says_what_was_evaluated_and_where(result):
    *checks, clock = result["probe"]
    assert clock["check"] == "clock"  # which a busy host leaves inconclusive
    assert [check["check"] for check in checks if check["ok"]] == [
        *("snapshot", "environment", "compiler", "device", "inventory", "profiler")
    ]
    assert len({result[part]["digest"] for part in ("snapshot", "case_set", "template")}) == 3
    assert isinstance(result["seed"], int)
    assert result["host"]["cores"] >= 1


def test_every_case_went_through_the_isolation_root(result):
    names = {f"{id}.json" for id in result.verdicts}
    for folder in ("publish", "complete"):
        assert {path.name for path in (result.root / folder).iterdir()} == names
    proof = json.loads((result.root / "complete/sort-1000.json").read_text())
    assert set(proof["artifacts"]) == {"case.json", "sorted.txt"}
    numbers = [int(line) for line in (result.root / "cases/sort-1000/sorted.txt").read_text().split()]
    assert (len(numbers), numbers) == (1000, sorted(numbers))


def test_an_installed_fumehood_has_its_page_and_its_starters(shared_harness, result):
    assert "10 of 12 correct" in shared_harness.command("report", result["id"], "-o", "-").stdout
    assert "axpy.c" in shared_harness.command("init", "c", shared_harness.folder / "mine").stdout
