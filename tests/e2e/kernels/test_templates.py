"""The torch, Triton and OpenCL templates on the CPU, and a chip that is defined outside the package."""

import pytest

from harness import REPOSITORY, TESTS, write

pytestmark = pytest.mark.starts_early

NO_CHECKS = {name: {"run": "true"} for name in ("compiler", "device", "inventory", "profiler")}


def example(harness, name, *options):
    folder = REPOSITORY / "examples" / name
    result = harness.run(folder / "snapshot", folder / "cases", *options)
    assert result.status == 0, result
    return result


def test_the_torch_example(shared_harness):
    result = example(shared_harness, "torch", "--timing", "quick", "--target", "cpu")
    block = result.case("block")
    assert block["speedup"] > 0
    assert block["timing"]["flops_per_second"] == pytest.approx(2 * 256 * 512**2 / block["seconds"])
    assert (block["settings"]["tf32"], block["device"]) == ("false", None)
    built = [path.read_text() for path in (result.root / "private/builds").iterdir()]
    assert any(".extensions/" in text and "top.so" in text for text in built)
    assert [path.name for path in (result.root / "cases/top").iterdir()] == ["case.json"]


def test_a_header_is_precompiled_once_it_is_used_and_errors_at_import_fail_the_build(harness):
    """With smaller headers than torch's."""
    header, part = "c10/macros/Export.h", "c10/macros/cmake_macros.h"
    material = {"run": f"python3 -m fumehood_agent.driver.headers {header} {part}", "replaces": f"/{header}"}
    write(
        harness.folder / "config/fumehood/templates/small",
        {"template.toml": {"extends": "torch", "probe": NO_CHECKS, "build": {"material": material}}},
    )

    def source(last_line):
        code = f"#include <{header}>\n#include <{header}>\n{last_line}"
        options = "extra_cflags=['-H'], no_implicit_headers=True, is_python_module=False"
        return f"""from torch.utils.cpp_extension import load_inline
assert load_inline('k', [{code!r}], {options}).endswith('/k.so')
def f(x, n): return 2 * x"""

    sources = {
        "a.py": source("int f(;"),
        "b.py": source("int f(;"),
        "whole.py": source("C10_EXPORT int g() { return 0; }"),
    }
    result = harness.functions(sources, template="small", options=["--jobs", 1])
    assert {(case["verdict"], case["stage"], "main.cpp:3" in case["detail"]) for case in map(result.case, "ab")} == {
        ("build_failed", "build", True)
    }
    assert [f"! /opt/material/{header}.gch/O0" in harness.command("logs", "last", id).stdout for id in "ab"] == [
        False,
        True,
    ]
    assert result.case("whole")["verdict"] == "correct", result.case("whole")["detail"]


def test_tritons_interpreter_checks_and_reports_no_time(shared_harness):
    (case,) = example(shared_harness, "triton")["cases"]
    assert (case["verdict"], case["seconds"], case["timing"]) == ("correct", None, None)
    assert 0 <= case["max_error"] < 1e-3


def test_the_opencl_example(shared_harness):
    result = example(shared_harness, "opencl", "--profile", "--timing", "quick")
    case = result.case("threshold")
    assert case["timing"]["device_seconds"] > 0
    assert case["timing"]["bytes_per_second"] == pytest.approx(6 * 1024 * 256 / case["seconds"])
    assert (case["profile"]["tool"], [k["name"] for k in case["profile"]["kernels"]]) == ("opencl", ["threshold"])
    assert result.case("squares")["profile"]["counters"]["cpu_seconds"] > 0


def test_opencl_on_copies_with_bfloat16(harness):
    """As on any device but PoCL's."""
    files = {"template.toml": {"extends": "opencl", "probe": NO_CHECKS}, "env.sh": "FUMEHOOD_OPENCL_COPY=1"}
    write(harness.folder / "config/fumehood/templates/copies", files)
    problem = """import ml_dtypes
def inputs(params, rng): return [rng.standard_normal(5000).astype(ml_dtypes.bfloat16)]
def reference(x): return -x"""
    start = """import functools, pyopencl as cl, pyopencl.array
SOURCE = "kernel void k(global ushort *x, global ushort *y) { y[get_global_id(0)] = x[get_global_id(0)] ^ 0x8000; }"
kernel = functools.cache(lambda context: cl.Program(context, SOURCE).build().k)
def f(x, out):
    kernel(x.context)(x.queue, x.shape, None, x.data, out.data)"""
    sources = {"right.py": start, "wrong.py": start.replace("0x8000", "0x8040"), "broken.py": start.replace("^", "@")}
    result = harness.functions(sources, problem, template="copies", options=["--timing", "none"])
    assert result.verdicts == {"right": "correct", "wrong": "wrong", "broken": "build_failed"}
    assert result.case("right")["seconds"] is None


TENSORS = """import torch
def inputs(params, rng):
    return [torch.randn(64, 80, dtype=torch.bfloat16), torch.randint(-9, 9, (3,)), 0.5]
def reference(x, counts, scale):
    return x * scale, counts * 2, x[0].half() * 2, x[0, 0] > 0"""


def test_a_template_alone_adds_a_chip(harness):
    """Its arrays are made, moved and compared by the code that a GPU's go through."""
    chips = write(harness.folder / "chips", {"chip0": "acme smoke", "chip1": "acme"})
    for chip in chips.iterdir():
        chip.chmod(0o666)
    harness.env |= {"ACME": str(chips), "FUMEHOOD_TEMPLATES": str(TESTS / "pretend_chip")}
    right = TENSORS.replace("reference", "f")
    sources = {"right.py": right, "wrong.py": right.replace("x * scale", "x * scale + (torch.arange(80) == 7)")}
    result = harness.functions(sources, TENSORS, template="acme", options=["--profile"])
    assert result.verdicts == {"right": "correct", "wrong": "wrong"}, result
    assert result.case("wrong")["detail"].startswith("output 0[0, 7] is")
    case = result.case("right")
    assert (case["device"]["id"], case["device"]["clock_mhz"], case["timing"]["method"]) == (
        "chip1",
        800,
        "referee_device",
    )
    assert min(case["speedup"], case["timing"]["device_seconds"], case["timing"]["baseline"]["device_seconds"]) > 0
    (kernel,) = case["profile"]["kernels"]
    assert (case["profile"]["tool"], kernel["launches"], kernel["occupancy"]) == ("acme-prof", 2, pytest.approx(0.4))
    assert "quarantined  acme       smoke" in harness.command("devices").stdout
