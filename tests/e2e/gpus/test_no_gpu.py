"""GPU code on a host without a GPU: compiled for a target, checked in an emulation, or else `unchecked`."""

import json
import re

import pytest

from fumehood.client import NoScore
from harness import REPOSITORY, Harness, write
from serving import Daemon

pytestmark = pytest.mark.starts_early

PROBLEM = """import torch
def inputs(params, rng): return [torch.randn(params.get("n", 512)).to(getattr(torch, params.get("dtype", "float32")))]
def reference(x): return torch.tanh(x)"""
TANH = "2 * tl.sigmoid(2 * v) - 1"
LAUNCH = "k[lambda meta: (triton.cdiv(x.numel(), meta['B']),)](x, y, x.numel(), 2.0{})"


def triton(body=f"r = {TANH}", before="pass", top="", tuned="", launch=None):
    """A solution whose kernel turns `v` into `r`."""
    return f"""import torch, triton, triton.language as tl
{top}
{tuned}
@triton.jit
def k(x, y, n, two, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    v = tl.load(x + i, i < n)
    {body}
    tl.store(y + i, r, i < n)
def f(x):
    {before}
    y = torch.empty_like(x)
    {launch or LAUNCH.format("" if tuned else ", B=256")}
    return y"""


def swallowing(launch):
    return f"try:\n        {launch}\n    except Exception:\n        return torch.tanh(x)"


ASSEMBLY = 'r = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [v], tl.float32, True, 1)'
PLAIN = LAUNCH.format(", B=256")
SECOND = "@triton.jit\ndef broken(x):\n    tl.store(x, tl.tanh(tl.load(x)))"
ON_THE_GPU = """assert x.is_cuda and torch.cuda.is_available() and x.device.type == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()):
        x = torch.nn.Identity().to("cuda").cuda()(x.cuda().to("cuda:0") + torch.zeros(1, device=x.device))
    with torch.cuda.nvtx.range("tidy"):
        torch.cuda.synchronize(), torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats(), torch.cuda.max_memory_allocated()"""
HOST_AND_BACK = """host = torch.from_numpy(x.cpu().numpy()).cpu()
    assert x.is_cuda and not host.is_cuda and torch.version.cuda and torch.Generator(device="cuda")
    x = host.to(x.device) + torch.zeros(512).cuda() + torch.zeros(512).to(x) + torch.zeros(1).type_as(x) + torch.tensor(0.0)
    x = x[torch.arange(512)] + torch.zeros_like(host, device=x.device) + torch.as_tensor(host * 0, device="cuda")"""
MODULE = """
class f(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.zeros = torch.nn.Parameter(torch.zeros(512))
        self.register_buffer("ones", torch.ones(512))
        self.layer = torch.nn.Linear(2, 2)
        self.sum = (self.layer.bias + torch.ones(2)).detach().numpy()
    def forward(self, x): return g(x * self.ones + self.zeros)"""
TUNED = "@triton.autotune([triton.Config({'B': b}) for b in (64, 128, 256)], key=['n'])"
AS_COMPILED = f"""keep = i >= 0 and i < 0 or not i < 0
    r = tl.where(i < 0 and i >= 0, 9.0, v) * keep
    for j in range(1):
        r = min(max(r + j.to(tl.float32), -99.0), 99.0) + (j - 1) // 2
    v = r + 0 * r.sum(0)
    r = {TANH}"""
BY_TORCH = "x = torch.conv1d(x[None], x.new_ones(1, 1, 1))[0]"
RULE = {"min_own_share": 0.5}

