"""What evaluations say. These models are the JSON that users read and that is stored."""

from collections.abc import Iterable
from typing import Any, Protocol

from fumehood.results.common import Model
from fumehood.results.completion import CompletionRecord, CompletionResult, Round
from fumehood.results.completion_tally import CompletionTally
from fumehood.results.kernel_tally import KernelTally
from fumehood.results.kernels import Finished as Finished
from fumehood.results.kernels import Record as Record
from fumehood.results.kernels import Result as Result

AnyRecord = Record | CompletionRecord
AnyResult = Result | CompletionResult
Entry = Finished | Round


class Event(Model):
    """A finished case or round, or a new state of the evaluation."""

    cursor: int
    total: int
    finished: Finished | None = None
    round: Round | None = None
    record: AnyRecord | None = None

    @property
    def entry(self) -> Entry | None:
        return self.finished or self.round


class Tally(Protocol):
    count: int

    @property
    def has_failure(self) -> bool: ...

    def add(self, entry: Any, /) -> None: ...

    def summary(self, total: int, seconds: float, is_done: bool = False) -> Any: ...


def record_from(fields: dict[str, Any]) -> AnyRecord:
    return (CompletionRecord if fields.get("kind") == "completion" else Record).model_validate(fields)


def entry_type(record: AnyRecord) -> type[Entry]:
    return Finished if isinstance(record, Record) else Round


def new_tally(record: AnyRecord) -> Tally:
    return KernelTally() if isinstance(record, Record) else CompletionTally(record.samples)


def assembled(record: AnyRecord, entries: Iterable[Any]) -> AnyResult:
    if isinstance(record, CompletionRecord):
        return CompletionResult(**dict(record), rounds=list(entries))
    ordered: list[Finished] = sorted(entries, key=lambda entry: entry.position)
    contamination = [found for entry in ordered for found in entry.contamination]
    return Result(**dict(record), cases=[entry.result for entry in ordered], contamination=contamination)


def json_chunks(record: AnyRecord, entries: Iterable[Entry]) -> Iterable[str]:
    """A whole result as JSON. Rounds are streamed, so that their number does not matter."""
    if isinstance(record, Record):
        yield assembled(record, entries).model_dump_json(indent=2)
        return
    yield record.model_dump_json(indent=2).removesuffix("\n}") + ',\n  "rounds": ['
    for index, entry in enumerate(entries):
        yield f"{',' * bool(index)}\n    {entry.model_dump_json()}"
    yield "\n  ]\n}"
