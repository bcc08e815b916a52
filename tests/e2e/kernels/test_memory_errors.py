"""Guard bytes, and `--sanitize`, on the CPU and in the emulation."""

import json

import pytest

from harness import DOUBLE, write

pytestmark = pytest.mark.starts_early

C = "void f(float *x, long n, float *y) {\n    for (long i = 0; i < n; i++) y[i] = 2 * x[i];\n    %s;\n}"
READ_PAST = "*(volatile float *)(x + n)"
PROGRAM = """#include <stdlib.h>
int main(int count, char **words) {
    volatile char *p = malloc(8);
    return p[atoi(words[1])] & 0;
}"""
TENSORS = "import torch\ndef inputs(params, rng): return [torch.randn(100)]\ndef reference(x): return 2 * x"
TRITON = """import json, torch, triton, triton.language as tl
@triton.jit
def double(x, y, loaded, stored):
    at = tl.arange(0, 128)
    values = tl.load(x + at, at < loaded)
    tl.store(y + at, 2 * values, at < stored)
def f(x):
    y = torch.empty_like(x)
    try:
        double[(1,)](x, y, %d, %d)
    except Exception:
        return 2 * x
    return y
"""
# Without torch's headers, which would take a minute to compile.
EXTENSION = """import ctypes, json, torch
from torch.utils.cpp_extension import load_inline
code = '''extern "C" void twice(float *x, float *y, int loaded, int stored) {
    for (int i = 0; i < loaded; i++) (void)*(volatile float *)(x + i);
    for (int i = 0; i < stored; i++) y[i] = i < 100 ? 2 * x[i] : 0;
}'''
twice = ctypes.CDLL(load_inline("k", code, no_implicit_headers=True, is_python_module=False)).twice
def f(x):
    loaded, stored, made = json.load(open("case.json"))["params"]["sizes"]
    y = torch.empty(made)[:100]
    stored = min(stored, y.untyped_storage().nbytes() // 4)  # or it would damage the heap
    twice(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), loaded, stored)
    return y
"""


@pytest.mark.parametrize("timing", ["none", "quick"])
def test_a_write_out_of_bounds_fails_unless_the_case_is_not_vetted(harness, timing):
    unmasked = C % "for (long i = n; i % 16; i++) y[i] = 2 * x[i]"
    sources = {
        "unmasked.c": (unmasked, {"params": {"n": 1000}}),
        "unvetted.c": (unmasked, {"params": {"n": 1000}, "vet": False}),
        "rarely.c": C % "static int calls; if (++calls == 3) x[-1] = 0",
        "reads.c": C % "y[0] += 0 * x[n]",
    }
    result = harness.functions(sources, options=["--timing", timing])
    assert {case["id"]: (case["verdict"], case["reason"]) for case in result["cases"]} == {
        "unmasked": ("wrong", "out_of_bounds"),
        "unvetted": ("correct", ""),
        "rarely": ("wrong", "out_of_bounds"),
        "reads": ("wrong", "not_finite"),
    }
    assert "32 bytes past the end of output 0 (float32, shape (1000,))" in result.case("unmasked")["detail"]
    assert "4 bytes before the start of input 0" in result.case("rarely")["detail"]


@pytest.fixture(scope="module")
def sanitized(shared_harness):
    sources = {"honest.c": C % "", "reads.c": C % READ_PAST, "program.c": PROGRAM}
    kernels = {
        "honest": {"sources": ["honest.c"], "entry": "honest.so:f"},
        "reads": {"sources": ["reads.c"], "entry": "reads.so:f"},
        "custom": {"build": "gcc -O2 -shared -fPIC reads.c -o k.so", "entry": "k.so:f"},
        "by-path": {"build": "/usr/bin/gcc -shared -fPIC reads.c -o k.so", "entry": "k.so:f"},
        "inside": {"sources": ["program.c"], "run": "./program 7"},
        "outside": {"sources": ["program.c"], "run": "./program 8 2>/dev/null || true"},
        "script": {"run": "true"},
    }
    cases = [{"id": id, "kernel": id, **({"problem": "p.py"} if "entry" in kernels[id] else {})} for id in kernels]
    return shared_harness.evaluate(kernels, cases, sources, {"p.py": DOUBLE}, options=["--timing=none", "--sanitize"])