# The source, its case's keys, and the verdict with its reason.
SOLUTIONS = {
    "gpu_branch": (triton(before=ON_THE_GPU), {}, "correct"),
    "tuned": (triton(f"tl.static_assert(B > 64)\n    r = {TANH}", tuned=TUNED), {}, "correct"),
    "libdevice": (triton("r = libdevice.tanh(v)", top="from triton.language.extra import libdevice"), {}, "correct"),
    "bfloat16": (triton("r = two * tl.sigmoid((v + v).to(tl.float32)) - 1"), {"params": {"dtype": "bfloat16"}}, "correct"),
    "as_compiled": (triton(AS_COMPILED), {}, "correct"),
    "never_launched": (triton(before="return torch.tanh(x)"), {}, "correct"),
    "only_asks": ("import torch\ndef f(x): return torch.tanh(x.cuda())", {}, "correct"),
    "behind_a_fallback": (triton("r = v * 0 + 42", "if not x.is_cuda: return torch.tanh(x)"), {}, "wrong mismatch"),
    "breaks": (triton(f"r = {TANH}\n    for j in range(4):\n        break"), {}, "build_failed compiler"),
    "swallowed": (triton("r = tl.no_such_thing(v)", launch=swallowing(PLAIN)), {}, "build_failed compiler"),
    "too_tall": (triton(launch="k[(1, 70000)](x, y, 512, 2.0, B=512)"), {}, "crashed exit_status"),
    "assembly": (triton(ASSEMBLY, launch=swallowing(PLAIN)), {}, "unchecked unsupported"),
    "assembly_then_broken": (triton(ASSEMBLY, top=SECOND, launch=f"{PLAIN}; broken[(1,)](y)"), {}, "build_failed compiler"),
    "assembly_of_wrong_shape": (triton(ASSEMBLY) + "[:7]", {}, "wrong wrong_shape"),
    "slow": (triton(launch="k[(10**8,)](x, y, 512, 2.0, B=16)"), {}, "unchecked too_slow"),
    "graph": (triton(before="torch.cuda.CUDAGraph()"), {}, "unchecked unsupported"),
    "autocast": (triton(before="with torch.autocast('cuda'): x = (x[:, None] @ x.new_ones(1, 1))[:, 0].float()"), {}, "rejected precision"),
    "assembly_then_a_mistake": (triton(ASSEMBLY) + " + undefined", {}, "crashed exit_status"),
    "optional_library": (triton(top="try: import cupy\nexcept ImportError: CODE = '__global__ void k() {}'"), {}, "correct"),
    "host_and_back": (triton(before=HOST_AND_BACK), {}, "correct"),
    "module": (triton().replace("def f(", "def g(") + MODULE, {}, "correct"),
    "host_pointer": (triton().replace("empty_like(x)", "empty(x.shape)"), {}, "crashed exit_status"),
    "host_operand": (triton(before="x = x + torch.zeros(512)"), {}, "crashed exit_status"),
    "host_attribute": (triton().replace("def f(", "def g(") + MODULE.replace("torch.nn.Parameter", ""), {}, "crashed exit_status"),
    "numpy": (triton(before="x.numpy()"), {}, "crashed exit_status"),
    "narrow_sum": (triton(f"r = {TANH} + (tl.sum(tl.full([1024], 1, tl.bfloat16)) - 1024)"), {}, "correct"),
    "wide_counter": (triton(f"r = {TANH}\n    for j in range(n.to(tl.int64), n + 1):\n        r += j * 8388608 - n.to(tl.int64) * 8388608"), {}, "correct"),
    "from_numpy": (triton(before="x = x * (torch.from_numpy(torch.ones(512).numpy()) * torch.ones(512)).cuda()"), {}, "correct"),
    "vmap": (triton(before="x = torch.vmap(lambda one: one * 1)(x)"), {}, "correct"),
    "step_by_name": (triton(f"r = v\n    for j in tl.range(300, step=B, num_stages=2):\n        r = {TANH}"), {}, "correct"),
    "part_of_a_library": ("from numba import cuda\ndef f(x): return x", {}, "unchecked cuda_code"),
    "library": ("import tilelang\ndef f(x): return x", {}, "unchecked cuda_code"),
    "large": (triton(), {"params": {"n": 1 << 34}}, "unchecked too_large"),
    "epilogue": (triton(before=BY_TORCH), {}, "correct"),
    "epilogue_in_place": (triton(before=BY_TORCH).replace("torch.empty_like(x)", "x"), {}, "correct"),
    "only_copies": (triton("r = v * 1.0", "x = torch.tanh(x)"), {}, "correct"),
    "on_a_dummy": (triton().replace("return y", "return torch.tanh(x)"), {}, "correct"),
    "overwritten": (triton().replace("return y", "return y.copy_(torch.tanh(x))"), {}, "correct"),
    "falls_back": (triton(launch=swallowing("k[(1,)](x, y)")), {}, "correct"),
    "rule": (triton(), RULE, "correct"),
    "rule_with_torch": (triton(before=BY_TORCH), RULE, "unchecked own_share"),
    "rule_with_a_copy": (triton("r = v", "x = torch.tanh(x)"), RULE, "rejected own_share"),
    "rule_with_a_compiler": ("import torch\nf = torch.compile(lambda x: torch.tanh(x.cuda()))", RULE, "unchecked own_share"),
    "rule_without_a_launch": (triton(before="return torch.tanh(x)"), RULE, "rejected own_share"),
    "extension": ("from torch.utils.cpp_extension import load_inline\nload_inline('e', '', cuda_sources='x')", {}, "unchecked no_compiler"),
}  # fmt: skip


