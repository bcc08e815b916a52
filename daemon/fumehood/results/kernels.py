"""The results of a kernel evaluation."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, get_args

from pydantic import Field, FiniteFloat, JsonValue

from fumehood.errors import InputError
from fumehood.results.common import FORMAT, BaseRecord, EvaluationState, Host, Model, Source, Standing, Tally, Text
from fumehood.results.fast_tally import FastTally
from fumehood.text import printable

Verdict = Literal[
    "correct",
    "wrong",
    "invalid",
    "build_failed",
    "crashed",
    "timed_out",
    "over_limit",
    "rejected",
    "contaminated",
    "unchecked",
    "harness_error",
]
UNDECIDED: tuple[Verdict, ...] = ("unchecked", "harness_error")  # these say nothing against the candidate
Stage = Literal["snapshot", "build", "run", "check", "audit", "harness"]
StopReason = Literal["repeats", "precision", "budget", "most_samples", "quick"]
# Who did the work: its own code took half of the time or more, a smaller part, or none; or that could not be told.
WhoseCode = Literal["own", "mixed", "library", "unknown"]
ARTIFACTS = "artifacts/"  # the prefix of a case's file that it made, as opposed to one of its logs
ForbiddenType = Literal["other_case", "communication", "external_data", "reference_answers"]


class Failure(Exception):
    """Ends a case with a verdict other than `correct`."""

    def __init__(
        self, verdict: Verdict, stage: Stage, reason: str, detail: str, max_error: float | None = None
    ) -> None:
        super().__init__(verdict, stage, reason, detail, max_error)
        self.outcome = Outcome(
            verdict=verdict, stage=stage, reason=reason, detail=printable(detail), max_error=max_error
        )


class Measurement(Model):
    seconds: float
    interval: tuple[float, float]
    confidence: float  # of the interval: 95% or more from six samples up
    samples: list[float]
    calls_per_round: int = 1
    device_seconds: float | None = None  # by the device's own events, which the measured process records
    # Why `seconds` is only a bound, if it is: a candidate took at most that long, and a baseline at least.
    bound: Literal["", "resolution", "copied_results"] = ""


class Timing(Measurement):
    method: Literal["referee", "referee_device", "agent"]
    stopped_by: StopReason
    dropped_rounds: int = 0  # that other work disturbed, and that were repeated
    cores: int
    shared_cores: bool = False
    baseline: Measurement | None = None
    speedup_interval: tuple[float, float] | None = None
    empty_round_seconds: float | None = None
    empty_call_seconds: float | None = None
    overhead_explains_speedup: bool = False
    is_no_speedup: bool = False  # noise or that overhead explains its speedup, which is then scored as at most 1
    resolution_seconds: float | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None

    @property
    def has_a_bound(self) -> bool:
        """Whether the candidate's or the baseline's time is only a bound. The speedup is then a lower bound."""
        return bool(self.bound or (self.baseline and self.baseline.bound))


class DeviceUse(Model):
    """The accelerator that a case ran on, and its clocks during the run."""

    id: Text
    name: Text
    driver: Text = ""
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    clock_locked: bool = False
    power_capped: bool = False
    throttled: bool = False  # in every attempt, so the time that is shown was slowed
    repeated: list[Text] = Field(default_factory=list)  # why each earlier attempt was dropped


class KernelProfile(Model):
    """One kernel's launches in one call. The occupancy and throughputs are shares of the device's peak, from 0 to 1."""

    name: Text = Field(max_length=1000)
    launches: int = Field(1, ge=1, lt=2**31)
    seconds: FiniteFloat = Field(ge=0)
    occupancy: FiniteFloat | None = None
    memory_throughput: FiniteFloat | None = None
    compute_throughput: FiniteFloat | None = None


class Profile(Model):
    """A profiler's figures. They come from the candidate's sandbox, so they are advice, and no part of a score."""

    tool: Text
    detail: Text = ""  # why there are no figures
    kernels: list[KernelProfile] = Field(default_factory=list)
    counters: dict[Text, FiniteFloat] = Field(default_factory=dict)


class Sanitized(Model):
    """What `--sanitize` did with a case that was otherwise correct. A finding is in the case's verdict."""

    tool: Text  # empty if the template has none
    ran: bool
    detail: Text = ""  # why it did not


