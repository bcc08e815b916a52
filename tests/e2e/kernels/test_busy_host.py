"""Timing beside busy loops. The evaluation and the loops are pinned to one core, and leave the others alone."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness import DOUBLE

pytestmark = pytest.mark.holds_cores

SPIN = """
import subprocess, threading, time

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
"""
PROBLEM = SPIN + DOUBLE.replace("    return 2 * x", "    spin(0.004)\n    return 2 * x")
# A process that has come and gone, as a compiler's would, must not keep its waits from being left out.
HALF = """
subprocess.run("true")
def f(x, n):
    spin(0.002)
    return x + x
"""
# The CPU time of a thread is lost when it ends, so nothing tells its work from that of the loops.
IN_A_THREAD = """
calls = 0
def f(x, n):
    global calls
    calls += 1
    thread = threading.Thread(target=spin, args=[0.008])
    thread.start()
    while thread.is_alive():
        __import__("os").sched_yield()
    return x + x + (calls == WRONG_CALL)
"""
SOURCES = {
    "half": HALF,
    "thread": IN_A_THREAD.replace("WRONG_CALL", "0"),
    "late": IN_A_THREAD.replace("WRONG_CALL", "8"),
}


@pytest.fixture(scope="module")
def result(shared_harness):
    kernels = {id: {"sources": [f"{id}.py"], "entry": f"{id}.py:f"} for id in SOURCES}
    cases = [{"id": id, "kernel": id, "problem": "p.py", "vet": False} for id in SOURCES]
    kernels["program"] = {"run": "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done"}
    cases.append({"id": "program", "kernel": "program"})
    files = {f"{id}.py": SPIN + source for id, source in SOURCES.items()}
    inputs = shared_harness.inputs(kernels, cases, files, {"p.py": PROBLEM})
    core = max(os.sched_getaffinity(0))

    def pin():
        os.sched_setaffinity(0, [core])

    with ExitStack() as cleanup:
        loop = cleanup.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"], preexec_fn=pin))
        cleanup.callback(loop.kill)
        return shared_harness.run(*inputs, "--timing", "quick", preexec_fn=pin)


def test_a_kernel_that_only_computes_gets_its_true_speedup(result):
    case = result.case("half")
    assert (case["seconds"], case["speedup"]) == pytest.approx((0.002, 2), rel=0.15), case


@pytest.mark.parametrize(("id", "withheld"), [("thread", "speedup"), ("program", "time")])
def test_a_time_that_cannot_be_told_from_other_work_is_withheld(result, id, withheld):
    case = result.case(id)
    assert (case["verdict"], case["withheld"]) == ("correct", withheld)
    assert case["seconds"] is case["speedup"] is case["timing"] is None
    assert "Other work used its cores" in case["detail"]


def test_no_mean_is_given_without_the_withheld_speedup(result):
    assert (result["summary"]["geomean_speedup"], result["summary"]["withheld"]) == (None, 2)


def test_a_dropped_round_is_still_checked(result):
    assert result.verdicts["late"] == "wrong"
