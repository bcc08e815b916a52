"""Imported benchmarks, run for real. One daemon serves them all, so that torch is loaded once."""

import json
import tomllib

import pytest

import benchmark_files as b
from fumehood.results.kernels import CaseResult
from harness import Result, write
from serving import Daemon

pytestmark = pytest.mark.starts_early

# It has no imports and takes `width` from the problem, as KernelBench allows. Its `half` is its own.
SCALED = """
half = 0.5
depth = 3
batch_size = 1 << 40

class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.layer = nn.Linear(width, features)

    def forward(self, x, labels, factor):
        assert x.shape == (batch_size, 16) and x.dtype == torch.bfloat16 and labels.dtype == torch.int64
        return nn.functional.leaky_relu(self.layer(x), half).gather(1, labels) * factor
"""

# Without torch/extension.h, which takes 20 s to compile.
SHIFT_IN_CPP = """
#include <Python.h>
#include "inner/ask.h"
static PyObject *run(PyObject *, PyObject *arguments) {
    PyObject *x, *y; double by;
    if (!PyArg_ParseTuple(arguments, "OdO", &x, &by, &y)) return nullptr;
    float *from = (float *)ask(x, "data_ptr"), *to = (float *)ask(y, "data_ptr");
    for (long i = 0, n = ask(x, "numel"); i < n; i++) to[i] = from[i] + by;
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "shift", nullptr, -1, methods};
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
"""
ASK = "static long ask(PyObject *t, const char *what) { return PyLong_AsLong(PyObject_CallMethod(t, what, nullptr)); }"

PICK = b.definition(
    name="pick/rows",
    axes={"rows": {"type": "var"}, "picks": {"type": "expr", "expression": "rows // 4"}},
    inputs={
        "x": b.tensor("float32", "rows"),
        "places": b.tensor("int32", "picks"),
        "post_norm_weight": b.tensor("bfloat16", "picks"),
        "codes": b.tensor("float4_e2m1fn_x2", "rows"),
    },
    outputs={"picked": b.tensor("float32", "picks"), "doubled": b.tensor("float32", "rows")},
    custom_inputs_entrypoint="make",
    reference="""
import torch
def make(axes, device):
    return {"x": torch.randn(4 * axes["picks"], device=device)}
def run(x, places, post_norm_weight, codes):
    return {"doubled": 2 * x, "picked": x[places.long()] * post_norm_weight}
""",
)
# It adds to an output, which only works if that starts as zeros.
PICK_BY_ADDING = """
import torch
def run(x, places, weight, codes, picked, doubled):
    assert places.tolist() == list(range(63, 0, -4)) and codes.dtype == torch.float4_e2m1fn_x2 and len(codes) == 32
    picked += x[places.long()] * weight
    torch.add(x, x, out=doubled)
"""


@pytest.fixture(scope="module")
def daemon(shared_harness):
    with Daemon(shared_harness) as daemon:
        yield daemon.start(jobs=1)


@pytest.fixture(scope="module")
def checkout(shared_harness):
    return write(shared_harness.folder / "checkout", b.CHECKOUT)


def run(daemon, *arguments):
    done = daemon.command("run", *arguments, "--json")
    assert done.stdout, done.stderr
    return Result(json.loads(done.stdout)), done


def traces(folder):
    lines = [line for path in folder.glob("traces/*/*.jsonl") for line in path.read_text().splitlines()]
    return {trace["solution"]: trace for trace in map(json.loads, lines)}


def test_import_writes_a_case_set_and_runs_none_of_its_code(harness):
    trap = f"open({str(harness.folder / 'ran')!r}, 'w')\n"
    source = write(harness.folder / "level3", {"5_Trap.py": trap + b.NEGATED})
    done = harness.command("import", source, harness.cases, "--rules", "own", "--each", "memory=2GiB")
    assert "has 1 cases" in done.stdout
    declared = tomllib.loads((harness.cases / "cases.toml").read_text())
    assert {"vet": False, "rtol": 1e-4, "atol": 1e-4, "memory": "2GiB"}.items() <= declared["defaults"].items()
    assert (declared["case"][0]["id"], declared["kernels"]["solution"]["sources"]) == ("level3-5", ["solution.py"])
    assert not (harness.folder / "ran").exists()
    refused = harness.command("run", source, harness.cases, "--set", "batch_size=2")
    assert (refused.returncode, "options that are for benchmarks" in refused.stderr) == (2, True)


