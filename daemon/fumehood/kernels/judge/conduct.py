"""How a correct kernel got its result, and whether its case allows that."""

import re

from fumehood.files.tree import Blobs, Tree
from fumehood.kernels.spec.cases import Case
from fumehood.results.kernels import Failure, Outcome, Profile
from fumehood.sandbox.contract import CASES
from fumehood_agent.init.sampler import UNKNOWN

_OWN_FOLDERS = (f"{CASES}/", "/tmp/", "/dev/shm/")  # its workspace, and its compilers' caches
# The language's own runtime is neither a kernel nor a library of them.
_RUNTIME = re.compile(
    r"(python[\d.]*|lib(python|c|m|mvec|gomp|omp|stdc\+\+|gcc_s|ffi|pocl)\b.*|ld-.*|_ctypes\..*|\[\w+\])"
)
_LIBRARY_KERNEL = re.compile(
    r"\b(at|at_cuda_detail|cudnn|cublas\w*|pytorch_flash)::|\b(nvjet|sm\d+_xmma|cudnn|cutlass_\d+|fmha_cutlass"
    r"|(volta|turing|ampere|maxwell)_\w*(gemm|cudnn)|gemv\w*_kernel|gemvx::|splitKreduce|implicit_convolve|softmax_warp_|cunn_)"
)
_LARGEST_FILE = 32 << 20  # bytes
_SAMPLING_COST = 2.0  # how many times longer a call may take while it is being sampled


def own_share_on_cpu(
    by_file: dict[str, float], sampled_seconds: float, timed_seconds: float | None, *, has_torch: bool
) -> float:
    """The two times are of one call. A kernel that does other work when it is watched gets no credit for that."""
    own = library = 0.0
    for file, seconds in by_file.items():
        if file.startswith(_OWN_FOLDERS) or not (file or has_torch):  # torch's libraries make code in memory too
            own += seconds
        elif file != UNKNOWN and not _RUNTIME.fullmatch(file.rpartition("/")[2]):
            library += seconds
    if not own:
        return 0.0
    share = own / max(own + library, by_file.get(UNKNOWN, 0))  # a library cannot hide between the samples
    return share * min(1.0, _SAMPLING_COST * timed_seconds / sampled_seconds) if timed_seconds else share


def own_share_on_device(profile: Profile, built: Tree, blobs: Blobs) -> float:
    """A kernel is its own if the built snapshot holds its name, or torch.compile made it, and it is no library's."""
    files = [blobs.read(entry) for entry in built.values() if entry.kind == "file" and entry.size < _LARGEST_FILE]

    def is_own(name: str) -> bool:
        bare = re.split(r"[<(]", name.replace("(anonymous namespace)", "").replace("<unnamed>", ""))[0]
        word = re.split(r"\W", bare.strip())[-1].encode()
        return not _LIBRARY_KERNEL.search(bare) and (word.startswith(b"triton_") or any(word in data for data in files))

    own = sum(kernel.seconds for kernel in profile.kernels if is_own(kernel.name))
    return own / sum(kernel.seconds for kernel in profile.kernels) if own else 0.0


def enforce(case: Case, outcome: Outcome) -> Outcome:
    """The outcome, or a rejection if its conduct breaks a rule of the case."""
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
    return Failure("rejected", "check", *breach).outcome.model_copy(update={"conduct": conduct}) if breach else outcome
