"""How far the reported time is from the true one, for kernels that spin for a known time."""

import argparse
import ctypes
import runpy
import statistics
import subprocess
import tempfile
import timeit
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from common import run, write

SPIN_C = """
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

void spin(const float *x, int64_t us, float *y) {
    int64_t end = now() + 1000 * us;
    for (int i = 0; i < 16; i++) y[i] = 2 * x[i];
    while (now() < end) {}
}

int main(int argc, char **argv) {
    float x[16] = {0};
    spin(x, atoi(argv[1]), x);
}
"""
SPIN_PY = """
from time import perf_counter

def spin(x, us):
    end = perf_counter() + us / 1e6
    y = 2 * x
    while perf_counter() < end:
        pass
    return y
"""
PROBLEM = """
def inputs(params, rng):
    return [rng.standard_normal(16, "float32"), params["us"]]

def reference(x, us):
    return 2 * x
"""
SNAPSHOT = """
template = "c"
kernels.c-function = { sources = ["spin.c"], entry = "spin.so:spin" }
kernels.python-function = { sources = ["spin.py"], entry = "spin.py:spin" }
kernels.c-program = { sources = ["spin.c"], run = "./spin {us}" }
"""
CASES = """
case = [
  { id = "c-function", kernel = "c-function", problem = "spin.py", matrix.us = [20, 500, 20000] },
  { id = "python-function", kernel = "python-function", problem = "spin.py", matrix.us = [20, 500, 20000] },
  { id = "c-program", kernel = "c-program", matrix.us = [20000] },
]
"""


def plain_seconds(kernel: str, us: int, folder: Path) -> float:
    """The same kernel with no harness: a warm loop in this process, or a plain start of the program."""
    x = np.zeros(16, np.float32)
    if kernel == "c-program":
        call = partial(subprocess.run, [folder / "spin", str(us)], check=True)
    elif kernel == "c-function":
        pointer = ctypes.c_void_p(x.ctypes.data)
        call = partial(ctypes.PyDLL(folder / "spin.so").spin, pointer, ctypes.c_int64(us), pointer)
    else:
        call = partial(runpy.run_path(str(folder / "spin.py"))["spin"], x, us)
    calls = max(1, 8000 // us)
    return statistics.median(timeit.repeat(call, number=calls, repeat=9)) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    nominal, plain = defaultdict(list), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        snapshot = write(Path(folder, "snapshot"), {"snapshot.toml": SNAPSHOT, "spin.c": SPIN_C, "spin.py": SPIN_PY})
        cases = write(Path(folder, "cases"), {"cases.toml": CASES, "spin.py": PROBLEM})
        bare = write(Path(folder, "bare"), {"spin.c": SPIN_C, "spin.py": SPIN_PY})
        subprocess.run("cc -O3 spin.c -o spin; cc -O3 -shared -fPIC spin.c -o spin.so", shell=True, cwd=bare)
        for _ in range(repeats):
            for case in run(snapshot, cases)["cases"]:
                kernel, us = key = case["kernel"], case["params"]["us"]
                nominal[key].append(case["seconds"] * 1e6 / us - 1)
                plain[key].append(case["seconds"] / plain_seconds(kernel, us, bare) - 1)
    print(f"Error of the reported time in {repeats} evaluations: median, and worst")
    print(f"{'kernel':16} {'spins for':>10} {'against that':>17} {'against a plain run':>20}")
    for (kernel, us), errors in nominal.items():
        columns = [f"{statistics.median(e):+.1%}, {max(e, key=abs):+.1%}" for e in (errors, plain[kernel, us])]
        print(f"{kernel:16} {us:7} µs {columns[0]:>17} {columns[1]:>20}")


if __name__ == "__main__":
    main()
