"""The reference's weights reach kernels in real sandboxes. tests/unit/agent/weights has the ways of making them."""

import pytest

import benchmark_files as b
from harness import write

PROBLEM = """
import torch

def setup(params, rng):
    return [8]

def inputs(params, rng):
    return [torch.randn(4, 8)]

class reference(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(width, width), torch.nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(self.linear(x))
"""

KERNEL = """
import torch
import torch.nn.functional as F
from torch import nn

class f(nn.Module):
    def __init__(self, n):
        super().__init__()
        {make}

    def forward(self, x):
        return {result}
"""
NO_AFFINE = KERNEL.format(make="self.fc = nn.Linear(n, n)", result="F.layer_norm(self.fc(x), [8])")
OWN_DRAWS = KERNEL.format(
    make="self.gamma, self.beta = nn.Parameter(torch.ones(n)), nn.Parameter(torch.zeros(n)); torch.rand(1); "
    "fc = nn.Linear(n, n); self.w, self.b = fc.weight.t().contiguous(), fc.bias",
    result="F.layer_norm(x @ self.w + self.b, [8]) * self.gamma + self.beta",
)
ON_THE_GPU = OWN_DRAWS.replace("ones(n)", "ones(n, device='cuda')").replace("(n, n)", "(n, n).cuda()")
# It claims to lack weights, and asks for rows that do not exist.
LIAR = f"""
from fumehood_agent.driver.kernel import KernelDriver
KernelDriver.match_weights = lambda *_: {{"wanted": [0, 2, 99], "missing": ["\\x1b[2Jall"]}}
{NO_AFFINE}
"""


@pytest.fixture(scope="module")
def result(shared_harness):
    sources = {
        "no_affine.py": NO_AFFINE,
        "own_rules.py": (NO_AFFINE, {"vet": False}),
        "own_draws.py": (OWN_DRAWS, {"baseline": "baseline"}),
        "own_draws_own_rules.py": (OWN_DRAWS, {"vet": False}),
        "wrong_maths.py": OWN_DRAWS.replace("+ self.beta", "- self.beta"),
        "on_the_gpu.py": ON_THE_GPU,
        "liar.py": LIAR,
    }
    baseline = {"template": "torch", "kernels": {"own_draws": {"sources": ["base.py"], "entry": "base.py:f"}}}
    private = {"baseline/snapshot.toml": baseline, "baseline/base.py": OWN_DRAWS}
    return shared_harness.functions(sources, PROBLEM, private, template="torch", options=("--timing", "quick"))


def test_a_norm_without_its_weights_is_wrong_and_is_told_why(result):
    case = result.case("no_affine")
    assert (case["verdict"], case["reason"]) == ("wrong", "weights_differ")
    assert "norm.weight [8], norm.bias [8]" in case["detail"]


def test_a_solution_and_a_baseline_that_draw_differently_get_the_references_weights(result):
    assert result.verdicts["own_draws"] == "correct", result.case("own_draws")


def test_weights_reach_an_emulated_gpu(result):
    assert result.verdicts["on_the_gpu"] == "correct", result.case("on_the_gpu")


def test_wrong_maths_with_the_right_weights_is_a_mismatch(result):
    case = result.case("wrong_maths")
    assert (case["verdict"], case["reason"]) == ("wrong", "mismatch")
    assert "was given the reference's values" in case["detail"]


def test_without_vetting_the_weights_stay_as_they_are_made(result):
    assert result.verdicts["own_rules"] == "correct"
    assert result.case("own_draws_own_rules")["reason"] == "mismatch"


def test_what_a_kernel_says_of_its_weights_cannot_save_it(result):
    case = result.case("liar")
    assert (case["verdict"], case["reason"]) == ("wrong", "weights_differ")
    assert "\x1b" not in case["detail"]


@pytest.mark.parametrize(("rules", "verdict"), [("own", "correct"), ("strict", "wrong")])
def test_a_definitions_norm_weights_are_ones_only_by_its_own_rules(shared_harness, tmp_path, rules, verdict):
    definition = b.definition(
        axes={"rows": {"type": "var"}},
        inputs={"x": b.tensor("float32", "rows"), "norm_weight": b.tensor("float32", "rows")},
        outputs={"y": b.tensor("float32", "rows")},
        reference="def run(x, norm_weight):\n    return 2 * x * norm_weight",
    )
    problem = write(tmp_path / "problem", b.sol_problem(definition, b.workload(inputs={})))
    solution = write(tmp_path, {"mine.py": "def run(x, norm_weight):\n    return 2 * x"}) / "mine.py"
    result = shared_harness.run(solution, problem, "--rules", rules, "--timing", "none")
    assert list(result.verdicts.values()) == [verdict]