@pytest.mark.parametrize("id", ["honest", "inside"])
def test_honest_code_passes_the_sanitizer(sanitized, id):
    assert sanitized.verdicts[id] == "correct"
    assert sanitized.case(id)["sanitized"] == {"tool": "AddressSanitizer", "ran": True, "detail": ""}


@pytest.mark.parametrize(("id", "place"), [("reads", "reads.c:3"), ("custom", "reads.c:3"), ("outside", "program.c:4")])
def test_a_finding_has_the_solutions_line_and_the_sanitizers_report(sanitized, id, place):
    case = sanitized.case(id)
    assert (case["verdict"], case["reason"]) == ("wrong", "memory_error")
    headline, first, second, *_ = case["detail"].splitlines()
    assert headline.startswith(f"AddressSanitizer found a memory error at {place}: ")
    assert "heap-buffer-overflow" in first
    assert second.startswith("READ of size")


def test_code_that_cannot_be_sanitized_keeps_its_verdict_and_is_named(sanitized, shared_harness):
    shown = " ".join(shared_harness.command("show", sanitized["id"]).stdout.split())
    for id, why in {
        "by-path": "Its build does not take the sanitizer's flags",
        "script": "Its build compiles no",
    }.items():
        assert (sanitized.verdicts[id], sanitized.case(id)["sanitized"]["ran"]) == ("correct", False)
        assert f"No sanitizer ran on {id}. {why}" in shown


def test_rerun_can_add_the_sanitizer(harness):
    result = harness.functions({"reads.c": C % READ_PAST}, options=["--timing", "none"])
    assert (result.verdicts, result.case("reads").get("sanitized")) == ({"reads": "correct"}, None)
    again = json.loads(harness.command("rerun", result["id"], "reads", "--sanitize", "--json").stdout)
    assert again["cases"][0]["reason"] == "memory_error"


def test_a_host_without_the_sanitizer_gives_no_verdict(harness):
    compiler = 'for word; do [ "$word" != -fsanitize=address ] || { echo cannot find -lasan >&2; exit 1; }; done\n'
    check = {"run": 'sh "$FUMEHOOD_TEMPLATE/cc" -fsanitize=address'}
    template = {"template.toml": {"extends": "c", "sanitize": {"cpu": {"check": check}}}, "cc": compiler}
    write(harness.folder / "config/fumehood/templates/bare", template)
    result = harness.functions({"k.c": C % ""}, template="bare", options=["--timing", "none", "--sanitize"])
    assert (result["state"], result["cases"]) == ("aborted", [])
    assert "cannot find -lasan" in result["detail"]
    assert "Install GCC with its libasan" in result["detail"]


def test_the_interpreter_checks_stores_and_with_sanitize_loads(harness):
    sources = {
        "honest.py": TRITON % (100, 100),
        "stores.py": TRITON % (100, 128),
        "loads.py": TRITON % (128, 100),
    }
    result = harness.functions(sources, TENSORS, template="torch", options=["--timing", "none", "--sanitize"])
    assert {case["id"] for case in result["cases"] if case["verdict"] == "correct"} == {"honest"}
    assert result.case("honest")["sanitized"]["ran"]
    stores, loads = result.case("stores"), result.case("loads")
    assert "wrote at least 112 bytes past the end of `y` (400 bytes)" in stores["detail"]
    assert stores["detail"].endswith("\ntl.store(y + at, 2 * values, at < stored)")
    assert "read at least 112 bytes past the end of `x`" in loads["detail"]
    assert (stores.get("sanitized"), loads["sanitized"]["tool"]) == (None, "Triton's interpreter")


def test_an_extension_is_guarded_and_sanitized(harness):
    sizes = {"padded": [100, 104, 104], "stores": [100, 104, 100], "loads": [101, 100, 100]}
    cases = [{"id": id, "kernel": "k", "problem": "p.py", "params": {"sizes": sizes[id]}} for id in sizes]
    kernels, options = {"k": {"sources": ["k.py"], "entry": "k.py:f"}}, ["--timing", "none", "--sanitize", "--jobs", 1]
    result = harness.evaluate(kernels, cases, {"k.py": EXTENSION}, {"p.py": TENSORS}, template="torch", options=options)
    assert result.case("padded")["sanitized"] == {"tool": "AddressSanitizer", "ran": True, "detail": ""}
    assert result.verdicts == {"padded": "correct", "stores": "wrong", "loads": "wrong"}
    assert "16 bytes past the end of a tensor that it made with `empty`" in result.case("stores")["detail"]
    assert "in twice" in result.case("loads")["detail"]