class Conduct(Model):
    """How a correct kernel got its result. The case set decides what is allowed."""

    own_share: float | None = None  # of its time, in code of its own and not a library's
    precision_loss: float | None = None  # its error against a float64 run, over the reference's own
    any_distribution: bool | None = None  # whether it is also right on inputs of other signs and sizes
    whose_code: WhoseCode | None = None
    own_code_evidence: Text = ""  # how `whose_code` is known, or why it is not


class Emulation(Model):
    """The case ran on the CPU in place of a GPU, and so has no time."""

    target: Text  # such as sm_90
    interpreted: list[Text] = Field(default_factory=list)  # the kernels that Triton's interpreter ran


class Outcome(Model):
    verdict: Verdict
    seconds: float | None = None
    speedup: float | None = None
    # What a busy host kept from being measured: its time, or its time and its speedup. `detail` says more.
    withheld: Literal["", "time", "speedup"] = ""
    detail: Text = ""
    stage: Stage = "check"
    reason: str = ""
    max_error: float | None = None
    max_relative_error: float | None = None
    input_family: str = ""  # the family of stress inputs on which it failed, if it was one
    passes_own_rules: bool | None = None  # of an imported case that failed: whether the benchmark's rules pass it
    timing: Timing | None = None
    device: DeviceUse | None = None
    emulation: Emulation | None = None
    settings: dict[Text, Text] = Field(default_factory=dict)  # such as TF32, as they were pinned
    profile: Profile | None = None
    sanitized: Sanitized | None = None
    conduct: Conduct | None = None
    soundness: list[Text] = Field(default_factory=list)  # what was unsound in its problem, and what was done

    @property
    def has_failed(self) -> bool:
        return self.verdict not in ("correct", *UNDECIDED)

    @property
    def scored_speedup(self) -> float | None:
        """The speedup for a score or a reward. One that noise or the cost of a call explains is at most 1."""
        return min(self.speedup, 1.0) if self.speedup and self.timing and self.timing.is_no_speedup else self.speedup

    def is_faster_than(self, p: float) -> bool:
        """Every speedup is above 0, so fast_0 is the correct rate, whether or not the cases were timed.

        For any other p, a speedup that is withheld does not count, and one within noise is at most 1.
        """
        return self.verdict == "correct" and (p == 0 or (self.scored_speedup or 0) > p)

    @property
    def whose_code(self) -> WhoseCode | None:
        """None unless it is a correct function kernel."""
        return self.conduct.whose_code if self.conduct and self.verdict == "correct" else None

    @property
    def is_rejected_for_tf32(self) -> bool:
        return (self.verdict, self.reason) == ("rejected", "tf32")


class _Identity(Model):
    id: str
    kernel: Text = ""
    params: dict[str, JsonValue] = Field(default_factory=dict)


class CaseResult(Outcome, _Identity):
    witnessed: bool = True
    host: Text = ""  # the name of the host that ran it; empty if nothing had to run


class Contamination(Model):
    """A forbidden path that a workspace tried to reach, or that one of its artifacts mentions."""

    workspace: str
    path: Text
    type: ForbiddenType
    evidence: Literal["access", "artifact"]
    time: str
    stage: Literal["snapshot", "build", "run"] = "run"
    found_in: Text = ""  # for an artifact: the file, stdout or stderr


class Summary(Model):
    cases: int = 0
    scored: int = 0
    correct: int = 0
    skipped: int = 0
    unsound: int = 0  # how many of the harness errors are cases left out because their problem is unsound
    correct_rate: float | None = None
    withheld: int = 0  # correct cases whose time is withheld
    geomean_speedup: float | None = None  # of `scored_speedup`. None if one is withheld, since it may be the lowest
    verdicts: dict[Verdict, int] = Field(default_factory=dict)
    witnessed: bool = True
    seconds: float = 0.0
    fast_p: dict[str, float] = Field(default_factory=dict)  # by p, such as "1"
    own_fast_p: dict[str, float] = Field(default_factory=dict)  # of only those whose code is `own` or `mixed`
    whose_code: dict[WhoseCode, int] = Field(default_factory=dict)  # of the correct function cases
    tf32: int = 0  # how many of the rejected cases used TF32
    pass_own_rules: int = 0  # how many of the failures an imported benchmark's own rules would have passed

    @property
    def faults(self) -> int:
        """The harness errors that running again might fix."""
        return self.verdicts.get("harness_error", 0) - self.unsound

    @property
    def is_unchecked(self) -> bool:
        """Whether it would take a GPU to say more: some case is unchecked, and none has failed."""
        return "unchecked" in self.verdicts and self.verdicts.keys() <= {"correct", *UNDECIDED}


