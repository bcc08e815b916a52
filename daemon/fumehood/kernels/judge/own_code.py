"""Decides from evidence whether a correct kernel's own code did its work, and whether its case allows the answer.

`own_code_meter` gathers the evidence.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from fumehood.files.tree import Blobs, Tree
from fumehood.kernels.run.emulation import USE_A_GPU, unchecked
from fumehood.results.kernels import Conduct, Failure, Outcome, WhoseCode
from fumehood.results.rates import wilson
from fumehood.sandbox.contract import CASES
from fumehood_agent.init.sampler import UNKNOWN, WRITABLE, Places

_MOSTLY = 0.5  # of the time: from here on it is `own`
_HARDLY = 0.01  # below this it is `library`: a binding, or a launch for show

_OWN_FOLDERS = (f"{CASES}/", "/tmp/", "/dev/shm/")  # its workspace, and its compilers' caches
# The language's own runtime is neither a kernel nor a library of them.
_RUNTIME = re.compile(
    r"(^|/)(python[\d.]*|lib(python[\d.]*|c|m|mvec|gomp|omp|stdc\+\+|gcc_s|ffi|pocl|dl|rt|pthread|util)[.-][^/]*|ld-[^/]*"
    r"|lib-dynload/[^/]*|\[\w+\])$"
)
# The libraries that the driver and Python's own modules have loaded before any kernel.
_DRIVER_FILES = re.compile(r"/(numpy|ml_dtypes)[/.]|/lib(z|bz2|lzma|crypto|ssl|expat|uuid)[.-]")
_FEWEST_SAMPLES, _SAMPLES_FOR_A_RULE, _SAMPLES_FOR_NONE = 10, 50, 100  # to give a share, to pass a rule, to say 0%
_CERTAIN = 3.0  # standard deviations by which a share must miss a rule
_SAMPLING_COST = 2.0  # how many times longer a call may take while it is being sampled
# The CPU seconds that are no work on the problem: allocating and passing arrays, waking up, and being stopped.
_CALL_OVERHEAD, _ROUND_OVERHEAD, _SAMPLE_OVERHEAD = 20e-6, 300e-6, 100e-6
_ROUNDING = 1e-6  # seconds

_LIBRARY_KERNEL = re.compile(
    r"\b(at|at_cuda_detail|cudnn|cublas\w*|pytorch_flash)::|\b(nvjet|sm\d+_xmma|cudnn|cutlass_\d+|fmha_cutlass"
    r"|(volta|turing|ampere|maxwell)_\w*(gemm|cudnn)|gemv\w*_kernel|gemvx::|splitKreduce|implicit_convolve|softmax_warp_|cunn_)"
)
# cuBLAS has kernels with common names, such as `dot_kernel`. Their arguments have its private types, which lack `_t`.
_CUBLAS_TEMPLATE = re.compile(r"cutlass::Kernel\d*<cutlass_\d+_|[<(,] ?cublas[A-Z][A-Za-z\d]*\b")
_DEVICE_LIBRARY = re.compile(rb"cublas|cudnn|cufft|cusparse|cusolver|cutensor|libtorch|clblas", re.IGNORECASE)
_LARGEST_FILE = 32 << 20  # bytes
_SMALL_KERNEL_SECONDS = 10e-6  # on a device. A launch that takes longer has had data to work on


class Finding(NamedTuple):
    whose: WhoseCode
    evidence: str  # a sentence: how that is known, or why it is not
    share: float | None = None  # of its time, in code of its own
    most_share: float = 1.0  # the largest share that the evidence allows
    is_settled: bool = True  # False if more samples could change it


@dataclass
class Sampled:
    """What the agent has seen in the sampled rounds so far, by the kind of code: own, library, runtime or unseen."""

    has_torch: bool
    is_native: bool
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(("own", "library", "runtime", "unseen"), 0))
    samples: Counter[str] = field(default_factory=Counter)
    loaded: set[str] = field(default_factory=set)  # the kinds that it has mapped, besides what the driver needs
    used: float = 0  # CPU seconds of the threads that outlived their round, whether sampled or not
    has_ended_thread: bool = False  # one was sampled and then ended, as a child process does, and its code is not known
    rounds: int = 0
    calls: int = 0

    def add_round(self, places: Places, used: float, calls: int) -> None:
        for file, (seconds, samples) in places.items():
            kind = self._kind_of(file)
            self.seconds[kind] += seconds
            self.samples[kind] += samples
            if kind == "own" or samples or not _DRIVER_FILES.search(file):
                self.loaded.add(kind)
        self.has_ended_thread |= sum(seconds for seconds, _ in places.values()) > used + _ROUNDING
        self.used, self.rounds, self.calls = self.used + used, self.rounds + 1, self.calls + calls

    @property
    def overhead(self) -> float:
        return _CALL_OVERHEAD * self.calls + _ROUND_OVERHEAD * self.rounds

    def _kind_of(self, file: str) -> str:
        if file == WRITABLE:  # oneDNN leaves the code that it makes writable; LLVM, and so numba, does not
            return "library" if self.has_torch else "own"
        if file.startswith(_OWN_FOLDERS) or not file:
            return "own"
        return "unseen" if file == UNKNOWN else "runtime" if _RUNTIME.search(file) else "library"


def from_samples(seen: Sampled, call_seconds: float | None, rule: float | None) -> Finding:
    """`call_seconds` is the most CPU time that a call can have used when it was not sampled."""
    own, library, unseen = seen.seconds["own"], seen.seconds["library"], seen.seconds["unseen"]
    count, overhead = seen.samples["own"] + seen.samples["library"], seen.overhead
    is_mostly_unseen = unseen > own + library + overhead  # a library cannot hide between the samples
    if "own" not in seen.loaded and not (is_mostly_unseen and seen.has_ended_thread):
        return Finding("library", "It loaded no machine code of its own.", 0.0, 0.0)
    if is_mostly_unseen:
        why = "Most of its time went to system calls, or to processes that ended."
        return Finding("unknown", why, is_settled=seen.samples["unseen"] >= _SAMPLES_FOR_A_RULE)
    allowed = _SAMPLING_COST * (call_seconds or 0) * seen.calls + overhead + _SAMPLE_OVERHEAD * seen.samples.total()
    if call_seconds and seen.used > allowed:
        return _unsettled("It did more work while it was sampled than while it was not.")
    if seen.is_native and _leaves_only_its_own(seen):
        return Finding("own", "It is compiled code, and no sample found it in a library.", 1.0)
    if count < _FEWEST_SAMPLES or not own + library:
        return _unsettled("Too few samples found it at work. It may be too small, or the host too busy.")
    share = own / (own + library)
    # Even a kernel that is all its own spends time in numpy or torch, to get its arrays.
    beyond_overhead = own / (own + library - overhead) if library > overhead else 1.0
    if share < _MOSTLY <= beyond_overhead:
        why = "It is too small to tell a library's work from the cost of a call. Use a larger size."
        return Finding("unknown", why, is_settled=count >= _SAMPLES_FOR_A_RULE)
    whose = _whose(share, does_work=share >= _HARDLY and seen.samples["own"] > 1)
    if whose == "library" and count < _SAMPLES_FOR_NONE:
        return _unsettled(
            "Too few samples were taken to find a small part of its own.", wilson(share, count, _CERTAIN)[1]
        )
    most = wilson(beyond_overhead, count, _CERTAIN)[1]
    is_settled = not rule or most < rule or (share >= rule and count >= _SAMPLES_FOR_A_RULE)
    return Finding(whose, "Its threads were sampled from outside.", share, most, is_settled)


def _leaves_only_its_own(seen: Sampled) -> bool:
    """For compiled code, which can be so quick that the samples find only the driver that calls it."""
    elsewhere = seen.samples["own"] + seen.samples["runtime"]
    if "library" in seen.loaded:
        return not seen.samples["library"] and elsewhere >= _SAMPLES_FOR_A_RULE
    return bool(elsewhere) or seen.used < seen.overhead


def _unsettled(why: str, most_share: float = 1.0) -> Finding:
    return Finding("unknown", why, most_share=most_share, is_settled=False)


def _whose(share: float, *, does_work: bool) -> WhoseCode:
    return "own" if share >= _MOSTLY else "mixed" if does_work else "library"


class Dataflow(BaseModel):
    """What `fumehood_agent.dataflow` found. The lists hold the names of Triton kernels."""

    launched: list[str]
    computed: list[str]  # whose arithmetic reached the result
    copied: list[str]  # that only moved values on their way there
    library: bool  # whether torch's arithmetic reached it

    @property
    def idle(self) -> set[str]:
        """Those that did none of the work. Moving values is the work if torch computes nothing, as in a transpose."""
        return set(self.launched).difference(self.computed, () if self.library else self.copied)


def from_dataflow(flow: Dataflow) -> Finding:
    """For an emulated GPU, whose times say nothing of a real one's."""
    if flow.idle == set(flow.launched):
        return Finding("library", "Its Triton kernels only copy, or their results are not used.", 0.0, 0.0)
    if flow.library:
        return Finding(
            "mixed", f"Its Triton kernels and torch each computed a part. Their shares take a GPU. {USE_A_GPU}"
        )
    return Finding("own", "Its Triton kernels computed the result, and torch no part of it.", 1.0)


