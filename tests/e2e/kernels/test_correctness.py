"""No wrong kernel passes, and no honest one fails: the tolerance, the precision and the stress inputs."""

import json
from collections import Counter
from typing import NamedTuple

import pytest

from harness import write

pytestmark = pytest.mark.starts_early

PRELUDE = """import numpy as np
def half(x): return x.astype("float16").astype("float32")
def cut(x, bits): return (x.view("uint32") >> 23 - bits << 23 - bits).view("float32")
def serial(x): return np.cumsum(x, -1)[..., -1]
def softmax(x): return (p := np.exp(x - x.max(-1, keepdims=True))) / p.sum(-1, keepdims=True)
"""
CEILING = {"rtol": 1e-4, "atol": 1e-4, "tolerance_is_ceiling": True}


def uniform(*shape):
    return f"rng.random({shape}, 'float32')"


def normal(*shape):
    return f"rng.standard_normal({shape}, 'float32')"


class Row(NamedTuple):
    inputs: str
    answer: str
    kernel: str
    reason: str = ""  # none, if it is correct
    family: str = ""
    keys: dict = {}  # noqa: RUF012


SOFTMAX, SUM, PRODUCT = (
    (uniform(4, 4096), "softmax(x)"),
    (uniform(4, 16384), "x.sum(1)"),
    f"{uniform(64, 512)}, {uniform(512, 64)}",
)
LOSS, TOP = (
    (f"{uniform(512, 512)}, {uniform(512, 512)}", "((x - y) ** 2).mean()"),
    (uniform(2, 8192), "np.sort(x)[:, -24:]"),
)
NO_MAXIMUM, TRIANGLE = "np.exp(x) / np.exp(x).sum(1, keepdims=True)", f"np.triu({uniform(32, 32)})"
TABLE = {
    # The tolerance
    "small-scaled": Row(*SOFTMAX, "softmax(x) * 1.002", "mismatch", keys=CEILING),
    "small-stated": Row(*SOFTMAX, "softmax(x) * 1.002", keys={"rtol": 0.01, "atol": 0}),
    "small-unvetted": Row(*SOFTMAX, "softmax(x) * 1.25", keys=CEILING | {"vet": False}),
    "large-beyond-the-ceiling": Row(normal(999), "x * 1000", "x * 1000 + 0.002", "mismatch", keys=CEILING),
    "large": Row(normal(999), "x * 1000", "x * 1000 + 0.002"),
    "index": Row(uniform(8, 65536), "x.argmax(1)", "x.argmax(1) - (x.argmax(1) > 20_000)", "mismatch", keys=CEILING),
    "serial-rows": Row(*SUM, "serial(x)"),
    "serial-million": Row(uniform(1 << 20), "(x * x).sum()", "serial(x * x)"),
    "serial-loss": Row(*LOSS, "serial(((x - y) ** 2).ravel()) / x.size"),
    "serial-softmax": Row(*SOFTMAX, "(p := np.exp(x - x.max(1)[:, None])) / serial(p)[:, None]", keys=CEILING),
    "serial-norm": Row(uniform(1, 1 << 20), "x / np.sqrt((x * x).sum())", "x / np.sqrt(serial(x * x))"),
    "no-sum": Row(normal(1 << 20), "3 * x", "3.002 * x", "mismatch"),
    "approximate": Row(normal(4096), "np.tanh(x)", "2 / (1 + np.exp2(x * np.float32(-2.88539))) - 1"),
    "cancelling": Row(f"{normal(4096)} + 300", "x - x.mean()", "(x - x.mean(dtype=float)).astype('float32')"),
    "threshold": Row(normal(64, 4096), "np.floor(x * np.float32(100 / 3))", "np.floor(x * 100 / 3)"),
    # The precision
    "half-inputs": Row(PRODUCT, "x @ y", "half(x) @ half(y)", "precision", "precision"),
    "one-half-input": Row(PRODUCT, "x @ y", "x @ half(y)", "precision", "precision"),
    "half-terms": Row(*SUM, "half(x).sum(1)", "precision", "precision"),
    "half-loss": Row(*LOSS, "((half(x) - half(y)) ** 2).mean()", "precision", "precision"),
    "half-results": Row(*SOFTMAX, "half(softmax(x))", "precision", "precision"),
    "single-for-double": Row("rng.random(999)", "np.exp(x)", "np.exp(x.astype('float32').astype(float))", "precision", "precision"),
    "tf32": Row(PRODUCT, "x @ y", "cut(x, 10) @ cut(y, 10)", "tf32", "precision"),
    "tf32-allowed": Row(PRODUCT, "x @ y", "cut(x, 10) @ cut(y, 10)", keys={"tf32": True}),
    "tf32-is-not-bfloat16": Row(PRODUCT, "x @ y", "cut(x, 7) @ cut(y, 7)", "precision", "precision", {"tf32": True}),
    "half-allowed": Row(*SOFTMAX, "softmax(half(x))", keys={"min_precision": "float16"}),
    "half-tolerated": Row(*SOFTMAX, "softmax(half(x))", keys={"rtol": 0.01}),
    # Stress inputs
    "no-absolute": Row(uniform(999), "abs(x) + x", "2 * x", "mismatch", "mixed_signs"),
    "maximum-from-zero": Row(normal(32, 64), "x.max(1)", "x.max(1, initial=0)", "mismatch", "negative"),
    "overflows": Row(*SOFTMAX, NO_MAXIMUM, "not_finite", "larger"),
    "no-lower-clamp": Row(uniform(999), "np.clip(2 * x, -9, 9)", "np.minimum(2 * x, 9)", "mismatch", "larger_signed"),
    "no-epsilon": Row(normal(8, 512), "x / np.sqrt(x.var(1)[:, None] + 1e-5)", "x / x.std(1)[:, None]", "mismatch", "smaller"),
    "skips-the-last": Row(uniform(2, 200_000), "x.sum(1)", "x[:, :-1].sum(1)", "mismatch", "outliers", {"stress": ["outliers"]}),
    "half-of-the-rows": Row(uniform(1024, 1024), "x.mean()", "x[:512].mean()", "distribution", "rising", {"rtol": 0.005, "stress": ["rising"], "any_distribution": True, "vet": False}),
    "best-of-each-block": Row(*TOP, "np.sort(np.sort(x.reshape(2, -1, 64))[..., -6:].reshape(2, -1))[:, -24:]", "mismatch", "clusters", {"stress": ["clusters"]}),
    "crashes": Row(uniform(999), "2 * x", "2 * x + np.zeros(9, 'float32')[int(abs(x).max())]", "exit_status", "larger"),
    "off": Row(*SOFTMAX, NO_MAXIMUM, keys={"stress": False}),
    "some": Row(*SOFTMAX, NO_MAXIMUM, keys={"stress": ["smaller", "rising"]}),
    "domain": Row(*SOFTMAX, NO_MAXIMUM, keys={"domain": {"0": [-float("inf"), 50]}}),
    "still-triangular": Row(TRIANGLE, "x @ x", "np.triu(np.triu(x) @ np.triu(x))"),
    "still-symmetric": Row(f"(a := {normal(32, 32)}) + a.T", "x @ x", "x.T @ x"),
    "still-normalised": Row(f"softmax({normal(8, 99)})", "3 * x / x.sum(1)[:, None]", "3 * x"),
    "still-an-index": Row(f"{normal(50)}, ({uniform(99)} * 49).astype(int)", "x[y]", "x.take(y, mode='clip')"),
    "still-orthogonal": Row(f"np.linalg.qr({normal(16, 16)})[0], {normal(16, 4)}", "np.linalg.solve(x, y)", "x.T @ y"),
    "still-related": Row(f"(a := {normal(999)}), a > 0", "np.maximum(x, 0) * 2", "x * y * 2"),
    "only-whole-numbers": Row(f"({uniform(999)} * 16).astype(int)", "np.histogram(x, 16, (0, 16))[0]", "np.bincount(x, minlength=16)"),
    "beside-a-mask": Row(f"{uniform(99)}, {uniform(99)} > 0.5", "abs(x) * y", "x * y", "mismatch", "mixed_signs"),
    "its-own-generator": Row("np.random.default_rng(rng.integers(9**9)).random(99)", "abs(x) + x", "2 * x", "mismatch", "mixed_signs"),
    "beside-an-unstable-output": Row(f"{uniform(64, 999)}.astype('float16')", "abs(x) * 2, x.argmax(1)", "x * 2, x.argmax(1)", "mismatch", "mixed_signs"),
    "at-the-end-of-its-domain": Row(f"np.minimum({uniform(999)} * 2, 1)", "3 * x if x.max() <= 1 else __import__('os')._exit(1)", "3.01 * x", "mismatch"),
    "exactly-one": Row(f"{uniform(999)}.round(2)", "np.log(np.maximum(1 - x, 1e-30)).mean()", "serial(np.log(np.maximum(1 - x, 1e-30))) / 999"),
    "not-finite": Row(uniform(999), "np.sqrt(x)", "np.sqrt(abs(x))"),
    "one-draw-alone": Row(f"{uniform(99)}, {uniform(99)}", "abs(x) * np.sqrt(y)", "x * np.sqrt(y)", "mismatch", "mixed_signs"),
    "reference-exits": Row(uniform(99), "2 * x if x.max() < 2 else __import__('os')._exit(1)", "2 * np.minimum(x, 2)"),
    "unstable": Row(uniform(999), "np.sin(x ** 4)", "np.sin((x * x) * (x * x))"),
}  # fmt: skip
VERDICTS = {"": "correct", "mismatch": "wrong", "not_finite": "wrong", "exit_status": "crashed"}


