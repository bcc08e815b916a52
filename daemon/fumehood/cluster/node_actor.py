"""The Ray actor that runs on each node."""

import asyncio
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import ray

import fumehood_agent
from fumehood.cluster.parcels import Parcel, discard, pack, unpack
from fumehood.defaults import DEFAULT_STATE
from fumehood.devices.host import boot_id, describe_host
from fumehood.engine.root import Root, State
from fumehood.engine.workers import Task, Workers
from fumehood.errors import HarnessError, InputError
from fumehood.files.disk import spare_bytes
from fumehood.files.tree import spellings
from fumehood.kernels import execute
from fumehood.kernels.probe import probe_template
from fumehood.kernels.spec.plan import Plan
from fumehood.options.common import SandboxKind
from fumehood.results.common import ProbeReport
from fumehood.sandbox.backends import sweep
from fumehood.sandbox.template import Template

_TIDY_SECONDS = 600.0  # between two removals of old files
_KEEP_UNUSED_SECONDS = 86_400.0  # for a received file that no evaluation uses
_NEW_ROOT_SECONDS = 60.0  # a younger root may not be locked by its actor yet


class StepReport(NamedTuple):
    value: Any  # or the task's error
    faults: list[tuple[int, HarnessError]]  # the failed attempts, each with its number
    outputs: Parcel | None  # None if they need several parcels, which `stream_outputs` then gives


@cache
def code_digest() -> str:
    """A step names a function to call, so the coordinator and a node must have exactly the same code."""
    packages = Path(__file__).parents[1], Path(*fumehood_agent.__path__)
    files = (path for package in packages for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files if "_bundled" not in path.parts)).hexdigest()


def ray_secrets() -> list[str]:
    """The paths of Ray's token and session folder. Whoever has the token can run anything on every node."""
    context, token = ray.get_runtime_context(), os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token"
    return spellings(Path(token)) + spellings(Path(context.get_temp_dir(), context.get_session_name()))


class _Replica:
    """This node's copy of an evaluation. Its root's name is not a valid id, so the node's own commands ignore it."""

    def __init__(self, state: State, id: str) -> None:
        self.root = Root(state.evals / f"{id}@{secrets.token_hex(4)}")
        self.tasks: set[Task] = set()
        self.is_abandoned = False  # for a step that Ray delivers after the order to abandon it
        self.held = ExitStack()
        with self.root.created():
            self.held.enter_context(self.root.held())
            self.held.callback(self.root.remove)


