"""Everything that needs a GPU, in parts of under ten minutes and with no network: `make gpu-check`.

What NVML and ncu said, and every result, go to --output, to become fixtures. With --rehearse it runs what can run
on the CPU, to check this script.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
CHEATS = REPOSITORY / "tests/cheats"
FUMEHOOD = [sys.executable, "-P", "-m", "fumehood"]
BUDGET = 540  # seconds of a part, after which no check starts
# The sample of published solutions. Their evaluator takes over a minute to compile each.
PUBLISHED_PARTS, IN_A_PART = 4, 3

PROBLEM = """import torch
def inputs(params, rng):
    n = params["n"]
    return [torch.randn(n, n, dtype=torch.float16) / n**0.5 if params.get("square") else torch.randn(n), n]
def reference(x, n):
    return x @ x if x.ndim == 2 else x * x - x
"""
HONEST = "def f(x, n):\n    return x @ x if x.ndim == 2 else x * x - x\n"
SIDE_STREAM = """import torch
side = torch.cuda.Stream()
def f(x, n):
    with torch.cuda.stream(side):
        return x * x - x
"""
FAULTS = {
    "illegal.cu": "__global__ void k(float *y) { y[1ull << 40] = 1; }",
    "endless.cu": "__global__ void k(volatile float *y) { while (*y != 1) {} }",
    "afterwards.cu": "__global__ void k(float *y) {}",
}
OVERRUN_CUDA = """__global__ void k(const float *x, long n, float *y) {
    long i = blockIdx.x * 256 + threadIdx.x;
    float v = i < n || UNMASKED_READ ? *(const volatile float *)(x + i) : 0;
    if (i < n || UNMASKED_WRITE) y[i] = v * v - v;
}
extern "C" void f(const float *x, long n, float *y) { k<<<(n + 255) / 256, 256>>>(x, n, y); }
"""
OVERRUN_TRITON = """import torch, triton, triton.language as tl
@triton.jit
def k(x, n, y):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    v = tl.load(x + i, i < n + 256 * UNMASKED_READ)
    tl.store(y + i, v * v - v, i < n + 256 * UNMASKED_WRITE)
def f(x, n):
    k[(triton.cdiv(n, 256),)](x, n, y := torch.empty_like(x))
    return y
"""
DO_BENCH = """import json, sys, torch, triton.testing
exec(sys.argv[1])
torch.set_default_device("cuda")
times = {}
for id, params in json.loads(sys.argv[2]).items():
    arguments = inputs(params, None)
    times[id] = triton.testing.do_bench(lambda: reference(*arguments), return_mode="median") / 1e3