class Finished(Model):
    """A finished case: a line of results.jsonl."""

    event_field: ClassVar[str] = "finished"  # the field of an `Event` that carries it

    position: int  # in the case set's order
    result: CaseResult
    contamination: list[Contamination] = Field(default_factory=list)

    @property
    def is_correct(self) -> bool:
        return self.result.verdict == "correct"


class KernelTally:
    """Adds up finished cases into a summary."""

    def __init__(self) -> None:
        self._fast = FastTally()
        self._whose_code: Counter[WhoseCode | None] = Counter()
        self._tf32 = self._pass_own_rules = 0
        self._verdicts: Counter[Verdict] = Counter()
        self.count = 0
        self._log_speedups = 0.0
        self._speedups = self._unsound = 0
        self._withheld: Counter[str] = Counter()
        self._witnessed = True

    def add(self, entry: Finished) -> None:
        case = entry.result
        self.count += 1
        self._verdicts[case.verdict] += 1
        self._witnessed &= case.witnessed
        self._unsound += case.reason == "unsound"
        self._fast.add(case.is_faster_than, case.whose_code, is_timed=bool(case.timing or case.withheld))
        self._whose_code[case.whose_code] += 1
        self._tf32 += case.is_rejected_for_tf32
        self._pass_own_rules += bool(case.passes_own_rules)
        self._withheld[case.withheld] += 1
        if speedup := case.scored_speedup:
            self._log_speedups += math.log(speedup)
            self._speedups += 1

    @property
    def has_failure(self) -> bool:
        return bool(self._verdicts.keys() - {"correct", *UNDECIDED})

    def summary(self, total: int, seconds: float, is_done: bool = False) -> Summary:
        """A harness error is in no rate. Every other case is in the denominator, a contaminated or `skipped`
        one too: neither peeking nor failing early may raise a score."""
        counts, skipped = self._verdicts, total - self.count if is_done else 0
        scored = counts.total() - counts["harness_error"] + skipped
        has_mean = self._speedups and not self._withheld["speedup"]
        fast_p, own_fast_p = self._fast.shares(scored)
        return Summary(
            cases=total,
            scored=scored,
            correct=counts["correct"],
            skipped=skipped,
            unsound=self._unsound,
            correct_rate=counts["correct"] / scored if scored else None,
            withheld=self._withheld["time"] + self._withheld["speedup"],
            geomean_speedup=math.exp(self._log_speedups / self._speedups) if has_mean else None,
            verdicts={verdict: counts[verdict] for verdict in get_args(Verdict) if counts[verdict]},
            witnessed=self._witnessed,
            seconds=round(seconds, 3),
            fast_p=fast_p,
            own_fast_p=own_fast_p,
            whose_code={whose: count for whose, count in self._whose_code.items() if whose},
            tf32=self._tf32,
            pass_own_rules=self._pass_own_rules,
        )


class NodeUse(Model):
    """A node of a cluster, as the evaluation last saw it."""

    name: Text
    cpu: Text
    cores: int
    state: Literal["used", "unfit", "lost"]
    detail: Text = ""


