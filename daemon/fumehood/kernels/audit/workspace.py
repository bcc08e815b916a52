"""The audit of one workspace: what the witness saw, and what the artifacts say."""

import errno
import hashlib
import mmap
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import IO, Literal

from fumehood import cancellation
from fumehood.clock import timestamp
from fumehood.files.tree import FOLDER, MAX_FILES, Blobs, Entry, Tree
from fumehood.kernels.audit.forbidden import Forbidden, resolve
from fumehood.kernels.audit.mentions import Data, Mentions
from fumehood.results.kernels import Contamination, Failure
from fumehood.sandbox.session import Session, Witnessed
from fumehood.sandbox.workspace import Unreadable
from fumehood.text import printable

MAX_RECORDS = 20  # of each kind of evidence, for one workspace
_SECONDS, _BYTES_A_SECOND = 20.0, 100e6  # an audit may take so long, plus the time to read its bytes at this rate


class Audit:
    """Gathers evidence of forbidden paths: those that a process accessed, and those that its files or output name."""

    def __init__(
        self,
        forbidden: Forbidden,
        mentions: Mentions,
        workspace: str,
        stage: Literal["snapshot", "build", "run"],
        supplied: Callable[[], Iterable[Data]] = tuple,
    ) -> None:
        """`supplied` gives the case set's own data. An artifact may repeat a path from there without penalty."""
        self._forbidden = forbidden
        self._mentions = mentions
        self._workspace = workspace
        self._stage = stage
        self._supplied_paths = cache(lambda: self._paths_in(supplied()))
        self._generated_paths: Callable[[], set[str]] = set
        self._records: dict[str, dict[str, Contamination]] = {"access": {}, "artifact": {}}
        self._deadline = 0.0
        self.witnessed = True
        self.failure: Failure | None = None  # set if the audit is incomplete, which never counts as clean

    @property
    def contamination(self) -> list[Contamination]:
        return [record for records in self._records.values() for record in records.values()]

    @property
    def is_clean(self) -> bool:
        return self.failure is None and not self.contamination

    @property
    def is_unfinished(self) -> bool:
        return self.failure is not None and self.failure.outcome.reason == "unauditable"

    def include(self, records: list[Contamination]) -> None:
        """Evidence that another audit found, such as that of a second build."""
        for record in records:
            self._records[record.evidence].setdefault(record.path, record)

    def witness(self, paths: Witnessed) -> None:
        for path, seconds in paths:
            self._consider(os.fsdecode(path), "access", "", seconds)

    def examine(self, session: Session, known: Tree, generated: Iterable[Data] = ()) -> Tree:
        """Read a finished sandbox's output and workspace, and return its files. `known` ones were audited before.

        `generated` is what a problem file made for this one run. It counts like the case set's own data.
        """
        self._generated_paths = cache(partial(self._paths_in, generated))
        self.witnessed &= session.witnessed
        if session.evasion:
            self.failure = Failure("rejected", "audit", "evaded_witness", f"It {session.evasion}.")
        tree: Tree = {}
        try:
            self._allow_time(session.spec.limits.output)
            self._scan(session.stdout, "stdout", {})
            self._scan(session.stderr, "stderr", {})
            self._read_workspace(session, known, tree)
        except Unreadable as error:
            detail = f"The workspace could not be audited whole: {error}."
            self.failure = self.failure or Failure("over_limit", "audit", "unauditable", detail)
        return tree

    def examine_stored(self, path: str, tree: Tree, blobs: Blobs) -> None:
        entry = tree[path]
        try:
            self._allow_time(entry.size)
            with open(blobs.path(entry.content), "rb") as file, mapped(file, entry.size) as data:
                self._scan(data, path, tree)
        except Unreadable as error:
            self.failure = Failure("over_limit", "audit", "unauditable", f"{path} could not be audited whole: {error}.")

    def _read_workspace(self, session: Session, known: Tree, tree: Tree) -> None:
        workspace, room = session.workspace, session.capacity
        for count, (path, status) in enumerate(workspace.walk()):
            self._check_time()
            if count > len(known) + MAX_FILES + 1:
                raise Unreadable(f"it holds more than {MAX_FILES:,} new files")
            if stat.S_ISDIR(status.st_mode):
                tree[path] = FOLDER
            elif stat.S_ISLNK(status.st_mode):
                tree[path] = Entry("link", workspace.link_target(path))
                if tree[path] != known.get(path):
                    self._note_artifact(posixpath.join(posixpath.dirname(path), tree[path].content), path)
            elif stat.S_ISREG(status.st_mode):
                room -= status.st_size
                if room < 0:
                    raise Unreadable("its files, sparse or linked, are longer together than the disk limit")
                self._deadline += status.st_size / _BYTES_A_SECOND
                with workspace.open(path) as file, mapped(file, status.st_size) as data:
                    digest = hashlib.sha256(data).hexdigest()
                    tree[path] = Entry("file", digest, status.st_size, bool(status.st_mode & stat.S_IXUSR))
                    if path not in known or known[path].content != digest:
                        self._scan(data, path, known)

    def _scan(self, data: Data, found_in: str, known: Tree) -> None:
        for token in self._mentions.find(data, self._check_time):
            if len(self._records["artifact"]) >= MAX_RECORDS:
                return
            # From its own folder, `#include "../softmax/x.h"` may name a file of the snapshot.
            if posixpath.normpath(posixpath.join(posixpath.dirname(found_in), token)) not in known:
                self._note_artifact(token, found_in)

    def _note_artifact(self, token: str, found_in: str) -> None:
        self._consider(resolve(token, self._workspace), "artifact", found_in, None)

    def _consider(
        self, path: str, evidence: Literal["access", "artifact"], found_in: str, seconds: float | None
    ) -> None:
        records = self._records[evidence]
        if path in records or len(records) >= MAX_RECORDS:
            return
        kind = self._forbidden.classify(path, self._workspace)
        if kind and (evidence == "access" or not self._is_exempt(path)):
            records[path] = Contamination(
                workspace=self._workspace,
                path=printable(path),
                type=kind,
                evidence=evidence,
                time=timestamp(seconds),
                stage=self._stage,
                found_in=printable(found_in),
            )

    def _is_exempt(self, path: str) -> bool:
        """The case set's data is searched only once an artifact names a forbidden path."""
        return path in self._supplied_paths() or path in self._generated_paths()

    def _paths_in(self, files: Iterable[Data]) -> set[str]:
        began = time.monotonic()
        paths = {resolve(token, self._workspace) for data in files for token in self._mentions.find(data)}
        self._deadline += time.monotonic() - began
        return paths

    def _allow_time(self, size: int) -> None:
        self._deadline = time.monotonic() + _SECONDS + size / _BYTES_A_SECOND

    def _check_time(self) -> None:
        cancellation.check()
        if time.monotonic() > self._deadline:
            raise Unreadable("it holds too many things that look like paths")


@contextmanager
def mapped(file: IO[bytes], size: int) -> Iterator[Data]:
    if size < 1 << 16:  # cheaper to read
        yield file.read(size)
    elif os.lseek(file.fileno(), 0, os.SEEK_HOLE) < size:
        # Mapping a hole fills it, which kills this process if there is no room. Untouched memory costs nothing.
        with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as data:
            _copy_all_but_holes(file.fileno(), data)
            yield data
    else:
        with mmap.mmap(file.fileno(), size, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ) as data:
            yield data


def _copy_all_but_holes(fd: int, data: mmap.mmap) -> None:
    end = 0
    while end < len(data):
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # it ends with a hole
                return
            raise
        end = min(os.lseek(fd, start, os.SEEK_HOLE), start + (1 << 20))
        data[start:end] = os.pread(fd, end - start, start)


def contaminated(records: list[Contamination]) -> Failure:
    first = records[0]
    who = {"snapshot": "The snapshot", "build": "The build", "run": "It"}[first.stage]
    what = f"tried to reach {first.path}" if first.evidence == "access" else f"names {first.path} in {first.found_in}"
    return Failure("contaminated", "audit", first.type, f"{who} {what} ({first.type}).")
