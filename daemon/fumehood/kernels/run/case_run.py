"""One case while a worker runs it: what function kernels and program kernels have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Literal

from fumehood.devices.device import Device
from fumehood.files.tree import Tree
from fumehood.kernels.audit.mentions import Data
from fumehood.kernels.audit.workspace import mapped
from fumehood.kernels.run import artifacts
from fumehood.kernels.run.build import Build
from fumehood.kernels.run.channel import MAIN_MODULE
from fumehood.kernels.run.context import Context
from fumehood.kernels.run.emulation import Findings, cannot_be_emulated, read_findings
from fumehood.kernels.run.endings import log_of
from fumehood.kernels.spec.cases import PUBLIC_FILE, Case
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.kernels.spec.snapshot import Kernel
from fumehood.results.kernels import Failure
from fumehood.sandbox.contract import Limits
from fumehood.sandbox.session import Session
from fumehood.text import printable
from fumehood_agent import findings
from fumehood_agent.driver.protocol import DriverTask
from fumehood_agent.needs import Need, wants_a_gpu

# A candidate is forked from the same warm parent as the trusted processes, so those import `trusted` after the fork.
PRELOADED = (MAIN_MODULE, "fumehood_agent.driver.python", "fumehood_agent.driver.setup", "numpy.random")


class CaseRun:
    """Makes a case's sandboxes, and gathers what its proof needs: the audit, the artifacts and vetting's findings.

    An argument `snapshot` is a key of the plan's snapshots: CANDIDATE, or a baseline's folder.
    """

    def __init__(self, context: Context, case: Case, builds: dict[str, Build]) -> None:
        self.context = context
        self.case = case
        self.builds = builds  # by snapshot. Vetting has none
        self.is_function = context.plan.kind_of(case) == "function"  # or else a program
        self.limits = case.over(context.plan.templates[CANDIDATE].declaration.case_limits)
        self.audit = context.audit(case.id, "run", self._supplied)
        self.artifacts: dict[str, str] = {}
        self.soundness: list[str] = []
        self.cores: list[int] = []
        self.shared_cores = False
        self.is_only_checked = False  # a second run of the case, of which only the verdict is kept
        self.device: Device | None = None
        self.findings: Findings = {}
        self._template = context.plan.templates[CANDIDATE].declaration
        self._inputs = context.plan.case_set.inputs_of(case)

    @property
    def is_timed(self) -> bool:
        has_a_clock = self.context.toolchains[CANDIDATE].times_functions or not self.is_function
        is_on_its_device = bool(self.device) or (self._template.device.cpu == "timed" and not self.emulated)
        return self.context.plan.timing != "none" and not self.is_only_checked and has_a_clock and is_on_its_device

    @cached_property
    def emulated(self) -> str | None:
        """The GPU that is emulated for this case, if its code wants one and there is none."""
        is_wanted = wants_a_gpu(self.needs(CANDIDATE)) or self._template.device.cpu == "untimed"
        return (self.context.toolchains[CANDIDATE].target or None) if is_wanted else None

    @property
    def emulation_command(self) -> str:
        """A shell command, after which each Python that starts emulates the GPU."""
        return f'export FUMEHOOD_EMULATION_SECONDS={self.limits.timeout} FUMEHOOD_WORKSPACE="$PWD"'

    @property
    def can_only_be_built(self) -> bool:
        """Whether it needs a GPU that this host neither has nor can emulate."""
        has_no_gpu = bool(self.context.toolchains[CANDIDATE].target)
        return has_no_gpu and (self._template.device.cpu == "build" or cannot_be_emulated(self.needs(CANDIDATE)))

    def needs(self, snapshot: str) -> set[Need]:
        build = self.builds.get(snapshot)
        return build.needs_of(self.context.plan.snapshots[snapshot], self.case.kernel) if build else set()

    @property
    def copies_results(self) -> bool:
        """Whether torch cannot allocate where the buffer process can read, so that results must be copied."""
        return self.context.toolchains[CANDIDATE].copies_results

    @property
    def is_quick(self) -> bool:
        return self.context.plan.timing == "quick"

    @property
    def has_events(self) -> bool:
        """Whether the device has a clock of its own. OpenCL has one even on the CPU."""
        device = self._template.device
        return bool(device.chip) and (bool(self.device) or not device.own_memory)

    @property
    def wants_profile(self) -> bool:
        return self.context.plan.profile and self.audit.is_clean and not (self.emulated or self.is_only_checked)

    @property
    def trusted_limits(self) -> Limits:
        """The case set's own code keeps the template's limits, or the case's where those are wider."""
        limits = self._template.case_limits
        return limits._replace(
            timeout=max(limits.timeout, self.limits.timeout),
            memory=max(limits.memory, self.limits.memory),
            disk=max(limits.disk, self.limits.disk),
        )

    @property
    def array_memory(self) -> int:
        """The bytes of the memory in which its arrays lie."""
        own = self.device.memory if self.device and self.has_own_memory() else 0
        return own or self.trusted_limits.memory

    def has_own_memory(self, snapshot: str = CANDIDATE) -> bool:
        """Whether arrays lie in the device's memory."""
        return self.device is not None and self.context.plan.templates[snapshot].declaration.device.own_memory

    def task(self, snapshot: str, role: Literal["kernel", "problem", "buffers"], entry: str = "") -> DriverTask:
        template = self.context.plan.templates[snapshot].declaration
        return DriverTask(
            role=role,
            entry=entry,
            chip=template.device.chip,
            arrays=template.arrays,
            own_memory=self.has_own_memory(snapshot),
            tf32=self.case.tf32,
            needs=sorted(self.needs(snapshot)) if role == "kernel" else [],
            emulation_seconds=self.limits.timeout if self.emulated else 0,
        )

    def preload(self, snapshot: str, *, is_python: bool) -> tuple[str, ...]:
        """What the warm parent imports. A C kernel gets only numpy, since other packages' libraries could clash."""
        packages = self.context.plan.templates[snapshot].declaration.preload if is_python else []
        return (*PRELOADED, *packages)

    def kernel(self, snapshot: str) -> Kernel:
        return self.context.plan.snapshots[snapshot].kernels[self.case.kernel]

    def built(self, snapshot: str) -> Tree:
        return self.builds[snapshot].tree

    def check_product(self, snapshot: str) -> None:
        file = self.kernel(snapshot).entry_file
        if file and file not in self.starting_files(self.built(snapshot)):
            raise Failure("build_failed", "build", "no_product", f"The build made no {file}, which `entry` names.")

    def starting_files(self, base: Tree) -> Tree:
        """The case's inputs replace whatever has their names."""
        taken = {PUBLIC_FILE, *self._inputs}
        return {path: entry for path, entry in base.items() if path.partition("/")[0] not in taken} | self._inputs

    def sandbox(
        self,
        snapshot: str,
        files: Tree,
        *,
        audited: bool,
        preload: tuple[str, ...] = (),
        limits: Limits | None = None,
    ) -> Session:
        audit = self.audit if audited else None
        limits = limits or self.limits
        return self.context.sandbox(snapshot, self.case.id, files, limits, audit, preload, self.device)

    def trusted_sandbox(self, files: Tree) -> Session:
        """For the problem's process or the buffer process."""
        preload = self.preload(CANDIDATE, is_python=True)
        return self.sandbox(CANDIDATE, files, audited=False, preload=preload, limits=self.trusted_limits)

    def fill(self, session: Session, files: Tree) -> None:
        session.workspace.fill(files, self.context.root.blobs)
        session.workspace.write(PUBLIC_FILE, self.case.public_json())

    def save_outputs(self, session: Session, files: Tree, started_with: Tree) -> None:
        """Save the output, and the plain files that the case made or changed. Links and the like are not saved."""
        root, self.findings = self.context.root, read_findings(session)
        if self.is_only_checked:
            return
        files = {path: entry for path, entry in files.items() if path != findings.FILE}
        for stream in ("stdout", "stderr"):
            (root.logs / f"{self.case.id}.{stream}").unlink(missing_ok=True)
        for stream, data in log_of(session).items():
            (root.logs / f"{self.case.id}.{stream}").write_bytes(data)
        is_too_much = session.finish().breach == "disk" or self.audit.is_unfinished
        made = {
            path: entry
            for path, entry in files.items()
            if entry.kind == "file" and entry != started_with.get(path) and printable(path) == path and not is_too_much
        }
        artifacts.save(session.workspace, made, root.cases / self.case.id)
        self.artifacts = {path: entry.content for path, entry in made.items()}

    def left_out(self, reason: str) -> "CaseSetFault":
        """Record that vetting found the case unsound. Returns the failure to raise."""
        self.soundness = [f"{reason[0].upper()}{reason[1:]}."]
        return CaseSetFault("unsound", f"It is unsound, and was left out: {reason}. To run it anyway, set vet = false.")

    def _supplied(self) -> Iterator[Data]:
        yield self.case.public_json()
        case_files = self.context.plan.case_set.tree
        for entry in (*self._inputs.values(), *(case_files[path] for path in self.case.expect.values())):
            if entry.kind == "file":
                with (
                    open(self.context.root.blobs.path(entry.content), "rb") as file,
                    mapped(file, entry.size) as data,
                ):
                    yield data


class CaseSetFault(Failure):
    """The problem file or the baseline failed. That says nothing about the candidate."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__("harness_error", "harness", reason, detail)


@contextmanager
def blamed_on_baseline(case: Case) -> Iterator[None]:
    """Turns a failure inside it into a fault of the case set."""
    try:
        yield
    except Failure as failure:
        if failure.outcome.reason == "busy_device":  # only the candidate can have left work on the device
            raise
        raise CaseSetFault(
            "baseline_failed", f"The baseline {case.baseline} failed. {failure.outcome.detail}"
        ) from None