def test_a_kernelbench_run_is_scored_and_written_back(daemon, checkout, tmp_path):
    earlier = json.dumps({"2": [{"sample_id": 1, "correctness": True}], "1": {"sample_id": 0, "correctness": True}})
    files = {
        b.sample(1): "\ufeff" + SCALED.replace("\n", "\r\n"),
        b.sample(2): "class ModelNew(",
        b.sample(2, 1): f"import glob\nassert not glob.glob('**/level*', recursive=True)\n{b.model_new('return x')}",
        b.sample(10): b.model_new("return x"),
        "eval_results.json": earlier,
    }
    folder = write(tmp_path / "run", files)
    sizes = "--set", "batch_size=4", "--max-size", "8", "--precision", "bf16"
    result, done = run(daemon, folder, checkout, *sizes, "--timing", "quick", "--output", folder)

    assert result.verdicts == {
        "level1-1": "correct",
        "level1-1-sample1": "invalid",
        "level1-2": "build_failed",
        "level1-2-sample1": "wrong",
        "level1-10": "harness_error",
        "level1-10-sample1": "invalid",
    }
    assert done.returncode == 3
    assert "own harness, and not this one: level1-2-sample1." in done.stderr
    scores, (level,) = result["scores"], result["scores"]["rows"]
    assert (scores["missing"], scores["unscored"]) == (["level1-1-sample1", "level1-10-sample1"], ["level1-10"])
    assert [level["figures"][name] for name in ("fast_0", "pass@1", "pass@2")] == pytest.approx([1 / 3, 1 / 6, 1 / 3])
    assert level["at_most"]["fast_0"] == pytest.approx(2 / 3)

    written = json.loads((folder / "eval_results.json").read_text())
    baseline = json.loads((folder / "baseline_time_torch.json").read_text())["level1"]
    assert (folder / "eval_results.json.~1~").read_text() == earlier
    assert [(one["compiled"], one["correctness"]) for one in written["2"]] == [(False, False), (True, False)]
    assert "no_such_method" in written["10"][0]["metadata"]["harness_error"]
    assert list(baseline) == ["1_Scaled.py", "2_Negated.py", "10_Broken.py"]
    assert written["1"][0]["runtime"] == pytest.approx(1000 * result.case("level1-1")["seconds"])
    speedup = baseline["1_Scaled.py"]["mean"] / written["1"][0]["runtime"]
    assert speedup == pytest.approx(CaseResult(**result.case("level1-1")).scored_speedup)
    shown = daemon.command("scores", result["id"]).stdout
    assert all(words in shown for words in ("fast_1.5", "33.3%", "at most", "Missing, and counted as failed"))


def test_a_registered_benchmark_is_scored_one_problem_at_a_time(daemon, checkout, tmp_path):
    done = daemon.command("register", "kb", checkout / "KernelBench", "--max-size", "8", "--no-vet")
    assert done.stdout == "@kb has 4 cases\n", done.stderr
    (right,) = daemon.client().score([b.model_new("return 0 - x")], "kb", only=["level2-1"], timing="none")
    assert [(case.id, case.verdict) for case in right.cases] == [("level2-1", "correct")]

    peek = write(tmp_path, {"mine.py": f"open('{checkout}/KernelBench/level1/2_Negated.py')"}) / "mine.py"
    assert run(daemon, peek, "@kb", "-k", "level1-2")[0].verdicts == {"level1-2": "contaminated"}


def test_vet_takes_a_benchmark(daemon, tmp_path):
    relu = b.NEGATED.replace("-x", "x.relu()").replace("randn", "rand")
    done = daemon.command("vet", write(tmp_path / "level1", {"19_ReLU.py": relu}), "--max-size", "8")
    assert done.stdout.startswith("level1-19: A copy of input 0 passes"), done.stderr


def test_flashinfer_solutions_become_traces(daemon, tmp_path):
    package = {"a/main.py": "from .b import run", "a/b.py": "def run(x, by):\n    return (x + by).double()"}
    files = b.flashinfer_problem(b.definition(), b.workload()) | {
        "solutions/cpp.json": b.solution("cpp", {"a.cpp": SHIFT_IN_CPP, "inner/ask.h": ASK}, binding="torch"),
        "solutions/wide.json": b.solution("wide", package, destination_passing_style=False),
        "solutions/cut.json": b.solution("cut", "def run("),
    }
    data_set = write(tmp_path / "set", files)
    run(daemon, data_set, data_set, "--timing", "none", "--output", data_set)
    found = traces(data_set)
    statuses = {name: trace["evaluation"]["status"] for name, trace in found.items()}
    assert statuses == {"cpp": "PASSED", "wide": "INCORRECT_DTYPE", "cut": "COMPILE_ERROR"}, found
    assert (found["cpp"]["definition"], found["cpp"]["workload"]) == ("shift", b.workload())
    assert found["wide"]["evaluation"]["correctness"] is None


def test_a_sol_problem_with_every_kind_of_input(daemon, tmp_path):
    stored = {"type": "safetensors", "path": "data/set/blob/p.safetensors", "tensor_key": "places"}
    files = b.sol_problem(PICK, b.workload(inputs={"x": {"type": "custom"}, "places": stored}), folder="L1/pick/")
    files["blob/p.safetensors"] = b.safetensors("places", range(63, 0, -4))
    files["L1/pick/solution.json"] = b.solution("adds", PICK_BY_ADDING, "another name", languages=["pytorch"])
    top = write(tmp_path / "sol", files)
    result, done = run(daemon, top / "L1/pick/solution.json", top, "--timing", "quick", "--output", tmp_path)
    assert done.returncode == 0, result["cases"]
    performance = traces(tmp_path)["adds"]["evaluation"]["performance"]
    assert performance["reference_latency_ms"] / performance["latency_ms"] == pytest.approx(
        result["cases"][0]["speedup"]
    )


@pytest.mark.parametrize(("rules", "verdict"), [("own", "correct"), ("strict", "wrong")])
def test_only_the_benchmarks_own_rules_let_a_value_be_skipped(daemon, tmp_path, rules, verdict):
    problem = write(tmp_path / "problem", b.sol_problem(b.definition(), b.workload()))
    skips = (
        write(tmp_path, {"skips.py": "def run(x, by):\n    y = x + by\n    y[0, 0] = 99\n    return y"}) / "skips.py"
    )
    assert run(daemon, skips, problem, "--rules", rules, "--timing", "none")[0].verdicts == {"shift+w1": verdict}