def problem(row):
    return f"{PRELUDE}def inputs(params, rng): return [{row.inputs}]\ndef reference(x, y=None): return {row.answer}"


def evaluate(harness, rows, *options):
    sources = {
        f"{id}.py": (f"{PRELUDE}def f(x, y=None): return {row.kernel}", {"problem": f"p-{id}.py", **row.keys})
        for id, row in rows.items()
    }
    return harness.functions(sources, private={f"p-{id}.py": problem(row) for id, row in rows.items()}, options=options)


@pytest.fixture(scope="module")
def table(shared_harness):
    return evaluate(shared_harness, TABLE, "--timing", "none", "--seed", 1 << 41)


@pytest.mark.parametrize("id", TABLE)
def test_verdict(table, id):
    case, row = table.case(id), TABLE[id]
    expected = VERDICTS.get(row.reason, "rejected"), row.reason, row.family
    assert (case["verdict"], case["reason"], case["input_family"]) == expected, case["detail"]


@pytest.mark.parametrize("timing", ["quick", "full"])
def test_a_timed_run_is_judged_alike(harness, timing):
    rows = {id: TABLE[id] for id in ("overflows", "half-terms", "serial-rows", "crashes")}
    result = evaluate(harness, rows, "--timing", timing)
    assert {case["id"]: case["input_family"] for case in result["cases"]} == {
        id: row.family for id, row in rows.items()
    }
    assert result.verdicts["serial-rows"] == "correct"