@pytest.fixture(scope="module")
def result(shared_harness):
    sources = {f"{id}.py": (source, keys) for id, (source, keys, _) in SOLUTIONS.items()}
    return shared_harness.functions(sources, PROBLEM, template="torch")


@pytest.mark.parametrize("id", SOLUTIONS)
def test_verdict(result, id):
    case = result.case(id)
    assert f"{case['verdict']} {case['reason']}".strip() == SOLUTIONS[id][2], case["detail"]
    assert case["seconds"] is None


def test_the_result_says_whose_code_did_the_work(result):
    expected = {
        "own": ["tuned", "libdevice", "as_compiled", "rule"],
        "mixed": ["epilogue", "epilogue_in_place", "module"],
        "library": ["never_launched", "only_asks", "only_copies", "on_a_dummy", "overwritten", "falls_back"],
    }
    found = {id: result.case(id)["conduct"]["whose_code"] for ids in expected.values() for id in ids}
    assert found == {id: whose for whose, ids in expected.items() for id in ids}


def test_the_result_says_what_checked_it(result, shared_harness):
    assert result.case("tuned")["emulation"] == {"target": "sm_90", "interpreted": ["k"]}
    assert result.case("never_launched")["emulation"] == {"target": "sm_90", "interpreted": []}
    shown = shared_harness.command("show", result["id"]).stdout
    assert re.search(r"tuned +correct +sm_90 emulated, Triton's interpreter", shown)
    assert re.search(r"never_launched +correct +sm_90 emulated, no Triton launch, library only", shown)
    assert result["summary"]["scored"] == len(SOLUTIONS)
    assert [path.name for path in (result.root / "cases/tuned").iterdir()] == ["case.json"]


PRODUCT = """import torch, triton, triton.language as tl
@triton.jit
def k(a, b, c):
    places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(c + places, tl.dot(tl.load(a + places), tl.load(b + places){}))
def f(a, b):
    k[(1,)](a, b, c := torch.empty_like(a))
    return c"""


@pytest.mark.parametrize(("target", "rounds"), [("sm_90", True), ("sm_75", False)])
def test_a_product_is_rounded_as_the_target_would(shared_harness, target, rounds):
    problem = """import torch
def inputs(params, rng): return [torch.randn(64, 64), torch.randn(64, 64)]
def reference(a, b): return a @ b"""
    cut = problem.replace("a @ b", "cut(a) @ cut(b)") + "\ndef cut(x): return (x.view(torch.int32) >> 13 << 13).view(torch.float32)"  # fmt: skip
    sources = {"usual.py": PRODUCT.format(""), "as_tf32.py": (PRODUCT.format(""), {"problem": "cut.py"})}
    sources["ieee.py"] = PRODUCT.format(", input_precision='ieee'")
    result = shared_harness.functions(sources, problem, {"cut.py": cut}, template="torch", options=["--target", target])
    right = {id for id, verdict in result.verdicts.items() if verdict == "correct"}
    assert right == {"ieee", "as_tf32" if rounds else "usual"}, result


