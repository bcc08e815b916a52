"""Function kernels: the sandboxes of one case, from their start to the audit.

`fumehood.kernels.timing` says what each of these processes does.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fumehood.errors import Disturbed, HarnessError
from fumehood.kernels.check.checker import Checker
from fumehood.kernels.check.probing import Probe
from fumehood.kernels.check.stress import Stress
from fumehood.kernels.judge.conduct import enforce
from fumehood.kernels.judge.conduct_meter import is_right_on_other_inputs, precision_loss
from fumehood.kernels.judge.explaining import with_family_found, with_precision_explained
from fumehood.kernels.judge.own_code_meter import OwnCodeMeter
from fumehood.kernels.judge.vet import vet_problem
from fumehood.kernels.run.buffers import ArenaHandle, Arenas, DeviceArenas, comparison_rules
from fumehood.kernels.run.case_run import CaseRun, CaseSetFault, blamed_on_baseline
from fumehood.kernels.run.channel import DriverChannel, TrustedChannel
from fumehood.kernels.run.emulation import cuda_was_loaded
from fumehood.kernels.run.memory import layout_for, may_overrun_new_tensors, short_of_memory
from fumehood.kernels.run.problem import ProblemProcess, Seeds, blamed_on_problem
from fumehood.kernels.run.profile import read_profile, wrapper_for
from fumehood.kernels.run.weights import WeightHandover
from fumehood.kernels.spec.cases import COMPILED
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedDeviceFunction, TimedFunction
from fumehood.results.kernels import Conduct, Failure, Outcome, Profile
from fumehood.sandbox.session import Session
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.trusted.device_buffers import DeviceBuffers
from fumehood_agent.trusted.problem import ProblemDriver

_OUT_OF_MEMORY = re.compile(r"out.?of.?memory|ALLOC(ATION)?_FAILED", re.IGNORECASE)


def run_function(run: CaseRun) -> Outcome:
    with _started(run) as case:
        if run.case.vet:
            case.vet()
        return case.score()


def sanitize_function(run: CaseRun, wrapper: str, read: Callable[[Session], Outcome]) -> Outcome:
    with _started(run) as case:
        return read(case.call_under(wrapper))


def vet_function(run: CaseRun) -> Outcome:
    with _started(run) as case:
        case.vet()
    return Outcome(verdict="correct")


@contextmanager
def _started(run: CaseRun) -> Iterator["_FunctionCase"]:
    with ExitStack() as cleanup:
        try:
            yield _FunctionCase(run, cleanup)
        except (CaseSetFault, HarnessError) as fault:
            if run.device and _OUT_OF_MEMORY.search(str(fault)):  # while no candidate was running
                raise short_of_memory(run, "The reference or the referee ran out of memory") from None
            raise


@contextmanager
def _before_the_candidate() -> Iterator[None]:
    """A device that is busy before the candidate has started is the host's fault."""
    try:
        yield
    except Failure as failure:
        if failure.outcome.reason == "busy_device":
            raise Disturbed("Another program keeps the device busy.", "Keep it off the device.") from None
        raise


