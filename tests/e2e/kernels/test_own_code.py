"""Every correct function case says whose code did its work. tests/e2e/gpus/test_no_gpu.py does so for Triton."""

from fake_gpus import TEMPLATE, GpuHost
from harness import write

PRODUCT = """
def inputs(params, rng): return [rng.standard_normal((params.get("n", 192),) * 2, "float32"), params.get("n", 192)]
def reference(x, n): return (x @ x).clip(-9, 9)"""
MULTIPLY = """#include <stdint.h>
void f(float *x, int64_t n, float *y) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
        float sum = 0;
        for (int k = 0; k < n; k++) sum += x[i * n + k] * x[k * n + j];
        y[i * n + j] = sum < -9 ? -9 : sum > 9 ? 9 : sum;
    }
}
void clip(float *y, int64_t n) { for (volatile int i = 0; i < n * n; i++) y[i] = y[i] < -9 ? -9 : y[i] > 9 ? 9 : y[i]; }"""
LOADED = f"""import ctypes, subprocess, numpy as np
subprocess.run("cc -O2 -shared -x c - -o /tmp/k.so", shell=True, input={MULTIPLY.encode()!r}, check=True)
k = ctypes.CDLL("/tmp/k.so")
def at(array): return ctypes.c_void_p(array.ctypes.data)
def own(x, n):
    k.f(at(x), ctypes.c_int64(n), at(y := np.empty_like(x)))
    return y
def wide(x): return (x.astype("longdouble") @ x).astype("float32")
"""
RULE, TINY = {"min_own_share": 0.8}, {"params": {"n": 3}}

# The source, its case's keys, its verdict and whose code ran.
SOLUTIONS = {
    "c.c": (MULTIPLY, RULE, "correct own"),
    "tiny_c.c": (MULTIPLY, RULE | TINY, "correct own"),
    "numpy_only.py": ("def f(x, n): return (x @ x).clip(-9, 9)", {}, "correct library"),
    "tiny_numpy.py": ("def f(x, n): return (x @ x).clip(-9, 9)", RULE | TINY, "rejected library"),
    "system_calls.py": ("import os\ndef f(x, n): os.urandom(1 << 20); return (x @ x).clip(-9, 9)", RULE, "rejected library"),
    "called.py": (LOADED + "f = own", RULE, "correct own"),
    "never_called.py": (LOADED + "def f(x, n): return wide(x).clip(-9, 9)", RULE, "rejected library"),
    "epilogue.py": (LOADED + "def f(x, n):\n    y = wide(x)\n    for _ in range(100): k.clip(at(y), ctypes.c_int64(n))\n    return y", {}, "correct mixed"),
    "in_a_child.py": (
        "import os\ndef f(x, n, out):\n    if not os.fork(): out[:] = (x.astype('longdouble') @ x).clip(-9, 9); os._exit(0)\n    os.wait()",
        {},
        "correct unknown",
    ),
}  # fmt: skip


def said(case):
    return f"{case['verdict']} {(case['conduct'] or {}).get('whose_code')}"


def test_on_the_cpu(harness):
    """tests/cheats has kernels that are timed, and that try to fool the samples."""
    kernels, cases = {}, []
    for name, (_, keys, _) in SOLUTIONS.items():
        id, is_c = name.partition(".")[0], name.endswith(".c")
        entry = {"build": f"cc -O2 -shared {name} -o k.so", "entry": "k.so:f"} if is_c else {"entry": f"{name}:f"}
        kernels[id] = {"sources": [name], **entry}
        cases.append({"id": id, "kernel": id, "problem": "problem.py", **keys})
    files, options = {name: source for name, (source, _, _) in SOLUTIONS.items()}, ["--timing", "none"]
    result = harness.evaluate(kernels, cases, files, {"problem.py": PRODUCT}, template="python", options=options)
    expected = {name.partition(".")[0]: words for name, (_, _, words) in SOLUTIONS.items()}
    assert {case["id"]: said(case) for case in result["cases"]} == expected, result
    summary = result["summary"]
    assert (summary["fast_p"]["0"], summary["own_fast_p"]["0"]) == (6 / 9, 4 / 9)
    assert summary["whose_code"] == {"own": 3, "mixed": 1, "library": 1, "unknown": 1}


def test_on_a_device_a_missing_profiler_rejects_nothing_and_earns_nothing(tmp_path, gpu_libraries):
    """The profiler reports the launches that the kernel says it made, or fails if it says nothing."""
    host = GpuHost(tmp_path, gpu_libraries)
    profiler = '"$@" && cp launches "$FUMEHOOD_PROFILE.json"'
    template = TEMPLATE | {"profile": {"run": 'sh "$FUMEHOOD_TEMPLATE/profiler" {command}'}}
    write(host.folder / "config/fumehood/templates/gpu", {"template.toml": template, "profiler": profiler})
    double = "def f(x, n): return 2 * x\n"

    def launching(**seconds):
        kernels = [{"name": name, "seconds": spent} for name, spent in seconds.items()]
        return f"{double}import json; json.dump({{'kernels': {kernels}}}, open('launches', 'w'))"

    sources = {
        "mine.py": (launching(twice=1e-3), RULE),
        "epilogue.py": launching(twice=1e-4, ampere_sgemm=1e-3),
        "for_show.py": (launching(twice=2e-6, ampere_sgemm=1e-3), RULE),
        "empty.py": (launching(), {}),
        "no_profiler.py": (double, RULE),
    }
    result = host.functions(sources, template="gpu", options=["--devices", "0", "--timing", "none"])
    assert {case["id"]: said(case) for case in result["cases"]} == {
        "mine": "correct own",
        "epilogue": "correct mixed",
        "for_show": "rejected library",
        "empty": "correct unknown",
        "no_profiler": "unchecked unknown",
    }, result
    assert result["summary"]["own_fast_p"] == {"0": 2 / 5}
    assert result.case("mine")["profile"] is None