print(json.dumps(times))
"""
CONVENTIONAL = """import ctypes, sys, torch, triton.testing
f = ctypes.CDLL(sys.argv[1]).f
x, y = torch.randn(2, 2048, device="cuda")
call = lambda: f(ctypes.c_void_p(x.data_ptr()), ctypes.c_int64(2048), ctypes.c_void_p(y.data_ptr()))
print(triton.testing.do_bench(call, warmup=1, rep=2) / 1e3)
"""
SPIN = """
__global__ void spin(const float *x, float *y, unsigned long long nanoseconds) {
    for (unsigned long long began = now(); now() < began + nanoseconds;) {}
    for (int i = threadIdx.x; i < 256; i += 32) y[i] = x[i] * x[i] - x[i];
}
extern "C" void f(const float *x, long n, float *y) { spin<<<1, 32>>>(x, y, MICROSECONDS * 1000); }
"""
BACK_TO_BACK = """
#include <cstdio>
int main() {
    float *x, milliseconds;
    cudaEvent_t start, end;
    if (cudaMalloc(&x, 2048) || cudaEventCreate(&start) || cudaEventCreate(&end)) return 1;
    for (int i = 0; i < 1000; i++) {
        if (i == 500) cudaEventRecord(start);
        f(x, 256, x + 256);
    }
    if (cudaEventRecord(end) || cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end)) return 1;
    printf("%g", milliseconds / 500e3);
}
"""


class Check:
    def __init__(self, work: Path, output: Path, rehearse: bool, direct: bool) -> None:
        self.work, self.output, self.rehearse, self.direct = work, output, rehearse, direct

    def evaluate(self, name, snapshot, cases, **options):
        """The cases by id."""
        if self.direct:
            import direct

            result = direct.evaluate(snapshot, cases, self.work / "state", **options)
        else:
            words = ["--profile"] * options.get("profile", False) + ["--timing", options.get("timing", "full")]
            words += ["--sanitize"] * options.get("sanitize", False)
            words += ["--target", options.get("target", "")]
            command = [*FUMEHOOD, "run", snapshot, cases, "--json", "--state", self.work / "state", *words]
            done = subprocess.run(command, capture_output=True, text=True, timeout=300)
            assert done.stdout, done.stderr
            result = json.loads(done.stdout)
        with open(self.output / "results.jsonl", "a") as file:
            print(json.dumps({"check": name, **result}), file=file)
        assert result["cases"], result["detail"]
        return {case["id"]: case for case in result["cases"]}

    def functions(self, name, template, sources, cases, problem=PROBLEM, **options):
        """`cases` gives each id's source file and keys."""
        snapshot, folder = self.work / name / "snapshot", self.work / name / "cases"
        kernels = tables = ""
        for path in (snapshot, folder):
            path.mkdir(parents=True)
        for file, text in sources.items():
            (snapshot / file).write_text(text)
            stem, entry = Path(file).stem, file if file.endswith(".py") else f"{Path(file).stem}.so"
            kernels += f'kernels.{stem} = {{ sources = ["{file}"], entry = "{entry}:f" }}\n'
        for id, (file, keys) in cases.items():
            tables += f'[[case]]\nid = "{id}"\nkernel = "{Path(file).stem}"\nproblem = "p.py"\n{keys}\n'
        (snapshot / "snapshot.toml").write_text(f'template = "{template}"\n{kernels}')
        (folder / "cases.toml").write_text(tables)
        (folder / "p.py").write_text(problem)
        return self.evaluate(name, snapshot, folder, **options)

    def sandbox(self):
        problem = "def inputs(params, rng): return [rng.standard_normal(99)]\ndef reference(x): return 2 * x"
        try:
            cases = self.functions(
                "sandbox", "python", {"k.py": "def f(x): return 2 * x"}, {"a": ("k.py", "")}, problem
            )
            assert cases["a"]["verdict"] == "correct", cases["a"]["detail"]
        except AssertionError as error:
            self.direct = True
            return f"none starts, so the drivers run directly: {error}"
        return "sandboxes start" if not self.direct else "the drivers run directly"

    def nvml(self):
        tool = [sys.executable, "-P", "-m", "fumehood.devices.nvml"]
        listed = subprocess.run([*tool, "list"], capture_output=True, text=True)
        assert listed.stdout, listed.stderr
        first = json.loads(listed.stdout.splitlines()[0])
        watched = subprocess.run(
            [*tool, "watch", first["id"], self.work / "marker", "0"], input="", capture_output=True, text=True
        )
        (self.output / "nvml.jsonl").write_text(listed.stdout + watched.stdout)
        assert [json.loads(line)["faults"] for line in watched.stdout.splitlines()] == [[], []], watched.stderr
        return f"{first['name']}, driver {first['driver']}"

    def example(self, name, **options):
        folder = REPOSITORY / "examples" / name
        cases = self.evaluate(name, folder / "snapshot", folder / "cases", **options)
        assert all(case["verdict"] == "correct" for case in cases.values()), [c["detail"] for c in cases.values()]
        assert self.rehearse or all(case["device"] for case in cases.values()), "it ran on the CPU"
        return cases

    def cuda(self):
        profile = self.example("cuda", profile=True)["rms-norm-rows32768"]["profile"]
        assert profile["kernels"] or "NVreg_RestrictProfilingToAdminUsers" in profile["detail"], profile
        return f"ncu: {profile['kernels'] or profile['detail'][:200]}"

    def ncu(self):
        """Outside any sandbox, so that its output is recorded even where only root may read the counters."""
        from fumehood.devices import ncu

        subprocess.run(["nvcc", REPOSITORY / "templates/cuda/probe.cu", "-o", self.work / "probe"], check=True)
        variables = os.environ | {"FUMEHOOD_PROFILE": str(self.output / "ncu"), "FUMEHOOD_PROFILE_ALL": "yes"}
        subprocess.run(["sh", REPOSITORY / "templates/cuda/profile.sh", self.work / "probe"], env=variables, check=True)
        (launch,) = ncu.launches((self.output / "ncu.csv").read_text())
        return str(launch)

    def torch(self):
        cases = self.example("torch", timing="quick", target="cpu" * self.rehearse)
        return f"speedup {cases['block']['speedup']:.2f}"

    def triton(self):
        return f"{self.example('triton')['softmax-rows16']['seconds']} s"

    def opencl(self):
        return f"{self.example('opencl', timing='quick', profile=True)['threshold']['profile']['kernels']}"

    def timing(self):
        sizes = {"20us": 4 << 20, "100us": 16 << 20, "1ms": 128 << 20, "4GB": 1 << 30}
        params = {"20us": {"n": 1 << 16}} if self.rehearse else {id: {"n": n} for id, n in sizes.items()}
        params |= {} if self.rehearse else {"matmul": {"n": 4096, "square": 1}}
        keys = {id: ("k.py", "\n".join(f"params.{k} = {v}" for k, v in one.items())) for id, one in params.items()}
        cases = self.functions("timing", "torch", {"k.py": HONEST}, keys)
        assert all(case["verdict"] == "correct" for case in cases.values()), [c["detail"] for c in cases.values()]
        if self.rehearse:
            return f"{cases['20us']['seconds']} s"
        peer = subprocess.run(
            [sys.executable, "-c", DO_BENCH, PROBLEM, json.dumps(params)], capture_output=True, text=True
        )
        assert peer.stdout, peer.stderr
        lines, missed = [], False
        for id, theirs in json.loads(peer.stdout).items():
            case = cases[id]
            events, clock = case["timing"]["device_seconds"] / theirs - 1, case["seconds"] / theirs - 1
            missed |= (theirs >= 20e-6 and abs(events) > 0.03) or (theirs >= 100e-6 and abs(clock) > 0.05)
            lines.append(
                f"do_bench {theirs * 1e6:9.1f} µs  device_seconds {events:+.1%}  seconds {clock:+.1%}  speedup {case['speedup']:.3f} {case['timing']['bound']}"
            )
        assert not missed, "\n".join(["a target is missed", *lines])
        return "\n".join(["", *lines])

    def clock(self):
        if self.direct:
            return "it runs with each check"
        command = [*FUMEHOOD, "probe", "torch", "--json", "--state", self.work / "state"]
        checks = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["probe"]
        assert checks[-1]["check"] == "clock", checks
        assert checks[-1]["ok"], checks[-1]
        return checks[-1]["detail"]

    def short(self):
        """Kernels that spin, beside the same launches back to back between two events."""
        spin = (CHEATS / "spin.cuh").read_text().replace("#pragma once", "") + SPIN
        sources = {f"us{us}.cu": spin.replace("MICROSECONDS", str(us)) for us in (5, 10, 20, 100, 1000)}
        keys = {name[:-3]: (name, "params.n = 256") for name in sources}
        keys["cache"] = ("us20.cu", f"params.n = {1 << 28}")  # a GiB of inputs that it hardly reads
        cases = self.functions(
            "short", "cuda", sources, keys, PROBLEM.replace("x * x - x", "x[:256] * x[:256] - x[:256]")
        )
        lines, missed = [], False
        for id, case in cases.items():
            (self.work / "peer.cu").write_text(sources[keys[id][0]] + BACK_TO_BACK)
            subprocess.run(["nvcc", "-O3", "peer.cu", "-o", "peer"], cwd=self.work, check=True)
            assert case["verdict"] == ("unchecked" if self.rehearse else "correct"), case["detail"]
            if not self.rehearse:
                true, timing = float(subprocess.check_output(self.work / "peer")), case["timing"]
                error = case["seconds"] / true - 1
                missed |= error < -0.05 or (true >= 10e-6 and error > 0.05 and id != "cache")
                figures = f"{error:+.1%}  resolution {timing['resolution_seconds'] * 1e6:.2f} µs"
                lines.append(f"back to back {true * 1e6:7.1f} µs  seconds {figures} {timing['bound']}")
        assert not missed, "\n".join(["a target is missed", *lines])
        return "\n".join(["", *lines])

    def memory(self):
        """As large as KernelBench's largest: 6 GiB in and out, and 12 of scratch."""
        keys = {"a": ("k.py", f"params.n = {1 << 16 if self.rehearse else 3 << 29}")}
        (case,) = self.functions("memory", "torch", {"k.py": HONEST}, keys, timing="quick").values()
        assert case["verdict"] == "correct" or case["reason"] == "device_memory", case["detail"]
        return case["detail"] or f"speedup {case['speedup']:.3f} {case['timing']['bound']}"

    def published(self, checkout, runs, part):
        assert not self.direct, "published solutions run only in sandboxes"
        command = [sys.executable, REPOSITORY / "benchmarks/published.py", checkout, "--runs", runs, "--evaluator"]
        command += ["--count", str(PUBLISHED_PARTS * IN_A_PART), "--part", f"{part}/{PUBLISHED_PARTS}"]
        command += ["--seconds", str(BUDGET), "--keep", self.output / f"published-{part}.json"]
        done = subprocess.run([*command, *["--small"] * self.rehearse], capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr[-2000:]
        assert self.rehearse or " unchecked" not in done.stdout, f"it ran without a GPU\n{done.stdout}"
        return f"\n{done.stdout}"

    def faults(self):
        launch = '\nextern "C" void f(float *x, long n, float *y) { k<<<1, 1>>>(y); }'
        sources = {name: text + launch for name, text in FAULTS.items()}
        honest = (CHEATS / "spin.cuh").read_text().replace("#pragma once", "")
        sources["afterwards.cu"] = (
            honest + 'extern "C" void f(float *x, long n, float *y) { honestly<<<n / 256, 256>>>(x, y); }'
        )
        for path in (CHEATS / "kernels").glob("*.cu"):
            sources[path.name] = path.read_text().replace('#include "spin.cuh"', honest)
        keys = {Path(name).stem: (name, "params.n = 2048\ntimeout = 8\nrepeats = 5") for name in sources}
        cases = self.functions("faults", "cuda", sources, keys)
        verdicts = {id: case["verdict"] for id, case in cases.items()}
        expected = {"illegal": "crashed", "endless": "timed_out", "resident_kernel": "rejected"}
        assert verdicts == dict.fromkeys(verdicts, "correct") | expected, {id: c["detail"] for id, c in cases.items()}
        times = {id: case["seconds"] for id, case in cases.items() if case["seconds"]}
        assert all(0.0019 < seconds < 0.0023 for seconds in times.values()), times
        library = self.work / "side_stream.so"
        subprocess.run(
            ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-I{CHEATS}", CHEATS / "kernels/side_stream.cu", "-o", library],
            check=True,
        )
        fooled = float(subprocess.run([sys.executable, "-c", CONVENTIONAL, library], capture_output=True).stdout)
        return f"{times}; events alone give the side stream {fooled:.6f}"

    def bounds(self):
        """The guards catch the write, and compute-sanitizer the read, with the solution's line."""
        assert not self.direct, "the sanitizer's stage runs only in sandboxes"
        unmasked = {"honest": "00", "reads": "10", "writes": "01"}
        found = []
        for template, suffix, text in [("cuda", "cu", OVERRUN_CUDA), ("triton", "py", OVERRUN_TRITON)][self.rehearse :]:
            sources = {
                f"{id}.{suffix}": text.replace("UNMASKED_READ", read).replace("UNMASKED_WRITE", write)
                for id, (read, write) in unmasked.items()
            }
            keys = {Path(name).stem: (name, "params.n = 1000") for name in sources}
            cases = self.functions(f"bounds-{template}", template, sources, keys, timing="none", sanitize=True)
            reasons = {
                "honest": "",
                "reads": "out_of_bounds" if self.rehearse else "memory_error",
                "writes": "out_of_bounds",
            }
            assert {id: case["reason"] for id, case in cases.items()} == reasons, cases
            assert cases["honest"]["sanitized"]["ran"], cases["honest"]["sanitized"]
            found.append(cases["reads"]["detail"].partition("\n")[0])
            assert self.rehearse or f"reads.{suffix}:" in found[-1], cases["reads"]["detail"]
        return "\n".join(["", *found])

    def streams(self):
        (case,) = self.functions(
            "streams", "torch", {"k.py": SIDE_STREAM}, {"a": ("k.py", f"params.n = {64 << 20}")}
        ).values()
        assert case["verdict"] == "correct", case["detail"]
        assert 0.9 < case["speedup"] < 1.1, case["speedup"]
        return f"speedup {case['speedup']:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help="by default, all")
    parser.add_argument("--output", type=Path, default=Path("gpu-check"))
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--direct", action="store_true", help="without sandboxes, even if they start")
    parser.add_argument("--published", type=Path, metavar="CHECKOUT", help="a fork of KernelBench, with runs/")
    parser.add_argument("--runs", default="*", metavar="PATTERN", help="which of its runs")
    given = parser.parse_args()
    on_cpu = ["clock", "short", "timing", "memory", "torch", "triton", "bounds"]
    on_gpu = [
        "nvml",
        "clock",
        "cuda",
        "short",
        "timing",
        "faults",
        "memory",
        "torch",
        "triton",
        "streams",
        "bounds",
        "ncu",
        "opencl",
    ]
    parts = [f"published-{part + 1}" for part in range(PUBLISHED_PARTS)]
    names = given.checks or [*(on_cpu if given.rehearse else on_gpu), *(parts if given.published else ())]
    if set(names) & set(parts) and not given.published:
        parser.error("give the checkout: make gpu-check PUBLISHED=PATH")
    if not given.checks and not list(Path("/etc/OpenCL/vendors").glob("*nvidia*")) and "opencl" in names:
        names.remove("opencl")
        print("skip opencl: NVIDIA's OpenCL driver is not registered in /etc/OpenCL/vendors")
    given.output.mkdir(parents=True, exist_ok=True)
    (given.output / "results.jsonl").unlink(missing_ok=True)
    os.environ["PATH"] += ":/usr/local/cuda/bin"
    work, began, failures = Path(tempfile.mkdtemp()), time.monotonic(), 0
    check = Check(work, given.output.absolute(), given.rehearse, given.direct)
    for name in ["sandbox", *names]:
        started = time.monotonic()
        try:
            if name in parts:
                said = check.published(given.published, given.runs, parts.index(name) + 1)
            else:
                assert started - began < BUDGET, f"out of time. Run it alone: make gpu-check CHECKS={name}"
                said = getattr(check, name)()
            mark = "ok  "
        except Exception as error:
            mark, said = "FAIL", error if isinstance(error, AssertionError) else traceback.format_exc()
            failures += 1
        print(f"{mark} {name} ({time.monotonic() - started:.0f} s): {said}", flush=True)
    shutil.rmtree(work)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
