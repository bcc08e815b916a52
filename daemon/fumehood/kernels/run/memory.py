"""The layout of a case's arenas: how many calls a round has room for, the device memory that takes, and its checks."""

from functools import partial
from typing import NamedTuple

from fumehood.kernels.run.case_run import CaseRun, CaseSetFault
from fumehood.kernels.run.problem import Description, MemoryUse
from fumehood.kernels.spec.cases import Case
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.results.kernels import Failure
from fumehood.text import size
from fumehood_agent.driver.protocol import DtypeRule, Layout, Strictness, Value

CHECKED_CALLS = 32  # the most in a round that is not timed
_MOST_CALLS, _MOST_HOST_BYTES = 4096, 64 << 20
_PROCESS_BYTES = 1 << 30  # of a device, for a context, its libraries and a cache flush; or for the comparison
_HEAP_SLACK_BYTES = 128 << 20
_MARGIN_BYTES = 2 << 30  # left outside all heaps, for libraries' workspaces and a kernel's own allocations
_USE_A_LARGER_DEVICE = "Use a larger device, or smaller sizes."


class Demand(NamedTuple):
    """What a case asks of a device. All sizes are in bytes, for one call."""

    inputs: int
    outputs: int
    use: MemoryUse
    kernels: int  # the candidate, and a baseline that is not the reference
    memory: int  # the device's

    def heap(self, slots: int) -> int:
        """The heap that a kernel needs in a round of so many calls, if it allocates as the reference does."""
        # The results of earlier calls stay, each may be copied once, and torch's segments waste up to a third.
        slack = min(_HEAP_SLACK_BYTES, self.memory // 64)
        return max(self.use.scratch, self.outputs) + 3 * self.outputs * (slots - 1) + slack

    def total(self, slots: int) -> int:
        """Of all the case's processes together."""
        process, use = min(_PROCESS_BYTES, self.memory // 32), self.use
        arrays = (self.inputs + self.outputs) * slots
        buffers = arrays + self.outputs * slots + 2 * process  # the inputs, the answers, and the results to check
        reference = self.inputs * slots + max(use.drawn, self.heap(slots)) + use.resident + process
        return buffers + reference + self.kernels * (arrays + self.heap(slots) + use.resident + process)

    @property
    def slots(self) -> int:
        """The calls in a round: more than one only while a quarter of the memory stays free."""
        slots = _MOST_CALLS
        while slots > 1 and self.total(slots) > self.memory * 3 // 4:
            slots = slots * 9 // 10
        return slots


def layout_for(described: Description, run: CaseRun) -> Layout:
    """The layout of the candidate's arena."""
    inputs, outputs = ([Value(*fields) for fields in part] for part in (described.inputs, described.outputs))
    if not any(value.size for value in outputs):
        raise Failure("invalid", "run", "problem", "reference() returns nothing to compare.")
    layout = partial(Layout, inputs, outputs, strictness=_strictness(run.case, described))
    given, returned = (sum(value.stride for value in values) for values in (inputs, outputs))
    if not run.has_own_memory():
        if given + returned > run.array_memory:
            raise Failure("over_limit", "run", "memory", "Its arrays are larger than the memory limit.")
        return layout(max(1, min(_MOST_CALLS, _MOST_HOST_BYTES // (given + returned))))
    kernels = 2 if run.case.baseline and run.is_timed else 1
    demand = Demand(given, returned, described.memory, kernels, run.array_memory)
    slots = demand.slots if run.is_timed else min(demand.slots, CHECKED_CALLS)
    if (spare := demand.memory - demand.total(slots)) < 0:
        parts = f"inputs of {size(given)}, outputs of {size(returned)} and scratch of {size(described.memory.scratch)}"
        raise short_of_memory(run, f"With {parts}, it needs {size(demand.total(slots))}")
    uses_torch = described.uses_torch or run.context.plan.templates[CANDIDATE].declaration.arrays == "torch"
    if not uses_torch or run.copies_results:
        return layout(slots)
    # A result that does not fit has to be copied, so a kernel gets much more than the reference, if possible.
    extra = min((spare - min(spare // 2, _MARGIN_BYTES)) // kernels, 3 * demand.heap(1))
    return layout(slots, demand.heap(slots) + extra)


def _strictness(case: Case, described: Description) -> Strictness:
    """Other benchmarks' own evaluators fail on any other dtype, so an imported case does under either rules."""
    dtypes: DtypeRule = "exact" if case.is_imported else "or_double" if case.vet else "kind"
    return Strictness(guards=case.vet, dtypes=dtypes, plain_outputs=tuple(described.plain_outputs))


def may_overrun_new_tensors(run: CaseRun) -> bool:
    """Whether the candidate has compiled code that torch allocates for. Triton's interpreter checks its own stores."""
    compiled = {"extension"} if run.emulated else {"extension", "triton", "cuda_code", "gpu_library"}
    is_torch = run.context.plan.templates[CANDIDATE].declaration.arrays == "torch" and run.kernel(CANDIDATE).is_python
    return run.case.vet and is_torch and not compiled.isdisjoint(run.needs(CANDIDATE))


def short_of_memory(run: CaseRun, need: str) -> CaseSetFault:
    assert run.device is not None
    detail = f"{need}, and the {run.device.name} has {size(run.array_memory)}. {_USE_A_LARGER_DEVICE}"
    return CaseSetFault("device_memory", detail)