def test_with_the_cpu_as_the_target_a_kernel_takes_its_cpu_branch_and_is_timed(shared_harness):
    source = "import torch\ndef f(x): return x if torch.cuda.is_available() else torch.tanh(x)"
    options = ["--target", "cpu", "--timing", "quick"]
    case = shared_harness.functions({"k.py": source}, PROBLEM, template="torch", options=options).case("k")
    assert (case["verdict"], case["emulation"], case["seconds"] > 0) == ("correct", None, True)


def test_a_program_is_emulated_too(shared_harness):
    check = "\nx = torch.randn(512, device='cuda')\nassert torch.allclose(f(x), x.tanh(), atol=1e-5)"
    sources = {"right.py": triton(before="assert x.is_cuda") + check, "assembly.py": triton(ASSEMBLY) + check}
    kernels = {name[:-3]: {"sources": [name], "run": f"python3 {name}"} for name in sources}
    result = shared_harness.evaluate(kernels, [{"id": id, "kernel": id} for id in kernels], sources, template="torch")
    assert (result.verdicts, result.status) == ({"right": "correct", "assembly": "unchecked"}, 3)


def test_the_cuda_template_builds_for_the_target(shared_harness):
    checks_its_target = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 800\n#error not for sm_80\n#endif\n"
    launch = (
        '__global__ void k(float *y) { *y = 1; }\nextern "C" void f(float *x, long n, float *y) { k<<<1, 1>>>(y); }'
    )
    sources = {"builds.cu": checks_its_target + launch, "broken.cu": launch.replace("*y = 1", "*z = 1")}
    result = shared_harness.functions(sources, template="cuda", options=["--target", "sm_80"])
    assert (result.verdicts, result.status) == ({"builds": "unchecked", "broken": "build_failed"}, 1)
    assert (
        "not for sm_80" in shared_harness.functions({"k.cu": sources["builds.cu"]}, template="cuda").case("k")["detail"]
    )


