"""What to know before believing that solutions failed. No verdict depends on any of it."""

import re
from collections.abc import Iterator

from fumehood.importers.choices import shortlist
from fumehood.importers.translation import Translation
from fumehood.results.kernels import Result

_CUDA = re.compile(rb"__global__|cuda_sources|\.cuda\(\)")
_MISSING_MODULE = re.compile(r"No module named '(\w+)")


def remarks_on(result: Result, made: Translation) -> Iterator[str]:
    failed = [case for case in result.cases if case.verdict not in ("correct", "harness_error")]
    if refuted := [case.id for case in failed if case.id in made.passed_before]:
        yield f"These passed the benchmark's own harness, and not this one: {shortlist(refuted)}."
    with_cuda = [kernel for kernel in {c.kernel for c in failed} if _CUDA.search(made.solutions.get(kernel, b""))]
    if with_cuda and not any(case.device for case in result.cases):
        yield f"No case ran on a GPU, and these hold CUDA code: {shortlist(sorted(with_cuda))}."
    if modules := sorted({name for case in result.cases for name in _MISSING_MODULE.findall(case.detail)}):
        yield f"The template lacks {shortlist(modules)}. To provide a module, see Packages in docs/importing.md."
