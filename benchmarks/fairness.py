"""The speedup of a kernel against itself, while the other cores are building."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import run, write
from fumehood.devices.cores import usable_cores

SOFTMAX = """import numpy as np
def f(x, rows, cols):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
"""
INPUTS = """
def inputs(params, rng):
    return [rng.standard_normal((params["rows"], 1024), "float32"), params["rows"], 1024]
reference = f
"""
KERNELS = """template = "c"
kernels.c = { sources = ["softmax.c"], entry = "softmax.so:softmax" }
kernels.python = { sources = ["k.py"], entry = "k.py:f" }
"""
BUILDS = 'template = "c"\nkernels.k = { build = "c++ -O2 -DN={n} k.cpp", run = "true" }'
SLOW_TO_COMPILE = '#include <regex>\nint main() { return std::regex_match("a", std::regex("a*")) + N; }'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    count = parser.parse_args().runs
    source = (Path(__file__).parents[1] / "examples/snapshot/softmax.c").read_text()
    files = {"snapshot.toml": KERNELS, "softmax.c": source, "k.py": SOFTMAX}
    each = f"problem = 'p.py', matrix = {{ rows = [16, 1024], run = {list(range(count // 4))} }}"
    declared = (
        f"case = [{{ id = 'c', kernel = 'c', baseline = 'same', {each} }}, {{ id = 'py', kernel = 'python', {each} }}]"
    )
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        cases = write(top / "cases", {"cases.toml": declared, "p.py": SOFTMAX + INPUTS})
        write(cases / "same", files)
        builds = write(top / "builds", {"snapshot.toml": BUILDS, "k.cpp": SLOW_TO_COMPILE})
        many = write(top / "many", {"cases.toml": f"[[case]]\nid = 'b'\nkernel = 'k'\nmatrix.n = {list(range(5000))}"})
        jobs = str(max(1, len(usable_cores()) - 1))
        command = [sys.executable, "-m", "fumehood", "run", builds, many, "--state", top / "other", "--jobs", jobs]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as building:
            try:
                results = run(write(top / "snapshot", files), cases, "--jobs", "1")["cases"]
            finally:
                building.terminate()
    for group in dict.fromkeys(case["id"].rpartition("-")[0] for case in results):
        speedups = [case["speedup"] for case in results if case["id"].startswith(f"{group}-")]
        print(f"{group:12} median {statistics.median(speedups):.3f}, from {min(speedups):.3f} to {max(speedups):.3f}")
    print(f"{sum(abs(case['speedup'] - 1) <= 0.03 for case in results)} of {len(results)} are within 3% of 1")


if __name__ == "__main__":
    main()