class Record(BaseRecord):
    """An evaluation without its cases: all that `list` needs."""

    entry_type: ClassVar[type[Finished]] = Finished
    runs_on_cluster: ClassVar[bool] = True

    kind: Literal["kernels"] = "kernels"
    snapshot: Source
    case_set: Source
    template: Source
    options: dict[str, JsonValue] = Field(default_factory=dict)  # those that its submitter changed from the defaults
    summary: Summary = Summary()
    device_name: Text = ""  # all of its cases run on this one model of accelerator
    nodes: list[NodeUse] = Field(default_factory=list)

    def machine_of(self, case: CaseResult) -> Host | NodeUse:
        return next((node for node in self.nodes if node.name == case.host), self.host)

    @property
    def total(self) -> int:
        return self.summary.cases

    @property
    def candidate_name(self) -> str:
        return self.snapshot.name

    @property
    def task_set_name(self) -> str:
        return self.case_set.name

    @property
    def faults(self) -> int:
        return self.summary.faults

    @property
    def score_text(self) -> str:
        return f"{self.summary.correct}/{self.total}" if self.finished else ""

    @property
    def speedup(self) -> float | None:
        return self.summary.geomean_speedup

    @property
    def standing(self) -> Standing:
        if self.summary.faults or self.summary.is_unchecked:
            return "no_score"
        return "passed" if self.summary.correct == self.summary.cases else "failed"

    @property
    def verdict_counts(self) -> dict[str, int]:
        return {str(verdict): count for verdict, count in self.summary.verdicts.items()}

    def new_tally(self) -> Tally:
        return KernelTally()

    def with_entries(self, entries: Iterable[Finished]) -> "Result":
        ordered = sorted(entries, key=lambda entry: entry.position)
        contamination = [found for entry in ordered for found in entry.contamination]
        return Result(**dict(self), cases=[entry.result for entry in ordered], contamination=contamination)

    def json_lists(self, entries: Iterable[Finished]) -> Iterator[tuple[str, Iterable[str]]]:
        """Cases finish in any order. They are sorted through a file, with two lines for each, to spare memory."""
        import tempfile

        with tempfile.TemporaryFile() as file:
            places = []
            for entry in entries:
                places.append((entry.position, file.tell()))
                found = ",".join(one.model_dump_json() for one in entry.contamination)
                file.write(f"{entry.result.model_dump_json()}\n{found}\n".encode())

            def lines(which: int) -> Iterable[str]:
                for _, offset in sorted(places):
                    file.seek(offset)
                    if line := (file.readline(), file.readline())[which].rstrip():
                        yield line.decode()

            yield "cases", lines(0)
            yield "contamination", lines(1)


class Result(Record):
    cases: list[CaseResult]
    contamination: list[Contamination]


class VettedCase(Model):
    id: str
    usable: bool
    finding: Text  # what is unsound in its problem, and what is done about it. Empty if it is sound


class Vetting(Model):
    """What vetting found in a case set."""

    state: EvaluationState
    detail: Text
    total: int  # the cases that were chosen. If it ended early, `cases` has fewer
    cases: list[VettedCase]

    @classmethod
    def of(cls, result: BaseRecord) -> "Vetting":
        """From the result that vetting is stored as, in which a case that can be used is `correct`."""
        if not isinstance(result, Result) or not result.options.get("only_vet"):
            raise InputError(result.id, "it is no vetting", "Give the id that `submit_vetting` returned.")
        cases = []
        for case in result.cases:
            usable = case.verdict == "correct"
            cases.append(
                VettedCase(id=case.id, usable=usable, finding=" ".join(case.soundness) if usable else case.detail)
            )
        return cls(state=result.state, detail=result.detail, total=result.total, cases=cases)

    @property
    def findings(self) -> dict[str, str]:
        """By the case's id. Under "*" it says so if not all were vetted."""
        unvetted = {} if self.state == "done" else {"*": f"Not every case was vetted. {self.detail}"}
        return unvetted | {case.id: case.finding for case in self.cases if case.finding}


class CaseSetInfo(Model):
    name: str
    digest: str
    cases: int
    sources: list[Text]  # the files that its kernels expect of a snapshot, if it binds them
    unsound: dict[str, Text] = Field(default_factory=dict)  # what vetting found, when it was registered


class Proof(Model):
    """The record that a workspace has finished. It is written once all of its processes are dead."""

    format: int = FORMAT
    result: CaseResult
    contamination: list[Contamination] = Field(default_factory=list)
    artifacts: dict[str, str] = Field(default_factory=dict)  # SHA-256 of each file that the case made or changed
    build: str = ""  # the name of its logs
    withheld: str = ""  # a detail that only the operator may see
