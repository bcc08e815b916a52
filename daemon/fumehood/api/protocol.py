"""The methods that `fumehood.connect()` gives, whether this process or a daemon carries them out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from typing_extensions import Self

from fumehood.api.batch import Batch
from fumehood.api.inputs import Input, ModelInput, SourceFiles, Submit
from fumehood.files.schema import validate
from fumehood.options.kernels import Options
from fumehood.results import AnyRecord, AnyResult, Entry, Event, assembled
from fumehood.results.common import DeviceStatus, ProbeReport
from fumehood.results.completion import CompletionResult, Cut
from fumehood.results.kernels import CaseSetInfo, Result, Vetting


class Api(ABC):
    """`InProcess` and `Client` implement it. Both are safe to share between threads.

    An `id` may be the start or the end of one, or "last". `options` are the fields of `Options`.
    A caller's mistake raises an `InputError`, and a fault of the host a `HarnessError`. A candidate's failure raises
    nothing: it is a verdict.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    @abstractmethod
    def disconnect(self) -> None:
        """A daemon goes on with what it has accepted. This process cancels it, and `resume` takes it up again."""

    def giving_up_at(self, moment: float | None) -> Self:
        """The same connection, whose calls raise `Unavailable` if a daemon has not answered by `time.monotonic()`."""
        return self

    # Kernels.

    def score(self, sources: Iterable[Input], cases: Input, **options: Any) -> list[Result]:
        """Evaluate each source against the cases. Every result that is returned is a score; otherwise NoScore.

        `deadline` is for the whole batch. A full queue is waited for. A source whose times are withheld, because
        the host is busy, is evaluated again.
        """
        return Batch(self, sources, cases, options).run()

    def submit(self, /, snapshot: Input, cases: Input, key: str | None = None, **options: Any) -> AnyRecord:
        """Queues an evaluation, and returns once it is stored. The same request with the same `key` gives the same."""
        chosen = validate(Options, options, "options")
        return self.submitter(cases)(snapshot, chosen, key)

    @abstractmethod
    def submitter(self, cases: Input) -> Submit:
        """As `submit`, for many snapshots and one case set, which a client then sends only once."""

    @abstractmethod
    def rerun(
        self, id: str, case: str, timing: str | None = None, profile: bool = False, sanitize: bool = False
    ) -> AnyRecord:
        """Queues a new evaluation of one case, with its stored code, its options and its seed."""

    # Case sets.

    def vet(self, /, cases: Input, **options: Any) -> Vetting:
        """Finds the problems that a kernel could pass without doing the work."""
        return self.take_vetting(self.submit_vetting(cases, **options).id)

    @abstractmethod
    def submit_vetting(self, cases: Input, **options: Any) -> AnyRecord:
        """The first half of `vet`. It is queued, watched and cancelled like an evaluation."""

    def take_vetting(self, id: str) -> Vetting:
        """The second half of `vet`: waits for the findings, and deletes what was stored to get them."""
        vetting = Vetting.of(result := self.wait(id))
        self.delete(result.id)
        return vetting

    @abstractmethod
    def register(self, name: str, cases: Path | Mapping[str, str | bytes], vet: bool = True) -> CaseSetInfo:
        """Lets every caller use the case set by name, without seeing its answers."""

    @abstractmethod
    def unregister(self, name: str) -> None: ...

    @abstractmethod
    def case_sets(self) -> list[CaseSetInfo]: ...

    # Completion.

    def complete(self, /, files: SourceFiles, model: ModelInput, **options: Any) -> CompletionResult:
        """Evaluate a model on the files, and wait for the result."""
        result = self.wait(self.submit_completion(files, model, **options).id)
        assert isinstance(result, CompletionResult)
        return result

    @abstractmethod
    def submit_completion(
        self, /, files: SourceFiles, model: ModelInput, key: str | None = None, **options: Any
    ) -> AnyRecord:
        """Here `options` are the fields of `CompletionOptions`. A daemon calls only the models that it was given."""

    @abstractmethod
    def check_model(self, table: Mapping[str, Any], where: str) -> None:
        """Refuses a table that `submit_completion` would, so that a mistake does not wait for earlier models."""

    @abstractmethod
    def judge(self, id: str, trim: bool = False) -> AnyRecord:
        """Queues a new evaluation of a completion evaluation's stored replies."""

    @abstractmethod
    def cuts(self, id: str) -> Iterator[Cut]:
        """The code around each gap of a completion evaluation, in the order of its rounds."""

    # Evaluations of any kind.

    @abstractmethod
    def watch(self, id: str, cursor: int = 0) -> Iterator[Event]:
        """Each finished case or round exactly once, and each change of state. The last event has the final record."""

    def follow(self, id: str, on_event: Callable[[Event], None] | None = None) -> AnyRecord:
        """Waits for the final record, and keeps no case or round in memory."""
        for event in self.watch(id):
            if on_event:
                on_event(event)
        assert event.record is not None
        return event.record

    def wait(self, id: str) -> AnyResult:
        events: list[Event] = []
        return assembled(self.follow(id, events.append), (event.entry for event in events if event.entry))

    def get(self, id: str) -> AnyResult:
        """For an unfinished evaluation, what has finished."""
        return assembled(*self.stream(id))

    @abstractmethod
    def stream(self, id: str) -> tuple[AnyRecord, Iterator[Entry]]:
        """As `get`, but the cases or rounds are fetched as they are read."""

    @abstractmethod
    def evaluations(self, labels: Mapping[str, str] | None = None) -> Iterator[AnyRecord]:
        """Those with all of the labels, newest first."""

    @abstractmethod
    def cancel(self, id: str) -> AnyRecord:
        """Kills the running cases, and keeps the finished ones."""

    @abstractmethod
    def close(self, id: str) -> AnyRecord:
        """An open evaluation takes no more cases."""

    @abstractmethod
    def resume(self, id: str) -> AnyRecord:
        """Queues an interrupted evaluation again. Finished cases and rounds are not run again."""

    @abstractmethod
    def delete(self, id: str) -> None: ...

    @abstractmethod
    def file_names(self, id: str, case: str = "") -> list[str]:
        """A finished case's logs and artifacts; without a case, the evaluation's own logs."""

    @abstractmethod
    def read_file(self, id: str, case: str, name: str) -> Iterator[bytes]: ...

    # The host.

    @abstractmethod
    def probe(self, template: str | None = None, sandbox: str | None = None) -> list[ProbeReport]:
        """What the host, or each node of its cluster, can run. A failed check is a report, and raises nothing."""

    @abstractmethod
    def devices(self) -> list[DeviceStatus]: ...

    @abstractmethod
    def drain(self, device: str) -> DeviceStatus:
        """No further case starts on the device."""

    @abstractmethod
    def restore(self, device: str) -> DeviceStatus:
        """Uses a device again; a quarantined one only if it passes a probe."""
