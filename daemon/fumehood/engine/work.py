"""What the scheduler needs of an evaluation, of whichever kind."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from watchdog.observers.api import BaseObserver

from fumehood.engine.ledger import Ledger
from fumehood.engine.root import Root
from fumehood.results import AnyRecord
from fumehood.workers import Task


class Step(NamedTuple):
    task: Task
    then: Callable[[Any], None]  # gets the task's value, or its error
    case: str | None = None
    devices: frozenset[str] = frozenset()  # it will hold one of these


class Surroundings(NamedTuple):
    jobs: int
    observer: BaseObserver
    # Wraps whatever the work does unasked, so that the engine hears of it, and an error aborts the evaluation.
    guarded: Callable[[Callable[..., object]], Callable[..., None]]
    # The running steps of all evaluations, by their `devices`. One more than those would only block a worker.
    on_devices: Mapping[frozenset[str], int]


class Work(Protocol):
    """All that it knows it reads from its root, so another process can take it up at any point."""

    ledger: Ledger

    @property
    def total(self) -> int: ...

    @property
    def is_complete(self) -> bool: ...

    @property
    def has_more_to_read(self) -> bool:
        """Whether to ask again at once, although `next_step` gave nothing."""

    def next_step(self, host_is_known: bool) -> Step | None: ...

    def pause(self) -> None:
        """Start nothing more of your own accord."""

    async def close(self) -> None:
        """Once no task of it runs any more."""


OpenWork = Callable[[Root, AnyRecord, Surroundings], Work]
