"""How a correct kernel got its result, and whether its case allows that."""

import re

from fumehood.kernels.cases import Case
from fumehood.results.kernels import Failure, Outcome, Profile
from fumehood.sandbox.contract import CASES
from fumehood_agent.sampler import UNKNOWN

# Its workspace, its compilers' caches, and code that was made in memory.
_OWN_CODE = re.compile(rf"{CASES}/|/tmp/|/dev/shm/|$")
# The language's own runtime is neither a kernel nor a library of them.
_RUNTIME = re.compile(
    r"(python[\d.]*|lib(python|c|m|mvec|gomp|omp|stdc\+\+|gcc_s|ffi|pocl)\b.*|ld-.*|_ctypes\..*|\[\w+\])"
)
_LIBRARY_KERNEL = re.compile(
    r"\b(at|at_cuda_detail|cudnn|cublas\w*|pytorch_flash)::|\b(nvjet|sm\d+_xmma|cudnn|cutlass_\d+|fmha_cutlass"
    r"|(volta|turing|ampere|maxwell)_\w*(gemm|cudnn)|gemv\w*_kernel|gemvx::|splitKreduce|implicit_convolve)"
)
_SAMPLING_COST = 2.0  # how much longer a call may take while it is being sampled


def own_share_on_cpu(by_file: dict[str, float], sampled_seconds: float, timed_seconds: float | None) -> float:
    """The two times are of one call. A kernel that does other work when it is watched gets no credit for that."""
    own = library = 0.0
    for file, seconds in by_file.items():
        if _OWN_CODE.match(file):
            own += seconds
        elif file != UNKNOWN and not _RUNTIME.fullmatch(file.rpartition("/")[2]):
            library += seconds
    if not own:
        return 0.0
    share = own / max(own + library, by_file.get(UNKNOWN, 0))  # a library cannot hide between the samples
    return share * min(1.0, _SAMPLING_COST * timed_seconds / sampled_seconds) if timed_seconds else share


def own_share_on_device(profile: Profile) -> float:
    own = sum(kernel.seconds for kernel in profile.kernels if not _LIBRARY_KERNEL.search(kernel.name))
    return own / sum(kernel.seconds for kernel in profile.kernels) if own else 0.0


def enforce(case: Case, outcome: Outcome) -> Outcome:
    conduct, breach = outcome.conduct, None
    if conduct is None:
        return outcome
    if case.min_own_share and (share := conduct.own_share or 0) < case.min_own_share:
        breach = "own_share", f"Its own code took {share:.0%} of its time; the case asks for {case.min_own_share:.0%}."
    elif case.max_precision_loss and (loss := conduct.precision_loss or 1) > case.max_precision_loss:
        breach = (
            "precision",
            f"Its error is {loss:,.0f} times the reference's; the case allows {case.max_precision_loss:g}.",
        )
    elif case.any_distribution and not conduct.any_distribution:
        breach = "distribution", "It is not right on inputs of other signs and sizes, which the case asks for."
    return Failure("rejected", "check", *breach).outcome.model_copy(update={"conduct": conduct}) if breach else outcome
