"""A node of the cluster as the engine sees it: steps go out, and their outputs come back."""

import asyncio
import os
from collections.abc import Awaitable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fumehood import text
from fumehood.cluster.node_actor import NodeActor, StepReport, code_digest
from fumehood.cluster.parcels import Delivery, pack
from fumehood.engine.node import Node, Step
from fumehood.engine.root import Root
from fumehood.errors import HarnessError, NodeLost, ProbeFailed

_HEARTBEAT_SECONDS, _ANSWER_SECONDS, _START_SECONDS = 2.0, 30.0, 120.0
_PARCELS_AHEAD = 2  # of the coordinator's disk, so that large outputs do not pile up in Ray's object store
_INSTALL = "Install the same fumehood on every node, beside its Ray."

_RemoteActor = ray.remote(
    num_cpus=0,  # leases decide who has a core or a device, between all of fumehood's processes on a host
    max_concurrency=10_000,
    runtime_env={"env_vars": {"RAY_worker_niceness": "0"}},  # or any other program would go ahead of a timed kernel
)(NodeActor)


class RemoteNode(Node):
    """Runs steps through one `NodeActor`. It has no workers until `start`, and none again once it is lost."""

    def __init__(self, id: str, name: str) -> None:
        super().__init__(name, jobs=0)
        self.start_error: ProbeFailed | None = None
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        on_its_node = NodeAffinitySchedulingStrategy(id, soft=False)
        self._actor: Any = _RemoteActor.options(scheduling_strategy=on_its_node).remote()
        self._uploads: dict[str, asyncio.Task[None]] = {}  # by evaluation; done once the node has its files
        self._closing: dict[str, asyncio.Future[None]] = {}
        self._uploading = asyncio.Lock()  # or two evaluations would send the same case set

    async def start(self, cpus: int, jobs: int | None, variables: dict[str, str]) -> None:
        """If fumehood cannot start there, the node gets one worker whose steps fail, so that evaluations say why."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                if await self.call("code_digest") != code_digest():
                    raise HarnessError("its code differs from the coordinator's.")
                host, self.jobs = await self.call("start", cpus, jobs, variables)
        except (NodeLost, TimeoutError):
            self.lose("Its actor did not start.")
        except HarnessError as error:
            self.start_error, self.jobs = ProbeFailed(f"fumehood did not start there: {error.cause}\n", _INSTALL), 1
        else:
            self.cpu, self.cores, self.most_cases = host["cpu"], host["cores"], 2 * self.jobs

    async def watch(self) -> None:
        """Returns when the node is lost. Ray notices a dead host or actor, but not an actor that hangs."""
        try:
            while True:
                await asyncio.wait_for(self.call("heartbeat"), _ANSWER_SECONDS)
                await asyncio.wait([self.lost], timeout=_HEARTBEAT_SECONDS)
        except (HarnessError, TimeoutError) as error:
            self.lose(str(error) or f"It did not answer for {_ANSWER_SECONDS:g} s.")

    def lose(self, cause: str) -> None:
        """Kills the actor, and fails every call that is waiting for it."""
        if not self.loss:
            self.loss, self.jobs = NodeLost(f"The node {self.name} was lost. {cause}"), 0
            self.lost.set_result(None)
            ray.kill(self._actor)

    async def call(self, method: str, *args: Any) -> Any:
        with self._calling():
            return await self._unless_lost(getattr(self._actor, method).remote(*args))

    async def _unless_lost(self, answer: Awaitable[Any]) -> Any:
        """Ray may never fail a call to an actor that hangs, as on a frozen host."""
        future = asyncio.ensure_future(answer)
        try:
            await asyncio.wait([future, self.lost], return_when=asyncio.FIRST_COMPLETED)
            self._check_usable()
            return future.result()
        finally:
            future.cancel()

    def release(self, root: Root) -> None:
        if self._uploads.pop(root.id, None):
            self._closing[root.id] = task = asyncio.create_task(self._close(root.id))
            task.add_done_callback(lambda _: self._closing.pop(root.id, None))

    async def stop(self) -> None:
        """Waits until the node has removed the roots that were released, because they hold the cases' answers."""
        if self._closing:
            await asyncio.wait(self._closing.values(), timeout=_ANSWER_SECONDS)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        """Turns Ray's errors into ours. An answer that arrives after the loss is dropped, so no case counts twice."""
        self._check_usable()
        try:
            yield
        except RayError as error:
            if not self.loss and (isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False)):
                raise HarnessError(_last_line(error), f"See Ray's logs on {self.name}.") from None
            self.lose(_last_line(error))
        self._check_usable()

    def _check_usable(self) -> None:
        if error := self.loss or self.start_error:
            raise error.with_traceback(None)

    def _submit(self, root: Root, step: Step) -> asyncio.Future[Any]:
        return asyncio.create_task(self._perform(root, step))

    async def _close(self, id: str) -> None:
        with suppress(HarnessError):
            await self.call("close", id)

    async def _perform(self, root: Root, step: Step) -> Any:
        """An OSError from here is the coordinator's own, and says nothing about the node."""
        await self._wait_for_upload(root, step)
        if step.task.abandoned.is_set():
            return None
        function, (_, *args) = step.task.call  # the node puts the path of its own root first
        step.task.interrupt = partial(self._actor.abandon.remote, root.id)
        report: StepReport = await self.call(
            "perform", root.id, function, args, step.outputs, step.new_cases, step.task.memory
        )
        for fault in report.faults:
            step.task.on_fault(*fault)
        with closing(Delivery(root.path, step.outputs, f"cases/{step.case}")) as delivery:
            if report.outputs is None:
                await self._download(root, step, delivery)
            elif report.outputs.pieces:
                await asyncio.to_thread(delivery.take, report.outputs)
        if isinstance(report.value, Exception):
            raise report.value
        return report.value

    async def _wait_for_upload(self, root: Root, step: Step) -> None:
        """An evaluation's first step here starts the upload, and so does the next step after a failed one."""
        upload = self._uploads.get(root.id)
        if upload is None or (upload.done() and (upload.cancelled() or upload.exception())):
            upload = self._uploads[root.id] = asyncio.create_task(self._upload(root))
        if not upload.done():
            step.task.interrupt = upload.cancel
            await asyncio.wait([upload])
        if not upload.cancelled():
            upload.result()

    async def _upload(self, root: Root) -> None:
        if earlier := self._closing.get(root.id):  # it is being resumed, and Ray might run `open` before that `close`
            await asyncio.wait([earlier])
        async with self._uploading:
            digests = [name for name in os.listdir(root.blobs.folder) if not name.startswith(".")]
            if lacking := await self.call("open", root.id, root.plan.read_bytes(), digests):
                parcels = pack(root.blobs.folder, lacking)
                while parcel := await asyncio.to_thread(next, parcels, None):
                    await self.call("receive", root.id, parcel)

    async def _download(self, root: Root, step: Step, delivery: Delivery) -> None:
        stream = self._actor.stream_outputs.options(_generator_backpressure_num_objects=_PARCELS_AHEAD)
        with self._calling():
            references = stream.remote(root.id, step.outputs)
            while reference := await self._unless_lost(anext(references, None)):
                await asyncio.to_thread(delivery.take, await self._unless_lost(reference))


def _last_line(error: Exception) -> str:
    return text.printable(str(error).strip().rpartition("\n")[2])[:500]
