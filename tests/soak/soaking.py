"""Honest work that flows through a daemon while things go wrong, and the account of it afterwards."""

import random
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import tomli_w

from fumehood.client import Busy
from harness import DOUBLE, wait_for, write

HONEST = {
    "snapshot.toml": tomli_w.dumps(
        {
            "template": "c",
            "kernels": {
                "sort": {"run": "sleep 0.0{n}; sort -n numbers >out"},
                "double": {"sources": ["double.c"], "entry": "double.so:f"},
            },
        }
    ),
    "double.c": "void f(float *x, long n, float *y) { while (n--) y[n] = 2 * x[n]; }",
}
_SORT = {"kernel": "sort", "inputs": ["numbers"], "params": {"n": 5}, "repeats": 2}
HONEST_CASES = {
    "cases.toml": tomli_w.dumps(
        {
            "case": [
                {"id": "right", **_SORT, "expect": {"out": "up"}},
                {"id": "function", "kernel": "double", "problem": "double.py", "repeats": 3},
                {"id": "wrong", **_SORT, "expect": {"out": "down"}},
            ]
        }
    ),
    "numbers": "2\n3\n1\n",
    "up": "1\n2\n3\n",
    "down": "3\n2\n1\n",
    "double.py": DOUBLE,
}
VERDICTS = [("right", "correct"), ("function", "correct"), ("wrong", "wrong")]


class Soak(NamedTuple):
    is_long: bool
    rng: random.Random
    figure: Callable[[str], None]

    def size(self, short, long):
        return long if self.is_long else short

    def moments(self, short, long, apart=0.5):
        for number in range(self.size(short, long)):
            time.sleep(self.rng.uniform(0, apart))
            yield number


def verdicts(result):
    return [(case.id, case.verdict) for case in result.cases]


class Flow:
    """A client that submits and watches, again and again. Leaving checks that nothing was lost, doubled or changed.

    With `full_disk`, it does what the manual says: it tries again when refused, and resumes what was aborted.
    """

    def __init__(self, daemon, full_disk=False, **choices):
        self._daemon, self._full_disk = daemon, full_disk
        self._client = daemon.client()
        self._client.case_sets()  # from now on it waits for a daemon that is restarting
        self._labels = {"flow": uuid.uuid4().hex}
        self._choices = {"labels": self._labels, "timing": "quick", **choices}
        self._stop = threading.Event()
        self._dropped, self._ended, self._watched = [], [], Counter()
        self.resumed = self.cases = 0

    def __enter__(self):
        self._thread = ThreadPoolExecutor(1)
        self._running = self._thread.submit(self._run)
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        try:
            if not failure:
                self._running.result(120)
                self._account()
        finally:
            self._client.disconnect()
            self._thread.shutdown()

    def drop(self):
        """One more evaluation, through the inbox."""
        self._dropped.append(name := uuid.uuid4().hex)
        write(self._daemon.inbox, {f"{name}.toml": self._daemon.request(HONEST, HONEST_CASES, **self._choices)})

    def settle(self):
        """Until what is under way has ended. A task that three faults hit is rightly a harness error."""
        before = len(self._ended)
        wait_for(lambda: len(self._ended) > before or (self._running.done() and self._running.result()), 120)

    def _run(self):
        while not self._stop.is_set():
            id, cursor = self._when_there_is_room(self._client.submit, HONEST, HONEST_CASES, **self._choices).id, 0
            while True:
                for event in self._client.watch(id, cursor):
                    self._watched.update([(id, event.finished.result.id)] if event.finished else [])
                if not (self._full_disk and event.record.state == "aborted"):
                    break
                assert "No space" in event.record.detail
                self._when_there_is_room(self._client.resume, id)
                self.resumed, cursor = self.resumed + 1, event.cursor
            self._ended.append(id)

    def _when_there_is_room(self, call, *arguments, **keywords):
        while True:
            try:
                return call(*arguments, **keywords)
            except Busy:
                if not self._full_disk:
                    raise
                time.sleep(0.1)

    def _account(self):
        ids = self._ended + [self._daemon.answer(name)["id"] for name in self._dropped]
        assert sorted(record.id for record in self._client.evaluations(self._labels)) == sorted(ids) != []
        for result in map(self._client.get, ids):
            assert (result.state, verdicts(result)) == ("done", VERDICTS), [
                result.detail,
                *(c.detail for c in result.cases),
            ]
            assert (result.summary.scored, result.summary.correct) == (3, 2)
        assert self._watched == Counter((id, case) for id in self._ended for case, _ in VERDICTS)
        self.cases = len(ids) * len(VERDICTS)