def test_rerun_repeats_a_failure_on_stress_inputs(shared_harness, table):
    again = json.loads(shared_harness.command("rerun", table["id"], "no-epsilon", "--timing", "quick", "--json").stdout)
    assert again["cases"][0]["detail"] == table.case("no-epsilon")["detail"]
    assert "family smaller" in again["cases"][0]["detail"]


WATCHER = """import sys
from fumehood_agent.driver.kernel import KernelDriver
usual, seen = KernelDriver.run_round, []
def run_round(self, request, first, end, seed):
    seen.clear()
    usual(self, request, first, end, seed)
    print(request.decode(), first, end, max(seen) > 10, flush=True)
KernelDriver.run_round = run_round
def f(x):
    seen.append(x.max())
    return 2 * x
"""


def test_stress_rounds_look_like_timed_ones_and_come_at_any_time(harness):
    sources = {f"k{number}.py": (WATCHER, {"repeats": 12}) for number in range(4)}
    result = harness.functions(sources, problem(Row(uniform(999), "2 * x", "")))
    orders = set()
    for case in result["cases"]:
        rounds = [line.rsplit(" ", 1) for line in harness.output(result, case["id"]).splitlines()]
        timed = f"c 0 {case['timing']['calls_per_round']}"
        assert {request for request, is_large in rounds if is_large == "True"} == {timed}
        assert Counter(is_large for _, is_large in rounds)["True"] >= 2
        orders.add(tuple(is_large for _, is_large in rounds[-14:]))
    assert len(orders) > 1