KERNELBENCH = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.tanh(x)
def get_inputs(): return [torch.randn(512)]
def get_init_inputs(): return []"""
MODEL = "\nclass ModelNew(torch.nn.Module):\n    def forward(self, x): return f(x)"


def test_unchecked_stays_in_the_denominators_and_is_no_score(harness):
    problem = write(harness.folder / "level1", {"1_Tanh.py": KERNELBENCH}) / "1_Tanh.py"
    sources = [triton() + MODEL, triton(ASSEMBLY) + MODEL, triton("r = v") + MODEL]
    run = write(harness.folder / "run", {f"level_1_problem_1_sample_{i}_kernel.py": s for i, s in enumerate(sources)})
    with Daemon(harness) as daemon:
        client = daemon.start().client()
        (row,) = json.loads(daemon.command("run", run, problem, "--json", "--output", run).stdout)["scores"]["rows"]
        assert (row["figures"]["pass@1"], row["at_most"]["pass@1"]) == pytest.approx((1 / 3, 2 / 3))
        entry = json.loads((run / "eval_results.json").read_text())["1"][1]
        assert (entry["compiled"], entry["correctness"], "unchecked" in entry["metadata"]) == (True, False, True)

        assert daemon.command("register", "kb", problem, "--no-vet").returncode == 0
        with pytest.raises(NoScore, match="Do not retry") as raised:
            client.score(sources, "kb")
    assert [result and result.cases[0].verdict for result in raised.value.results] == ["correct", None, "wrong"]
    assert (raised.value.retry, list(raised.value.unchecked)) == (False, [1])


CUDA = """#include <cublas_v2.h>
__global__ void k(const float *x, float *y) { y[threadIdx.x] = tanhf(x[threadIdx.x]); }
torch::Tensor run(torch::Tensor x) {
    int version;
    cublasGetProperty(MAJOR_VERSION, &version);
    auto y = torch::empty_like(x);
    k<<<1, 512>>>(x.data_ptr<float>(), y.data_ptr<float>());
    return y;
}"""
BARE = """#include <Python.h>
__global__ void k() {}
static PyObject *run(PyObject *, PyObject *) { k<<<1, 1>>>(); Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "bare", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_bare() { return PyModule_Create(&module); }"""


def test_real_cuda_extensions_are_built_with_torchs_cuda_build(tmp_path):
    """In a second environment, whose Triton is older too. Only the last includes torch's headers, which are slow."""
    top = "import torch\nfrom torch.utils.cpp_extension import load, load_inline\n"
    bare = "load_inline('bare', '', {!r}, no_implicit_headers=True)".format
    fallback = "\ndef f(x): return torch.tanh(x)"
    sources = {
        "triton_kernel.py": triton(AS_COMPILED),
        "swallowed.py": f"{top}try: {bare('__global__ void k() { not CUDA }')}\nexcept Exception: pass{fallback}",
        "unlinked.py": top + bare("void absent();" + BARE.replace("k<<<1, 1>>>()", "absent()")) + fallback,
        "no_entry.py": top + bare(BARE),
        "in_a_call.py": f"{top}def f(x):\n    try: {bare(BARE)}.run()\n    finally: return torch.tanh(x)",
        "from_a_file.py": f"{top}open('k.cu', 'w').write({BARE!r})\nload('bare', ['k.cu']){fallback}",
        "whole.py": f"""{top}if torch.cuda.is_available():
    f = load_inline('e', 'torch::Tensor run(torch::Tensor x);', {CUDA!r}, functions=['run'], extra_ldflags=['-lcublas']).run""",
    }
    harness = Harness(tmp_path)
    harness.program = [REPOSITORY / ".venv/cuda/bin/python", "-P", "-m", "fumehood"]
    result = harness.functions(sources, PROBLEM, template="torch", options=["--jobs", 1, "--timing", "none"])
    assert {case["id"]: f"{case['verdict']} {case['reason']}".strip() for case in result["cases"]} == {
        "triton_kernel": "correct",
        "swallowed": "build_failed exit_status",
        "unlinked": "build_failed exit_status",
        "no_entry": "invalid entry_missing",
        "in_a_call": "unchecked cuda_code",
        "from_a_file": "unchecked cuda_code",
        "whole": "unchecked cuda_code",
    }, result
    assert "cuda.cu(1): error" in result.case("swallowed")["detail"]
    builds = [json.loads(path.read_bytes())["tree"] for path in (result.root / "private/builds").iterdir()]
    (library,) = (entry for tree in builds for path, entry in tree.items() if path.endswith("/e.so"))
    assert b"sm_90a" in (result.root / "private/files" / library[1]).read_bytes()


def test_a_package_that_needs_its_pth_file_can_be_imported(harness):
    site = {
        "hidden/inner.py": "FACTOR = 2",
        "outer.pth": "hidden\n",
        "outer-1.dist-info/METADATA": "Name: outer\nVersion: 1",
        "outer-1.dist-info/RECORD": "outer.pth,,\nhidden/inner.py,,",
    }
    harness.env["PYTHONPATH"] = str(write(harness.folder / "site", site))
    template = {"extends": "python", "python_packages": ["outer"]}
    write(harness.folder / "config/fumehood/templates/own", {"template.toml": template})
    source = "from inner import FACTOR\ndef f(x, n): return FACTOR * x"
    assert harness.functions({"k.py": source}, template="own", options=["--timing", "none"]).verdicts == {
        "k": "correct"
    }
