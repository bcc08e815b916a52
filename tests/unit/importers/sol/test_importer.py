import benchmark_files as b
from harness import write
from importing import PUBLISHED, needs_published, tolerance_keys, translate


def test_a_workload_has_its_own_tolerance(tmp_path):
    sol = write(tmp_path, b.sol_problem(b.definition(), b.workload(tolerance={"max_atol": 0.5, "max_error_cap": 2})))
    assert tolerance_keys(sol, "strict") == {"rtol": 0.01, "atol": 0.5, "largest_error": 2, "least_matched": 0.99}
    assert tolerance_keys(sol, "own") == tolerance_keys(sol, "strict")


@needs_published
def test_its_own_samples():
    cases = translate(PUBLISHED / "sol-execbench", problems=["flux_rope"]).cases.values()
    assert {case["params"]["axes"]["half_head_dim"] for case in cases} == {64}
    assert len({case["params"]["definition"] for case in translate(PUBLISHED / "sol-execbench").cases.values()}) == 4