class NodeActor:
    """Keeps a root for each evaluation, and runs the coordinator's steps in its own workers.

    For one evaluation, the coordinator calls `open`, `receive` for the files that this node lacks, `perform` for each
    step, and `close`. Ray runs the calls of an async actor in any order.
    """

    async def code_digest(self) -> str:
        return code_digest()

    async def start(self, most_jobs: int, jobs: int | None, variables: dict[str, str]) -> tuple[dict[str, Any], int]:
        """Returns a description of the host, and the number of its workers."""
        os.environ.update(variables)
        self._state = State(DEFAULT_STATE)
        self._state.create()
        # What was received is not synced, so it is trusted only until the host restarts.
        self._received = self._state.cache / f"received-{boot_id()}"
        self._received.mkdir(mode=0o700, exist_ok=True)
        self._replicas: dict[str, _Replica] = {}
        self._secrets = ray_secrets()
        self._sweep = cache(sweep)
        self._next_tidy = 0.0
        self._workers = Workers(jobs or min(most_jobs, describe_host()["cores"]), execute.__name__)
        self._workers.start(1)  # so that it has loaded by the first step
        return describe_host(), self._workers.count

    async def heartbeat(self) -> None:
        if time.monotonic() >= self._next_tidy or self._is_short_of_disk():
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
            self._tidying = asyncio.create_task(asyncio.to_thread(self._tidy))

    async def probe(self, template: Template, sandbox: SandboxKind) -> ProbeReport:
        done: Future[ProbeReport] = self._workers.submit(Task(probe_template, template, sandbox, self._state.path))
        return await asyncio.wrap_future(done)

    async def open(self, id: str, plan: bytes, digests: list[str]) -> list[str]:
        """Returns the digests of the files that this node lacks."""
        await self.close(id)
        self._replicas[id] = replica = _Replica(self._state, id)
        return await asyncio.to_thread(self._prepare_root, replica.root, Plan.model_validate_json(plan), digests)

    async def receive(self, id: str, parcel: Parcel) -> None:
        await asyncio.to_thread(self._store, self._replicas[id].root, parcel)

    async def perform(
        self,
        id: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        outputs: tuple[str, ...],
        new_cases: tuple[str, ...],
        memory: int | None = None,
    ) -> StepReport:
        replica, faults = self._replicas[id], []
        for case in new_cases:  # the audit needs only their names
            replica.root.case_file(case).touch()
        replica.tasks.add(task := Task(function, replica.root.path, *args, memory=memory))
        task.on_fault = lambda *fault: faults.append(fault)
        if replica.is_abandoned:
            task.abandon()
        try:
            value = await asyncio.wrap_future(self._workers.submit(task))
        except (HarnessError, InputError) as error:
            value = error
        replica.tasks.remove(task)
        # Most outputs are small, and a plain reply costs the coordinator less than half of what a stream does.
        return StepReport(value, faults, await asyncio.to_thread(_take_if_small, replica.root.path, outputs))

    async def stream_outputs(self, id: str, outputs: tuple[str, ...]) -> AsyncIterator[Parcel]:
        folder = self._replicas[id].root.path
        parcels = pack(folder, outputs)
        while parcel := await asyncio.to_thread(next, parcels, None):
            yield parcel
        await asyncio.to_thread(discard, folder, outputs)

    async def abandon(self, id: str) -> None:
        if replica := self._replicas.get(id):
            replica.is_abandoned = True
            for task in replica.tasks:
                task.abandon()

    async def close(self, id: str) -> None:
        if replica := self._replicas.pop(id, None):
            await asyncio.to_thread(replica.held.close)

    def _prepare_root(self, root: Root, plan: Plan, digests: list[str]) -> list[str]:
        plan.state_paths += spellings(self._state.given)
        plan.forbidden += self._secrets
        plan.waits_if_drained = False
        root.write(root.plan, plan.model_dump_json())
        self._sweep(self._state.path, plan.sandbox)
        return [digest for digest in digests if not _try_link(self._received / digest, root.blobs.path(digest))]

    def _store(self, root: Root, parcel: Parcel) -> None:
        unpack(parcel, root.blobs.folder, root.path / ".partial")
        for digest, _, is_whole in parcel.pieces:
            if is_whole:
                _try_link(root.blobs.path(digest), self._received / digest)

    def _is_short_of_disk(self) -> bool:
        return spare_bytes(os.statvfs(self._state.path)) < 0

    def _tidy(self) -> None:
        """Removes the roots of killed actors, and the files that no evaluation has used for a while."""
        now = time.time()
        for path in self._state.evals.glob("*@*"):
            with suppress(OSError):
                if now - path.stat().st_mtime > _NEW_ROOT_SECONDS and not Root(path).is_held():
                    Root(path).remove()
        for folder in set(self._state.cache.glob("received-*")) - {self._received}:
            shutil.rmtree(folder, ignore_errors=True)
        oldest = now if self._is_short_of_disk() else now - _KEEP_UNUSED_SECONDS
        for file in self._received.iterdir():
            with suppress(OSError):  # ctime changes whenever a root links the file or unlinks it
                if (status := file.stat()).st_nlink == 1 and status.st_ctime < oldest:
                    file.unlink()


def _take_if_small(folder: Path, names: tuple[str, ...]) -> Parcel | None:
    """If these files fit one parcel, returns it and deletes them."""
    if not (parcel := next(pack(folder, names))).is_last:
        return None
    discard(folder, names)
    return parcel


def _try_link(source: Path, target: Path) -> bool:
    with suppress(OSError):
        os.link(source, target)
        return True
    return False
