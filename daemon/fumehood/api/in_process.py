"""The API without a daemon."""

import hashlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fumehood.api.inputs import (
    Input,
    ModelInput,
    SourceFiles,
    Submit,
    completion_choices,
    encoded,
    encoded_files,
    paths_in,
)
from fumehood.api.protocol import Api
from fumehood.devices import choice
from fumehood.engine import store
from fumehood.engine.root import CANCEL, CLOSE, Root, State
from fumehood.errors import connection_closed
from fumehood.files.permit import Permit
from fumehood.files.schema import validate
from fumehood.files.tree import Blobs
from fumehood.options.completion import ModelSettings
from fumehood.options.host import ConnectOptions
from fumehood.options.kernels import Options, RerunOptions
from fumehood.results import AnyRecord, Entry, Event
from fumehood.results.common import OPERATOR, DeviceStatus, ProbeReport
from fumehood.results.completion import Cut
from fumehood.results.kernels import CaseSetInfo

if TYPE_CHECKING:
    from fumehood.api.background import BackgroundService
    from fumehood.api.fleet import Fleet
    from fumehood.api.service import IdempotencyKey, Service
    from fumehood.kernels.registry import Registry
    from fumehood.kernels.request import CaseSetInput, SnapshotInput

# What a worker imports before its first task.
_FOR_KERNELS, _FOR_COMPLETION = "fumehood.kernels.execute", "fumehood.completion.steps"


