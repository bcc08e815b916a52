"""All that a worker needs to know of an evaluation. It is stored in the evaluation's root."""

from pydantic import ConfigDict

from fumehood.kernels.spec.cases import Case, CaseSet
from fumehood.kernels.spec.snapshot import KernelKind, Snapshot
from fumehood.options.common import SandboxKind
from fumehood.options.kernels import Options
from fumehood.sandbox.contract import Limits
from fumehood.sandbox.template import FrozenTemplate

CANDIDATE = ""  # the key of the submitted snapshot; a baseline's is its folder in the case set


class Plan(Options):
    """The submitter's options, and the frozen inputs."""

    # Only keys are cached while it is parsed: a few cached ids would keep the memory of all from being freed.
    model_config = ConfigDict(extra="ignore", strict=False, frozen=False, cache_strings="keys")

    # Options that are settled by now.
    seed: int
    sandbox: SandboxKind
    forbidden: list[str]  # the case set's and the daemon's too, each as given and with its links resolved

    chosen: list[str]  # the ids of the cases
    case_set: CaseSet
    snapshots: dict[str, Snapshot]  # empty for a vetting
    templates: dict[str, FrozenTemplate]  # by the same keys as `snapshots`. The candidate's is always there
    incomplete: str | None  # what the submitted snapshot lacks
    secret: bool  # whether the case set is registered, so that results must not reveal its answers
    ceiling: Limits | None  # the most that a case may ask for
    # Where these lay on the host, for the audit.
    state_paths: list[str]
    case_set_paths: list[str]
    snapshot_paths: list[str]
    waits_if_drained: bool = True  # not on a node of a cluster, where another can take the case

    def kind_of(self, case: Case) -> KernelKind:
        """By the case set, or else by the snapshot. `kernels.dispatch` handles a problem file that disagrees."""
        kernel = self.snapshots[CANDIDATE].kernels.get(case.kernel) if self.snapshots else None
        return self.case_set.kind_of(case) or (kernel.kind if kernel else "function")
