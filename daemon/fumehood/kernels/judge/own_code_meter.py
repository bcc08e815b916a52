"""Gathers the evidence of whose code does a correct function kernel's work. `own_code` decides from it."""

import statistics
import time
from contextlib import suppress
from typing import Annotated, TypeVar

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from fumehood.kernels.judge import own_code
from fumehood.kernels.judge.own_code import Dataflow, Finding, Sampled
from fumehood.kernels.run.case_run import CaseRun
from fumehood.kernels.run.emulation import USE_A_GPU
from fumehood.kernels.run.endings import failure_of
from fumehood.kernels.spec.plan import CANDIDATE
from fumehood.kernels.timing.referee import Referee
from fumehood.kernels.timing.timed_function import TimedFunction
from fumehood.results.kernels import Failure, Outcome
from fumehood_agent.driver.kernel import KernelDriver
from fumehood_agent.launches import Observer

_Reply = TypeVar("_Reply")

_SAMPLES_IN_A_ROUND = 150  # at the most
_SAMPLE_EVERY = 200e-6  # seconds, at the least
# For how many seconds further rounds are sampled while the answer is open, without and with a `min_own_share`.
_PATIENCE_SECONDS, _PATIENCE_FOR_A_RULE_SECONDS = 0.5, 5.0
_TRACE = TypeAdapter(dict[str, Annotated[FiniteFloat, Field(ge=0, le=1e6)]])
_DATAFLOW = TypeAdapter(Dataflow)


class OwnCodeMeter:
    """Call `observe` while the candidate runs, and `judge` once its outcome is known."""

    def __init__(self, run: CaseRun, referee: Referee) -> None:
        self._run = run
        self._referee = referee
        self._needs = run.needs(CANDIDATE)
        self._finding: Finding | None = None

    def observe(self, candidate: TimedFunction) -> None:
        """After the rounds that give its time, which sampling and tracing would distort."""
        if self._run.device:
            self._finding = self._on_device(candidate)
        elif self._run.emulated and "triton" in self._needs:
            flow = self._observed_call(candidate, "dataflow", _DATAFLOW)
            if flow is None:
                self._finding = Finding("unknown", "Its values could not be followed through torch and Triton.")
            else:
                self._finding = own_code.from_dataflow(flow) if flow.launched else self._on_cpu(candidate)
        else:
            self._finding = self._on_cpu(candidate)

    @property
    def needs_profile(self) -> bool:
        """Whether only the template's profiler can tell. It takes seconds, and so is the last resort."""
        return self._finding is None

    def judge(self, outcome: Outcome) -> Outcome:
        """The outcome has its `profile` if that was needed."""
        finding = self._finding or Finding("unknown", "No launch was seen on the device.")
        if self.needs_profile and (profile := outcome.profile):
            if profile.kernels:
                finding = self._from_launches({kernel.name: kernel.seconds for kernel in profile.kernels})
            elif profile.detail:
                finding = Finding("unknown", f"The profiler failed: see `fumehood probe`. {profile.detail[:500]}")
        if finding.whose == "library" and self._run.emulated and "not_compiled" in self._run.findings:
            finding = Finding("unknown", f"It uses torch.compile, which the emulation leaves out. {USE_A_GPU}")
        if not self._run.wants_profile:
            outcome = outcome.model_copy(update={"profile": None})
        return own_code.with_finding(outcome, finding, self._run.case.min_own_share)

    def _on_cpu(self, candidate: TimedFunction) -> Finding:
        run, referee, rule = self._run, self._referee, self._run.case.min_own_share
        has_torch = "torch" in run.preload(CANDIDATE, is_python=candidate.is_python)
        seen = Sampled(has_torch=has_torch, is_native=not candidate.is_python)
        seconds = statistics.median(candidate.samples) if candidate.samples else 0
        every = max(_SAMPLE_EVERY, min(candidate.samples, default=0) * candidate.calls / _SAMPLES_IN_A_ROUND)
        give_up = time.monotonic() + (_PATIENCE_FOR_A_RULE_SECONDS if rule else _PATIENCE_SECONDS)
        while True:
            candidate.sampled_round(referee.make_inputs_and_answers(candidate.calls), every)
            referee.checker.check(candidate.calls)
            seen.add_round(*candidate.session.places(), candidate.calls)
            if candidate.session.ending:
                raise failure_of(candidate.session, "run")
            finding = own_code.from_samples(seen, seconds * len(run.cores), rule)
            if finding.is_settled or time.monotonic() > give_up:
                return finding

    def _on_device(self, candidate: TimedFunction) -> Finding | None:
        run = self._run
        if not candidate.is_python and (linked := own_code.from_build(run.built(CANDIDATE), run.context.root.blobs)):
            return linked
        if not (seconds := self._observed_call(candidate, "trace", _TRACE)):
            return None
        finding = self._from_launches(seconds)
        # Beside a library's kernels, a Triton kernel may be only for show. Its time cannot tell.
        if finding.whose != "library" and (finding.share or 0) < 1 and "triton" in self._needs:
            flow = self._observed_call(candidate, "dataflow", _DATAFLOW)
            return self._from_launches(seconds, flow) if flow else finding
        return finding

    def _from_launches(self, seconds: dict[str, float], flow: Dataflow | None = None) -> Finding:
        files = list(own_code.files_of(self._run.built(CANDIDATE), self._run.context.root.blobs))
        idle = flow.idle if flow else ()
        return own_code.from_launches(seconds, files, idle, has_other_compiler="gpu_library" in self._needs)

    def _observed_call(self, candidate: TimedFunction, observer: Observer, reply: TypeAdapter[_Reply]) -> _Reply | None:
        """One call. It is not checked, so that no fault of an observer fails a kernel."""
        self._referee.make_inputs_and_answers()  # or reused memory could already hold what a kernel writes
        self._referee.buffers.poison_outputs(candidate.arena.number, 0, 1)
        self._referee.buffers.copy_inputs(candidate.arena.number, first=0, end=1, flush=False)
        with suppress(Failure, ValidationError):
            return reply.validate_python(candidate.driver.call(KernelDriver.observe_call, observer))
        return None