class InProcess(Api):
    """Evaluates on this host, as its operator.

    The first call that runs something starts the workers, and they stay warm until `disconnect`. Reading results
    starts nothing and imports little, which keeps commands such as `list` quick.
    """

    def __init__(self, options: ConnectOptions) -> None:
        self._options = options
        self._state = State(Path(options.state))
        self._device_variables = choice.variables_for(options.devices, options.lock_clocks)
        self._lock = threading.Condition()
        self._submitting = 0  # calls under way, which `disconnect` waits for
        self._cleanup = ExitStack()
        self._background: BackgroundService | None = None
        self._is_disconnected = False
        self._swept: set[str] = set()  # the kinds of sandbox whose leftovers were removed

    def disconnect(self) -> None:
        with self._lock:
            self._is_disconnected = True
            self._lock.wait_for(lambda: not self._submitting)
            self._cleanup.close()

    def submitter(self, cases: Input) -> Submit:
        def submit(snapshot: Input, options: Options, key: str | None) -> AnyRecord:
            code = encoded(snapshot) if isinstance(snapshot, str) else _files(snapshot)
            with self._queueing() as service:
                inputs, chosen = (code, self._cases(cases)), options.model_dump(exclude={"deadline"})
                named = _key(key, lambda: [*map(self._digest, inputs), chosen])
                return self._queued(service.submit_kernels(OPERATOR, lambda: code, lambda: inputs[1], options, named))

        return submit

    def submit_vetting(self, cases: Input, **options: Any) -> AnyRecord:
        chosen = validate(Options, options, "options")
        with self._queueing() as service:
            return self._queued(service.submit_vetting(OPERATOR, lambda: self._cases(cases), chosen))

    def rerun(
        self, id: str, case: str, timing: str | None = None, profile: bool = False, sanitize: bool = False
    ) -> AnyRecord:
        options = validate(RerunOptions, {"timing": timing, "profile": profile, "sanitize": sanitize}, "options")
        with self._queueing() as service:
            return self._queued(service.rerun(OPERATOR, id, case, options))

    def register(self, name: str, cases: Path | Mapping[str, str | bytes], vet: bool = True) -> CaseSetInfo:
        background = self._started(_FOR_KERNELS if vet else None)
        return background.call(background.service.register(name, lambda: _files(cases), vet=vet))

    def unregister(self, name: str) -> None:
        self._registry().unregister(name)

    def case_sets(self) -> list[CaseSetInfo]:
        return self._registry().all()

    def submit_completion(
        self, /, files: SourceFiles, model: ModelInput, key: str | None = None, **options: Any
    ) -> AnyRecord:
        table, chosen = completion_choices(model, options)
        inputs = [_files(files)] if isinstance(files, Mapping) else [*map(_files, paths_in(files))]
        with self._queueing(_FOR_COMPLETION) as service:
            # A repository counts by its path: reading all of it for a digest would take longer than cutting it.
            named = _key(key, lambda: [inputs, table, chosen.model_dump(exclude={"judging": {"deadline"}})])
            return self._queued(service.submit_completion(OPERATOR, lambda: inputs, table, chosen, named))

    def check_model(self, table: Mapping[str, Any], where: str) -> None:
        validate(ModelSettings, dict(table), where).key()

    def judge(self, id: str, trim: bool = False) -> AnyRecord:
        with self._queueing(_FOR_COMPLETION) as service:
            return self._queued(service.judge(OPERATOR, id, trim))

    def cuts(self, id: str) -> Iterator[Cut]:
        from fumehood.completion.dataset.excerpts import read_cuts

        return read_cuts(self._find(id))

    def watch(self, id: str, cursor: int = 0) -> Iterator[Event]:
        root, background = self._find(id), self._started(None)
        # As a generator it keeps this connection from being dropped.
        yield from background.iterate(background.service.engine.follow(root, cursor))

    def follow(self, id: str, on_event: Callable[[Event], None] | None = None) -> AnyRecord:
        if on_event:
            return super().follow(id, on_event)
        root, background = self._find(id), self._started(None)
        return background.call(background.service.engine.final_record(root))

    def stream(self, id: str) -> tuple[AnyRecord, Iterator[Entry]]:
        return store.stream(self._find(id))

    def evaluations(self, labels: Mapping[str, str] | None = None) -> Iterator[AnyRecord]:
        return store.records(self._state, labels or {})

    def cancel(self, id: str) -> AnyRecord:
        root = self._find(id)
        if self._background and self._background.service.has_locked(root):
            return self._background.call(self._background.service.cancel(root))
        store.order(root, CANCEL)
        while root.is_held():  # by another process. A daemon holds no lock, and obeys when the evaluation's turn comes
            time.sleep(0.05)
        return store.record(root)

    def close(self, id: str) -> AnyRecord:
        store.order(root := self._find(id), CLOSE)
        return store.record(root)

    def resume(self, id: str) -> AnyRecord:
        root = self._find(id)
        with self._queueing() as service:
            return self._queued(self._started().call(service.resume(root)))

    def delete(self, id: str) -> None:
        store.delete(self._find(id))

    def file_names(self, id: str, case: str = "") -> list[str]:
        return store.file_names(self._find(id), case)

    def read_file(self, id: str, case: str, name: str) -> Iterator[bytes]:
        return store.read_file(self._find(id), case, name)

    def probe(self, template: str | None = None, sandbox: str | None = None) -> list[ProbeReport]:
        kind, background = validate(Options, {"sandbox": sandbox}, "options").sandbox, self._started()
        return background.call(background.service.probe(OPERATOR, template, kind))

    def devices(self) -> list[DeviceStatus]:
        return self._fleet().statuses()

    def drain(self, device: str) -> DeviceStatus:
        return self._fleet().drain(device)

    def restore(self, device: str) -> DeviceStatus:
        return self._fleet().restore(device, self._options.sandbox)

    def _started(self, preload: str | None = _FOR_KERNELS) -> "BackgroundService":
        """`preload` says what the first worker will be needed for. Without one, no worker starts yet."""
        from fumehood.devices.cores import usable_cores
        from fumehood.engine.workers import Workers

        with self._lock:
            if self._is_disconnected:
                raise connection_closed()
            if self._background is None:
                with ExitStack() as cleanup:
                    count = self._options.jobs or len(usable_cores())
                    self._workers = Workers(count, preload or _FOR_KERNELS, variables=self._device_variables)
                    cleanup.enter_context(self._workers).start(1 if preload else 0)
                    # Imported only now, so that the worker loads its modules while this process loads these.
                    from fumehood.api.background import BackgroundService

                    self._background = BackgroundService(
                        self._options, self._state, self._workers, self._device_variables, cleanup
                    )
                    self._cleanup = cleanup.pop_all()
                # In a thread of its own, since the collector may run in one that closing waits for.
                weakref.finalize(self, threading.Thread(target=self._cleanup.close).start).atexit = False
            return self._background

    @contextmanager
    def _queueing(self, preload: str = _FOR_KERNELS) -> Iterator["Service"]:
        with self._lock:
            service = self._started(preload).service
            self._submitting += 1
        try:
            yield service
        finally:
            with self._lock:
                self._submitting -= 1
                self._lock.notify_all()

    def _digest(self, given: "SnapshotInput") -> object:
        """Of a path's contents, so that a key is refused once they have changed."""
        from fumehood.files.package import Package, pack

        if not isinstance(given, Path):
            return given.digest if isinstance(given, Package) else given
        with TemporaryDirectory(dir=self._state.cache, prefix=".partial-") as scratch:
            return pack(given, Blobs(Path(scratch)), Permit().hiding(self._state.own_paths)).digest

    def _queued(self, record: AnyRecord) -> AnyRecord:
        """Does for a new evaluation what a daemon does when it starts."""
        from fumehood.sandbox.backends import sweep

        self._workers.start(0 if self._options.ray else record.total)
        if record.host.sandbox not in self._swept:
            self._swept.add(record.host.sandbox)
            sweep(self._state.path, record.host.sandbox)
        return record

    def _find(self, id: str) -> Root:
        return store.find(self._state, id)

    def _cases(self, cases: Input) -> "CaseSetInput":
        return self._registry().get(cases.removeprefix("@")) if isinstance(cases, str) else _files(cases)

    def _registry(self) -> "Registry":
        from fumehood.kernels.registry import Registry

        return Registry(self._state)

    def _fleet(self) -> "Fleet":
        from fumehood.api.fleet import Fleet
        from fumehood.sandbox.template import installed_templates

        self._state.create()
        return Fleet(installed_templates(self._options.templates).all(), self._state.path, self._device_variables)


def _files(given: Path | Mapping[str, str | bytes]) -> "CaseSetInput":
    return encoded_files(given) if isinstance(given, Mapping) else Path(given)


def _key(name: str | None, request: Callable[[], object]) -> "IdempotencyKey":
    from fumehood.api.service import IdempotencyKey

    return IdempotencyKey(name, hashlib.sha256(repr(request()).encode()).hexdigest()) if name else IdempotencyKey()
