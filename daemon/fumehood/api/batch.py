"""Scores many sources against one case set, through a full queue and within one deadline."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from fumehood.api.inputs import Input, Submit
from fumehood.errors import DISK_FULL, Busy, HarnessError, InputError, Unavailable
from fumehood.files.schema import validate
from fumehood.options.kernels import Options
from fumehood.results import AnyRecord, AnyResult
from fumehood.results.kernels import CaseResult, Result

_GRACE = 10.0  # seconds past a deadline in which the daemon may still say how it went
_ATTEMPTS = 3  # at a source whose times are withheld


class NoScore(HarnessError):
    """Some source has no score, through no fault of its own: its place in `results` is None.

    Those in `unchecked`, by their places, need a GPU that the host lacks. `retry` says whether there are others,
    which are worth submitting again.
    """

    def __init__(self, cause: str, results: list[Result | None], unchecked: Mapping[int, Result] = {}) -> None:
        self.results = results
        self.unchecked = dict(unchecked)
        self.retry = sum(result is None for result in results) > len(unchecked)
        super().__init__(cause, "That is no verdict: try again." if self.retry else "Do not retry on this host.")


class DeadlinePassed(NoScore):
    """The deadline passed first."""


class _Scorer(Protocol):
    """The part of `Api` that a batch uses."""

    def giving_up_at(self, moment: float | None) -> "_Scorer": ...

    def submitter(self, cases: Input) -> Submit: ...

    def wait(self, id: str) -> AnyResult: ...

    def cancel(self, id: str) -> AnyRecord: ...


class Batch:
    """One call of `score`. Whatever ends it early also cancels the evaluations that it still has."""

    def __init__(self, api: _Scorer, sources: Iterable[Input], cases: Input, options: Mapping[str, Any]) -> None:
        if isinstance(sources, str | Mapping):
            raise InputError("sources", "this is one source, not a batch", "Put it in a list.")
        self._sources: Sequence[Input] = list(sources)
        self._cases = cases
        self._options = validate(Options, dict(options), "options")
        self._due = None if self._options.deadline is None else time.monotonic() + self._options.deadline
        self._api = api.giving_up_at(None if self._due is None else self._due + _GRACE)
        self._waiting = deque(range(len(self._sources)))  # the places of those to submit
        self._attempts: Counter[int] = Counter()
        self._unfinished: dict[int, str] = {}
        self._results: list[Result | None] = [None] * len(self._sources)
        self._unchecked: dict[int, Result] = {}
        self._trouble: list[str] = []
        self._abandoned = threading.Event()

    def run(self) -> list[Result]:
        try:
            submit = self._api.submitter(self._cases)
            while (self._waiting or self._unfinished) and not self._abandoned.is_set():
                if self._waiting:
                    self._submit(self._waiting.popleft(), submit)
                else:
                    self._collect_oldest()
        except Unavailable as error:
            self._trouble.append(str(error))
        finally:
            self.abandon()
        scores = [result for result in self._results if result]
        if len(scores) == len(self._results):
            return scores
        missing = f"{len(self._results) - len(scores)} of {len(self._results)} sources have no score."
        if self._trouble:
            raise NoScore(f"{missing} {self._trouble[0]}", self._results, self._unchecked)
        if len(scores) + len(self._unchecked) < len(self._results):
            raise DeadlinePassed(f"{missing} The deadline passed.", self._results, self._unchecked)
        why = next(case.detail for one in self._unchecked.values() for case in one.cases if case.verdict == "unchecked")
        raise NoScore(f"{missing} {why}", self._results, self._unchecked)

    def abandon(self) -> None:
        """From any thread."""
        self._abandoned.set()
        with suppress(HarnessError, InputError):
            for id in reversed(list(self._unfinished.values())):
                self._api.giving_up_at(time.monotonic() + _GRACE).cancel(id)

    def _submit(self, index: int, submit: Submit) -> None:
        source = self._sources[index]
        self._attempts[index] += 1
        while not self._abandoned.is_set() and (self._due is None or time.monotonic() < self._due):
            left = None if self._due is None else max(0.001, self._due - time.monotonic())
            try:
                self._unfinished[index] = submit(source, self._options.model_copy(update={"deadline": left}), None).id
                return
            except Busy as error:
                if self._unfinished:
                    self._collect_oldest()
                elif str(error).startswith(DISK_FULL):
                    raise
                else:
                    self._abandoned.wait(0.2)

    def _collect_oldest(self) -> None:
        index, id = next(iter(self._unfinished.items()))
        try:
            result = self._api.wait(id)
        except Busy:  # too many requests
            self._abandoned.wait(0.2)
            return
        del self._unfinished[index]
        assert isinstance(result, Result)
        faults = [case.detail for case in result.cases if case.verdict == "harness_error"]
        is_scored = not faults or (len(faults) == result.summary.unsound and result.summary.scored)
        if result.state == "done" and result.summary.is_unchecked and not any(map(_counts_as_failed, result.cases)):
            self._unchecked[index] = result
        elif result.state == "done" and is_scored:
            self._take_or_retry(index, result)
        elif result.reason != "deadline":
            self._trouble.append(f"Evaluation {id}: {result.detail or (faults[0] if faults else result.state)}")

    def _take_or_retry(self, index: int, result: Result) -> None:
        """A result with a failed case is final. Another attempt could pass it by luck, and NoScore would excuse it."""
        withheld = next((case for case in result.cases if case.withheld), None)
        if withheld is None or any(map(_counts_as_failed, result.cases)):
            self._results[index] = result
        elif self._attempts[index] < _ATTEMPTS:
            self._waiting.append(index)
        else:
            self._trouble.append(f"Evaluation {result.id}, the last of {_ATTEMPTS}: {withheld.id}: {withheld.detail}")


def _counts_as_failed(case: CaseResult) -> bool:
    """A candidate can always hide its share of own code, so only a missing GPU excuses that."""
    return case.has_failed or (case.reason == "own_share" and case.emulation is None)