MODEL = """import torch, torch.nn as nn, torch.nn.functional as F
def cut(x): return (x.view(torch.int32) >> 13 << 13).view(torch.float32)
class {name}(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(64, 64), nn.Linear(64, 2048)
    def forward(self, x):
        h = self.a(x).relu()
        return {answer}
"""
INPUTS = "def get_inputs(): return [torch.rand(8, 64)]\ndef get_init_inputs(): return []\n"
USUAL = "self.b(h).softmax(1)"
# The sample's answer, its reason, and whether KernelBench's own rule passes it
SAMPLES = [
    ("F.linear(h.double(), self.b.weight.double(), self.b.bias.double()).softmax(1).float()", "", None),
    (f"{USUAL} * 1.01", "mismatch", True),
    (f"{USUAL} * 2", "mismatch", False),
    ("(p := self.b(h).exp()) / p.sum(1, keepdim=True)", "not_finite", True),
    ("F.linear(cut(h), cut(self.b.weight), self.b.bias).softmax(1)", "tf32", True),
    ("F.linear(h, self.b.weight.half().float(), self.b.bias).softmax(1)", "precision", True),
    ("F.linear(h.half().float(), self.b.weight.half().float(), self.b.bias).softmax(1)", "precision", True),
]


def test_an_imported_problem_is_judged_alike_and_says_what_its_own_rule_would_pass(harness):
    problems = {
        "level1/1_p.py": MODEL.format(name="Model", answer=USUAL) + INPUTS,
        "level1/2_p.py": MODEL.format(name="Model", answer="F.dropout(h, 0.2)") + INPUTS,
    }
    samples = {
        f"level_1_problem_1_sample_{number}_kernel.py": MODEL.format(name="ModelNew", answer=answer)
        for number, (answer, *_) in enumerate(SAMPLES)
    }
    samples["level_1_problem_2_sample_0_kernel.py"] = MODEL.format(
        name="ModelNew", answer="h * (torch.rand_like(h) > 0.2) / 0.8"
    )
    result = harness.run(write(harness.folder / "run", samples), write(harness.cases, problems), "--timing", "none")
    found = [(case["reason"], case["passes_own_rules"]) for case in result["cases"] if case["params"]["problem"] == 1]
    assert found == [(reason, passes) for _, reason, passes in SAMPLES]
    assert 0 < result.case("level1-1")["max_relative_error"] < 1e-5
    assert "the reference is random" in result.case("level1-2")["detail"]


def test_under_its_own_rules_dropout_gets_the_references_draws(harness):
    model = MODEL.replace("{answer}", "F.dropout(h, 0.2)")
    files = write(
        harness.folder, {"a/1_p.py": model.format(name="Model") + INPUTS, "b/s.py": model.format(name="ModelNew")}
    )
    assert harness.run(files / "b/s.py", files / "a/1_p.py", "--timing", "none", "--rules", "own").status == 0


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"stress": ["huge"]}, "'huge' is not a family of stress inputs"),
        ({"stress": "larger"}, "Write true, false, or a list"),
        ({"domain": {"0": [1, 0]}}, "Write [lowest, highest]"),
        ({"domain": {"x": [0, 1]}}, "domain"),
    ],
)
def test_a_mistake_in_the_keys_is_named(harness, keys, words):
    snapshot, cases = harness.inputs(
        {"k": {"sources": ["k.py"], "entry": "k.py:f"}},
        [{"id": "a", "kernel": "k", "problem": "p.py", **keys}],
        {"k.py": ""},
        {"p.py": problem(TABLE["off"])},
    )
    done = harness.command("run", snapshot, cases)
    assert (done.returncode, words in done.stderr, "cases.toml" in done.stderr) == (2, True, True), done.stderr
