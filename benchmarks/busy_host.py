"""Speedups whose truth is known, measured beside busy loops. Each must be within 10% of the truth, or withheld."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import run, write
from fumehood.results.kernels import CaseResult

# A chain of dependent multiplications, whose time is proportional to its length whatever the caches hold.
CHAIN = """static unsigned long chain(unsigned long x, long steps) {
    for (long i = 0; i < steps; i++) { x = x * 6364136223846793005UL + 1; __asm__ volatile("" : "+r"(x)); }
    return x;
}
"""
C_KERNEL = """void f(const float *x, long n, float *out) {
    chain(n, STEPS);
    for (long i = 0; i < n; i++) out[i] = 3 * x[i];
}
"""
PROGRAM = "int main(void) { chain(1, STEPS); }\n"
MATMUL = "def f(x):\n    return x @ x\n"
SCALE = "def f(x):\n    return x * 3\n"
PROBLEMS = {
    "matmul.py": "def inputs(p, rng): return [rng.standard_normal((128, 128))]\ndef reference(x): return x @ x\n",
    "scale.py": "def inputs(p, rng): return [rng.standard_normal(65536, 'float32')]\ndef reference(x): return x * 3\n",
    "chain.py": "def inputs(p, rng): return [rng.random(64, 'float32'), 64]\ndef reference(x, n): return x * 3\n",
}
CALL_STEPS, RUN_STEPS = 200_000, 20_000_000  # of the baselines
# For each kernel: the true speedup, and the rest of its case.
FUNCTIONS = {
    "scale": (1.0, "problem = 'scale.py'"),
    "matmul": (1.0, "problem = 'matmul.py'"),
    "half": (2.0, "problem = 'chain.py', baseline = 'base'"),
    "fourfold": (0.25, "problem = 'chain.py', baseline = 'base'"),
}
PROGRAMS = {"program": (0.5, "baseline = 'base'")}


def snapshot(half: float, fourfold: float, program: float) -> dict[str, str]:
    """The arguments are the lengths of those kernels' chains, over the baseline's."""
    return {
        "snapshot.toml": """template = "c"
kernels.scale = { sources = ["scale.py"], entry = "scale.py:f" }
kernels.matmul = { sources = ["matmul.py"], entry = "matmul.py:f" }
kernels.half = { sources = ["half.c"], entry = "half.so:f" }
kernels.fourfold = { sources = ["fourfold.c"], entry = "fourfold.so:f" }
kernels.program = { sources = ["program.c"], build = "cc -O2 program.c -o program", run = "./program" }
""",
        "scale.py": SCALE,
        "matmul.py": MATMUL,
        "half.c": CHAIN + C_KERNEL.replace("STEPS", f"{half * CALL_STEPS:.0f}"),
        "fourfold.c": CHAIN + C_KERNEL.replace("STEPS", f"{fourfold * CALL_STEPS:.0f}"),
        "program.c": CHAIN + PROGRAM.replace("STEPS", f"{program * RUN_STEPS:.0f}"),
    }


@contextmanager
def busy_loops(count: int) -> Iterator[None]:
    with ExitStack() as cleanup:
        for _ in range(count):
            # It ends by itself if this process is killed.
            code = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
            loop = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", code]))
            cleanup.callback(loop.kill)
        yield


def measure(kernels: dict[str, tuple[float, str]], count: int, timing: str, loops: int) -> None:
    runs = list(range(max(1, count // len(kernels))))
    declared = [
        f"{{ id = '{name}', kernel = '{name}', {rest}, matrix.run = {runs} }}" for name, (_, rest) in kernels.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        cases = write(Path(folder, "cases"), {"cases.toml": f"case = [{', '.join(declared)}]", **PROBLEMS})
        write(cases / "base", snapshot(1, 1, 1))
        candidate = write(Path(folder, "snapshot"), snapshot(0.5, 4, 2))
        run(candidate, cases, "--timing", "none", "--case", "*run0")  # the builds and the probe need no load
        with busy_loops(loops):
            began = time.monotonic()
            results = [CaseResult(**case) for case in run(candidate, cases, "--timing", timing)["cases"]]
    print(f"--timing {timing}, beside {loops} busy loops, in {time.monotonic() - began:.0f} s")
    wrong = 0
    for name, (truth, _) in kernels.items():
        given = [case for case in results if case.kernel == name and case.speedup]
        errors = [case.speedup / truth - 1 for case in given]
        wrong += sum(abs(error) > 0.1 for error in errors)
        spread = f", off by {min(errors):+.1%} to {max(errors):+.1%}" if errors else ""
        above = sum(case.scored_speedup > 1 for case in given)
        print(f"  {name:9} truth {truth:<5g}{len(given)} of {len(runs)} given{spread}; {above} count in fast_1")
    given, total = sum(bool(case.speedup) for case in results), len(results)
    print(f"  {total - wrong} of {total} are within 10% or withheld, and {given} are given", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="speedups of functions, for each timing")
    parser.add_argument("--programs", type=int, default=10, help="speedups of programs, for each timing")
    parser.add_argument("--loops", type=int, default=4 * len(os.sched_getaffinity(0)))
    parser.add_argument("--timing", nargs="+", default=["full", "quick"])
    chosen = parser.parse_args()
    for timing in chosen.timing:
        for kernels, count in ((FUNCTIONS, chosen.runs), (PROGRAMS, chosen.programs)):
            if count:
                measure(kernels, count, timing, chosen.loops)


if __name__ == "__main__":
    main()
