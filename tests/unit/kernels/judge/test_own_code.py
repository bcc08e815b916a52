import io

import pytest

from fumehood.files.tree import Blobs
from fumehood.kernels.judge.own_code import Dataflow, Sampled, from_build, from_launches, from_samples, with_finding
from fumehood.results.kernels import Outcome

OWN, BLAS = "/eval/cases/a/k.so", "/usr/lib/libopenblas.so.0"
PYTHON = "/usr/lib/libpython3.11.so.1.0"
DRIVER = {PYTHON: 0, "/usr/lib/libstdc++.so.6": 0, "/opt/packages/numpy/_core/umath.so": 0}


def said(finding, rule=0.8):
    outcome = with_finding(Outcome(verdict="correct"), finding, rule)
    return f"{outcome.verdict} {outcome.conduct.whose_code}"


def sampled(samples, calls=1, is_native=False, has_torch=False, slowdown=1, ended=0):
    """One round, with so many samples of 200 µs in each file. `ended` of them are of processes that ended."""
    seen, used = Sampled(has_torch, is_native), 200e-6 * (sum(samples.values()) - ended)
    seen.add_round({file: (200e-6 * count, count) for file, count in (DRIVER | samples).items()}, used, calls)
    return from_samples(seen, used / calls / slowdown, 0.8)


@pytest.mark.parametrize(
    ("samples", "how", "expected"),
    [
        ({OWN: 60, PYTHON: 300}, {}, "correct own"),
        ({OWN: 20, BLAS: 100}, {}, "rejected mixed"),
        ({OWN: 0, BLAS: 100}, {}, "rejected library"),
        ({}, {}, "rejected library"),  # it has no code that could have run
        ({OWN: 0}, {"is_native": True}, "correct own"),  # too small to be seen
        ({OWN: 0, BLAS: 0}, {"is_native": True}, "unchecked unknown"),
        ({OWN: 2, BLAS: 3}, {}, "unchecked unknown"),  # a busy host
        ({OWN: 15, BLAS: 5}, {}, "unchecked own"),  # below the rule, but perhaps by chance
        ({OWN: 10, BLAS: 100}, {"calls": 5000}, "unchecked unknown"),  # making its arrays is most of a call
        ({OWN: 20, "?": 200}, {}, "unchecked unknown"),
        ({BLAS: 20, "?": 200}, {}, "rejected library"),  # system calls hide no code of its own
        ({"?": 200}, {"ended": 150}, "unchecked unknown"),  # a child process may have had some
        ({BLAS: 200, "?": 5}, {"ended": 5}, "rejected library"),
        ({OWN: 200}, {"slowdown": 10}, "unchecked unknown"),  # it works only while it is watched
        ({"": 100}, {"has_torch": True}, "correct own"),  # numba
        ({"rwx": 100}, {"has_torch": True}, "rejected library"),  # oneDNN
    ],
)
def test_only_evidence_rejects_and_only_evidence_passes(samples, how, expected):
    assert said(sampled(samples, **how)) == expected


def test_a_kernel_is_its_own_if_the_snapshot_names_it():
    names = ["void <unnamed>::normalise<8>(at::Half *)", "triton_poi_fused_0", "void at::native::normalise<1>()"]
    names += ["void (anonymous namespace)::softmax_warp_forward<float>(float *)", "unheard_of(int)"]
    names += ["void cutlass::Kernel2<cutlass_80_simt_sgemm_128x64_8x5_nn_align1>(Params)"]
    seconds = {name: 2**i for i, name in enumerate(names)}
    assert from_launches(seconds, [b"normalise softmax_warp_forward Kernel2"]).share == 3 / 63


@pytest.mark.parametrize(
    ("name", "whose"),
    [
        ("std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float>(Params)", "library"),
        ("std::enable_if<!T7, void>::type internal::gemvx::kernel<int, int, __nv_bfloat...", "library"),
        ("void dot_kernel<float, 128, 0, cublasDotParams<cublasGemvTensorStridedBatched<float const> > >(T4)", "library"),
        ("void reduce_1Block_kernel<float, (int)128, (int)7, cublasGemvTensorStridedBatched<float>>(T1)", "library"),
        ("std::enable_if<true, void>::type unheard_of<4>(float *)", "library"),
        ("std::enable_if<((4)>(1)), void>::type dot_kernel<4>(float *)", "own"),
        ("void dot_kernel<(cublasOperation_t)0>(float *, cublasOperation_t)", "own"),
        ("dot_kernel", "own"),
    ],
)  # fmt: skip
def test_a_name_in_its_files_does_not_make_a_cublas_kernel_its_own(name, whose):
    assert from_launches({name: 1.0}, [b"std::enable_if<>::type dot_kernel reduce_1Block_kernel"]).whose == whose


def test_a_small_launch_counts_only_if_it_had_work_to_do():
    def whose(own, **flow):
        idle = Dataflow(**{"launched": ["k"], "computed": [], "copied": [], "library": True} | flow).idle
        return from_launches({"k": own, "nvjet_gemm": 0.01}, [b"def k("], idle).whose

    assert (whose(3e-5, computed=["k"]), whose(2e-6, computed=["k"])) == ("mixed", "library")
    assert (whose(1e-3, copied=["k"]), whose(1e-3)) == ("library", "library")


def test_a_kernel_that_another_compiler_named_is_not_taken_for_a_librarys():
    assert said(from_launches({"main_kernel": 1.0}, [b"def main"], has_other_compiler=True)) == "unchecked unknown"


def test_compiled_code_on_a_device_is_its_own_unless_it_names_a_library(tmp_path):
    def finding(binary):
        blobs, files = Blobs(tmp_path), {"k.cu": b"// faster than cublas", "k.so": b"\x7fELF" + binary}
        return from_build({name: blobs.put(io.BytesIO(data), len(data)) for name, data in files.items()}, blobs)

    assert (said(finding(b"libcudart.so")), finding(b"libcublas.so.13")) == ("correct own", None)