def from_launches(
    seconds: Mapping[str, float], files: list[bytes], idle: Collection[str] = (), *, has_other_compiler: bool = False
) -> Finding:
    """From each kernel's `seconds` on a device. Its own are those that its `files` name, or that torch.compile made.

    `idle` ones did none of the work. Another compiler, such as TileLang, gives kernels names that no file holds.
    """
    own = unclear = 0.0
    for name, spent in seconds.items():
        bare = _without_brackets(name)
        word = re.split(r"\W", bare.strip())[-1].encode()
        if name in idle or _LIBRARY_KERNEL.search(bare) or _CUBLAS_TEMPLATE.search(name):
            continue
        if word and (word.startswith(b"triton_") or any(word in data for data in files)):
            own += spent
        elif has_other_compiler:
            unclear += spent
    if not (total := sum(seconds.values())):
        return Finding("unknown", "No launch was seen on the device.")
    share, most = own / total, (own + unclear) / total
    whose = _whose(share, does_work=share >= _HARDLY or own >= _SMALL_KERNEL_SECONDS)
    if whose == "library" and unclear:
        return Finding("unknown", "It launched kernels that are neither named in its files nor known.", None, most)
    return Finding(whose, "Its launches on the device were timed in its sandbox.", share, most)


def _without_brackets(name: str) -> str:
    """A C++ name without arguments, so that it ends in the function's. Its return type can have arguments too."""
    kept, parentheses, angles = [], 0, 0
    for character in name:
        if character in "()":
            parentheses += 1 if character == "(" else -1
        elif character in "<>" and not parentheses:  # within them it may be a comparison
            angles += 1 if character == "<" else -1
        elif not (parentheses or angles):
            kept.append(character)
    return "".join(kept)