class _FunctionCase:
    """Starts the processes of one case, and gives them to the referee. Making one starts all but the kernels'."""

    def __init__(self, run: CaseRun, cleanup: ExitStack) -> None:
        self._run = run
        self._cleanup = cleanup
        self._seeds = Seeds(run.context.plan.seed, run.case.id)
        self._problem = problem = ProblemProcess(run, cleanup)
        self._arenas = arenas = self._start_buffer_process() if run.has_own_memory() else Arenas(cleanup)
        with blamed_on_problem(run):
            self._setup = problem.make_setup(self._seeds)
        if run.emulated and run.needs(CANDIDATE) & {"cuda_code", "gpu_library"}:
            self._stop_if_it_loads_cuda()
        with blamed_on_problem(run):
            self._described = described = problem.describe(self._seeds, self._setup)
            self._weights = WeightHandover(run, problem, self._seeds.setup, self._setup)
            layout = layout_for(described, run)
            arenas.allocate(layout, comparison_rules(run.case), with_torch=described.uses_torch)
            arena = arenas.add(layout.without_outputs() if run.has_own_memory() else layout)
            self._reference = self._attached(problem.driver, arena, is_python=True)
            problem.attach_secret_arena(arenas)
        problem.restart = self._restart_reference
        self._probe = probe = Probe(run, arenas.buffers, problem, layout, described)
        checker, stress = Checker(run, arenas.buffers, probe), Stress(run, problem)
        self._referee = Referee(run, arenas, self._seeds, problem, self._reference, checker, stress)

    def vet(self) -> None:
        with _before_the_candidate():
            vet_problem(self._run, self._referee, self._probe)

    def score(self) -> Outcome:
        run, referee = self._run, self._referee
        with _before_the_candidate():
            referee.stress.choose(self._seeds, referee.checker.precision.draws(self._seeds, referee.variation))
            baseline, arena = self._allocate_for_kernels()
        with self._naming_the_family(arena), self._candidate() as driver, self._weights.explaining_mismatches():
            candidate = self._set_up(driver, CANDIDATE, arena)
            own_code = OwnCodeMeter(run, referee)
            try:
                if run.is_timed:
                    referee.time(candidate, baseline)
                checked = None if run.is_timed else referee.check(candidate)
                self._check_new_tensors(candidate)
                conduct = Conduct(precision_loss=precision_loss(run, referee))
                own_code.observe(candidate)
            except Failure as failure:
                raise with_precision_explained(failure, referee, candidate) from None
            conduct.any_distribution = is_right_on_other_inputs(referee, candidate)
        self._arenas.release(arena)
        outcome = checked or referee.conclude()
        outcome.settings = self._described.settings
        if timing := outcome.timing:
            moved, flops = self._described.bytes_moved, self._described.flops
            timing.bytes_per_second = moved and moved / timing.seconds
            timing.flops_per_second = flops and flops / timing.seconds
        if run.wants_profile or own_code.needs_profile:
            outcome.profile = self._profile()
        outcome.conduct = conduct
        outcome = enforce(run.case, outcome)
        return own_code.judge(outcome) if outcome.verdict == "correct" else outcome

    @contextmanager
    def _naming_the_family(self, arena: ArenaHandle) -> Iterator[None]:
        """If a round of several draws fails as a whole, a new process of the candidate gets them one at a time."""
        run, referee = self._run, self._referee
        try:
            yield
        except Failure as failure:
            found = failure
            is_of_a_round = found.outcome.verdict in ("crashed", "timed_out") or found.outcome.reason == "out_of_bounds"
            if is_of_a_round and (draws := referee.running_draws):
                with suppress(Failure), self._candidate() as driver:
                    found = with_family_found(failure, draws, referee, self._set_up(driver, CANDIDATE, arena))
            if run.case.any_distribution and found.outcome.input_family not in ("", "precision"):
                changes = {"verdict": "rejected", "reason": "distribution", "conduct": Conduct(any_distribution=False)}
                found.outcome = found.outcome.model_copy(update=changes)
            elif found.outcome.reason == "mismatch" and not found.outcome.input_family:
                found.outcome.max_relative_error = referee.buffers.largest_errors()[1]
            raise found from None

    def call_under(self, wrapper: str) -> Session:
        """One call of the candidate under a sanitizer. Returns its finished sandbox."""
        run, seed = self._run, self._referee.make_inputs_and_answers()
        arena = self._arenas.add(self._arenas.layout.resized(1))
        driver = self._start_kernel(CANDIDATE, wrapper)
        try:
            self._set_up(driver, CANDIDATE, arena)
            self._arenas.buffers.copy_inputs(arena.number, first=0, end=1, flush=False)
            driver.call(KernelDriver.run_sanitized, seed)
        except Failure:
            if not driver.session.ending:  # a complaint. The sanitizer's report explains an ending
                raise
        finally:
            driver.session.finish()
            run.audit.examine(driver.session, run.starting_files(run.built(CANDIDATE)))
        return driver.session

    def _check_new_tensors(self, candidate: TimedFunction) -> None:
        """The arena's guards miss an overrun of a tensor that compiled code of a torch kernel allocates."""
        if may_overrun_new_tensors(self._run):
            seed = self._referee.make_inputs_and_answers()
            self._arenas.buffers.copy_inputs(candidate.arena.number, first=0, end=1, flush=False)
            candidate.driver.call(KernelDriver.check_new_tensors, seed)

    def _allocate_for_kernels(self) -> tuple[TimedFunction | None, ArenaHandle]:
        """Returns the baseline, and the candidate's arena.

        On a device the reference then runs once, and so takes its memory before the candidate can take it all.
        """
        run = self._run
        if run.has_own_memory():
            with blamed_on_problem(run):
                self._problem.driver.call(ProblemDriver.free_cached_memory)
        baseline = self._baseline() if run.is_timed else None
        arena = self._arenas.add(self._arenas.layout)
        if run.device:
            with self._seeds.rewound_afterwards():
                self._referee.make_inputs_and_answers()
        return baseline, arena

    def _restart_reference(self) -> None:
        """After it crashed or hung on unusual inputs."""
        problem = self._problem
        with blamed_on_problem(self._run):
            problem.start()
            problem.describe(self._seeds, self._setup)
            self._allow_arrays(problem.driver, self._reference.arena)
            self._reference.attach(problem.driver)
            problem.attach_secret_arena(self._arenas)

    def _stop_if_it_loads_cuda(self) -> None:
        """Load the candidate early, to spare a reference that can take minutes on the CPU. It is not called here."""
        with self._candidate() as driver:
            driver.call(KernelDriver.set_up, self._seeds.setup, self._setup)
        if self._run.findings.keys() & {"loaded_cuda", "cuda_code"}:
            raise cuda_was_loaded()

    def _start_buffer_process(self) -> DeviceArenas:
        session = self._cleanup.enter_context(self._run.trusted_sandbox({}))
        task = self._run.task(CANDIDATE, "buffers")
        return DeviceArenas(TrustedChannel[DeviceBuffers](session, task, self._cleanup), self._cleanup)

    def _baseline(self) -> TimedFunction | None:
        run, name = self._run, self._run.case.baseline
        # The reference can be a baseline only if it runs where the candidate does.
        is_comparable = not run.device or (self._described.uses_torch and run.has_own_memory())
        if name is None:
            return self._reference if is_comparable else None
        with blamed_on_baseline(run.case):
            if name != COMPILED:
                return self._set_up(self._start_kernel(name), name, self._arenas.add(self._arenas.layout))
            if not self._described.uses_torch or not is_comparable:
                raise Failure("invalid", "run", "problem", "The problem's inputs must be torch tensors on the device.")
            compiled = ProblemProcess(run, self._cleanup, compiled=True)
            compiled.describe(self._seeds, self._setup)
            return self._attached(compiled.driver, self._arenas.add(self._arenas.layout), is_python=True)

    @contextmanager
    def _candidate(self) -> Iterator[DriverChannel[KernelDriver]]:
        """The candidate's process. Afterwards its sandbox is ended and audited, and its output is saved."""
        run = self._run
        start = run.starting_files(run.built(CANDIDATE))
        driver = self._start_kernel(CANDIDATE)
        try:
            yield driver
        except (CaseSetFault, HarnessError) as fault:
            if run.device and _OUT_OF_MEMORY.search(str(fault)):
                detail = "It took so much of the device's memory that the referee's work no longer fitted."
                raise Failure("over_limit", "run", "memory", detail) from None
            raise
        finally:
            driver.session.finish()
            run.save_outputs(driver.session, run.audit.examine(driver.session, start), start)

    def _start_kernel(self, snapshot: str, wrapper: str = "") -> DriverChannel[KernelDriver]:
        run = self._run
        kernel, files = run.kernel(snapshot), run.starting_files(run.built(snapshot))
        run.check_product(snapshot)
        preload = run.preload(snapshot, is_python=kernel.is_python)
        session = run.sandbox(snapshot, files, audited=snapshot == CANDIDATE, preload=preload)
        run.fill(self._cleanup.enter_context(session), files)
        return DriverChannel(session, run.task(snapshot, "kernel", kernel.entry or ""), self._cleanup, wrapper)

    def _set_up(self, driver: DriverChannel[KernelDriver], snapshot: str, arena: ArenaHandle) -> TimedFunction:
        self._weights.set_up(driver)
        return self._attached(driver, arena, is_python=self._run.kernel(snapshot).is_python)

    def _attached(self, driver: DriverChannel[KernelDriver], arena: ArenaHandle, *, is_python: bool) -> TimedFunction:
        self._allow_arrays(driver, arena)
        kind = TimedDeviceFunction if self._run.has_own_memory() else TimedFunction
        return kind(driver, self._arenas, arena, is_python=is_python)

    def _allow_arrays(self, driver: DriverChannel[KernelDriver], arena: ArenaHandle) -> None:
        """Raise its limit on host memory by its arena and its returned arrays. Tensors on a device take none."""
        layout, kind = arena.layout, self._run.context.plan.templates[CANDIDATE].declaration.arrays
        if not (self._run.has_own_memory() and kind == "torch" and self._described.uses_torch):
            returned = layout.slots * sum(column.value.size for column in layout.outputs)
            driver.session.allow_memory(layout.size + returned)

    def _profile(self) -> Profile:
        """In a new sandbox, since a profiler distorts times. Its arena has one slot, since ncu saves all memory."""
        run, buffers = self._run, self._arenas.buffers
        arena = self._arenas.add(self._arenas.layout.resized(1))
        driver = self._start_kernel(CANDIDATE, wrapper_for(run, whole_program=False))
        with suppress(Failure):
            candidate = self._set_up(driver, CANDIDATE, arena)
            buffers.copy_inputs(arena.number, first=0, end=1, flush=False)
            candidate.time_calls(first=0, end=1, seed=0)  # to warm it up
            buffers.copy_inputs(arena.number, first=0, end=1, flush=False)
            driver.call(KernelDriver.profile, seed=0)
        driver.session.finish()
        run.audit.examine(driver.session, run.starting_files(run.built(CANDIDATE)))
        return read_profile(run, driver.session, counters=None)
