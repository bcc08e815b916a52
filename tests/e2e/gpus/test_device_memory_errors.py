"""Guards in a device's memory, and the stage under compute-sanitizer, on the fake driver."""

import pytest

from fake_gpus import HERE, TEMPLATE, GpuHost
from harness import DOUBLE, REPOSITORY, write

pytestmark = pytest.mark.starts_early

STAND_IN = 'exec sh "$FUMEHOOD_TEMPLATE"/'  # a template's files are not executable
KERNEL = """void fake_double(double, const float *, long, float *), fake_read(const float *, const char *, int);
void f(float *x, long n, float *y) {
    fake_double(0, x, n, y);
    %s;
}"""


def evaluate(host, statements, *options):
    """1,001 floats end between two of the aligned pieces that a device copies."""
    sources = {f"{id}.c": KERNEL % statement for id, statement in statements.items()}
    kernels = {id: {"entry": f"{id}.so:f", "build": f"cc -shared -fPIC {id}.c -o {id}.so"} for id in statements}
    cases = [{"id": id, "kernel": id, "problem": "p.py", "params": {"n": 1001}} for id in statements]
    options = ["--devices", "0", *options]
    return host.evaluate(kernels, cases, sources, {"p.py": DOUBLE}, template="gpu", options=options)


@pytest.fixture
def host(tmp_path, gpu_libraries):
    host = GpuHost(tmp_path, gpu_libraries)
    # The driver's library is global, as if the kernels were linked with it.
    script = "export LD_PRELOAD=$FUMEHOOD_TEMPLATE/libcuda.so.1"
    files = {
        "template.toml": TEMPLATE | {"sanitize": {"device": {"check": {"run": "true"}}}},
        "env.sh": script,
        "libcuda.so.1": (gpu_libraries / "libcuda.so.1").read_bytes(),
        "sanitize.sh": (REPOSITORY / "templates/cuda/sanitize.sh").read_text().replace("exec ", STAND_IN),
        "compute-sanitizer": (HERE / "compute-sanitizer").read_bytes(),
    }
    write(tmp_path / "config/fumehood/templates/gpu", files)
    return host


def test_a_write_out_of_bounds_is_caught_in_timed_rounds(host):
    statements = {"after": "fake_double(0, x + n, 2, y + n)", "before": "fake_double(0, y, 1, x - 1)"}
    result = evaluate(host, statements, "--timing", "quick")
    assert {case["reason"] for case in result["cases"]} == {"out_of_bounds"}
    assert "8 bytes past the end of output 0" in result.case("after")["detail"]
    assert "4 bytes before the start of input 0" in result.case("before")["detail"]


def test_the_sanitizer_sees_each_array_as_an_allocation_of_its_own(host):
    reads = {"inside": "fake_read(x + n - 1, __FILE__, __LINE__)", "outside": "fake_read(x + n, __FILE__, __LINE__)"}
    result = evaluate(host, reads, "--timing", "none", "--sanitize")
    assert result.verdicts == {"inside": "correct", "outside": "wrong"}
    assert result.case("inside")["sanitized"] == {"tool": "compute-sanitizer", "ran": True, "detail": ""}
    headline, first, *_ = result.case("outside")["detail"].splitlines()
    assert headline == f"compute-sanitizer found a memory error at outside.c:4: {reads['outside']};"
    assert first == "========= Invalid __global__ read of size 4 bytes"