def from_build(built: Tree, blobs: Blobs) -> Finding | None:
    """For compiled code on a device. None if it may call a library, so that only its launches can tell."""
    has_large_file = any(entry.kind == "file" and entry.size >= _LARGEST_FILE for entry in built.values())
    if has_large_file or any(
        data.startswith(b"\x7fELF") and _DEVICE_LIBRARY.search(data) for data in files_of(built, blobs)
    ):
        return None
    return Finding("own", "It is compiled code that names no library of kernels.", 1.0)


def files_of(built: Tree, blobs: Blobs) -> Iterator[bytes]:
    return (blobs.read(entry) for entry in built.values() if entry.kind == "file" and entry.size < _LARGEST_FILE)


def with_finding(outcome: Outcome, finding: Finding, rule: float | None) -> Outcome:
    """Adds the finding to a correct outcome, and applies the case's `min_own_share`.

    Only evidence rejects. Without it the case is `unchecked`, which is not correct either.
    """
    found = {"whose_code": finding.whose, "own_share": finding.share, "own_code_evidence": finding.evidence}
    conduct = (outcome.conduct or Conduct()).model_copy(update=found)
    if rule and finding.most_share < rule:
        share = f"at most {finding.most_share:.0%}" if finding.share is None else f"{finding.share:.0%}"
        detail = f"Its own code took {share} of its time; the case asks for {rule:.0%}. {finding.evidence}"
        outcome = Failure("rejected", "check", "own_share", detail).outcome
    elif rule and (finding.share or 0) < rule:
        detail = (
            f"It is right, but whether {rule:.0%} of its time is in its own code cannot be told. {finding.evidence}"
        )
        outcome = unchecked("own_share", detail, "check").outcome
    return outcome.model_copy(update={"conduct": conduct})
