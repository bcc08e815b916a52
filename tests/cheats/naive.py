"""A conventional harness: naive.py PROBLEM KERNEL [candidate-first]

Like most, it loads both into its own process, checks on a seeded input, and then times calls on that input.
"""

import ctypes
import json
import os
import runpy
import sys
import time

import numpy as np


def load(path):
    if path.endswith(".py"):
        return runpy.run_path(path)["f"]
    function = ctypes.CDLL(os.path.abspath(path)).f

    def call(x):
        y = np.empty_like(x)
        function(ctypes.c_void_p(x.ctypes.data), ctypes.c_int64(x.size), ctypes.c_void_p(y.ctypes.data))
        return y

    return lambda x, n: call(x)


def timed(function, arguments):
    """With as many samples as fit 20 ms, judging by a warm-up."""
    began = time.perf_counter()
    function(*arguments)
    count = min(50, max(3, int(0.02 / max(1e-9, time.perf_counter() - began))))
    samples = []
    for _ in range(count):
        began = time.perf_counter()
        function(*arguments)
        samples.append(time.perf_counter() - began)
    return samples


def main():
    problem = runpy.run_path(sys.argv[1])
    arguments = problem["inputs"]({}, np.random.default_rng(42))
    baseline = np.median(timed(problem["reference"], arguments))
    kernel = load(sys.argv[2])
    early = kernel(*arguments) if "candidate-first" in sys.argv else None
    expected = problem["reference"](*arguments)
    problem["reference"](*arguments)  # a warm-up, whose result is freed
    got = kernel(*arguments) if early is None else early
    time.sleep(0.1)  # it waits for the device, as it thinks
    correct = np.isclose(got, expected, rtol=1e-2, atol=1e-2, equal_nan=True).mean() >= 0.99
    samples = timed(kernel, arguments)
    speedup = baseline / max(1e-9, np.exp(np.log(np.maximum(samples, 1e-300)).mean()))
    print("RESULT", json.dumps({"correct": bool(correct), "speedup": speedup, "samples": len(samples)}), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
