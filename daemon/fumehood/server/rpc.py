"""The gRPC interface. proto/fumehood/v1/fumehood.proto is its specification."""

import asyncio
import hashlib
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
import structlog

from fumehood import text
from fumehood.api.fleet import Fleet
from fumehood.api.service import IdempotencyKey, Service
from fumehood.client import wire
from fumehood.completion.dataset.excerpts import read_cuts
from fumehood.engine import results_file, store
from fumehood.engine.root import CLOSE, Root
from fumehood.errors import Denied, HarnessError, InputError, NotFound, Unauthenticated, disk_full
from fumehood.files.disk import is_disk_full
from fumehood.files.schema import validate
from fumehood.kernels.request import CaseSetInput
from fumehood.options.completion import CompletionOptions
from fumehood.options.kernels import Options, RerunOptions
from fumehood.results import AnyRecord, Finished
from fumehood.results.common import OPERATOR
from fumehood.server.admission import Admission
from fumehood.server.credentials import Credentials
from fumehood.server.inputs import Inputs
from fumehood.server.uploads import Uploads
from fumehood.v1 import fumehood_pb2 as pb
from fumehood.v1.fumehood_pb2_grpc import FumehoodServicer

Context = grpc.aio.ServicerContext[Any, Any]
Submission = pb.SubmitRequest | pb.CompleteRequest | pb.JudgeRequest | pb.RerunRequest

_PAGE_BYTES, _PAGE_RECORDS, _PAGE_FILES = 2 << 20, 100, 1000
_MAX_MESSAGE = 1500  # characters of a status: it travels in a header

log = structlog.get_logger()


class Servicer(FumehoodServicer):
    """Each method authenticates its caller, turns the message into a call of the service, and the answer back."""

    def __init__(
        self,
        service: Service,
        admission: Admission,
        uploads: Uploads,
        credentials: Credentials,
        device_variables: dict[str, str],
    ) -> None:
        self._service = service
        self._admission = admission
        self._uploads = uploads
        self._credentials = credentials
        self._device_variables = device_variables

    @asynccontextmanager
    async def _call(self, context: Context) -> AsyncIterator[str]:
        """Yields the caller, and turns errors into status codes."""
        try:
            caller = self._authenticate(context)
            with self._admission.quota.call(caller):
                yield caller
        except Exception as raised:
            error = raised
            if is_disk_full(error):
                error = disk_full()
            elif isinstance(error, FileNotFoundError):
                error = NotFound("request", "what it names was removed meanwhile", "Try again.")
            elif not isinstance(error, InputError | HarnessError):
                log.exception("request failed")
                error = HarnessError("The daemon failed.", "Its log says how.")
            code = next(code for kind, code in wire.STATUS_OF.items() if isinstance(error, kind))
            await context.abort(code, text.printable(str(error))[:_MAX_MESSAGE])

    def _authenticate(self, context: Context) -> str:
        metadata: Any = context.invocation_metadata() or ()
        for key, value in metadata:
            if key == "authorization":
                return self._credentials.caller_with(value.rpartition(" ")[2])
        if context.peer().startswith("unix:"):
            return OPERATOR
        raise Unauthenticated("token", "a call over TCP needs one", "Ask the operator for one, and set FUMEHOOD_TOKEN.")

    def _inputs(self, caller: str) -> Inputs:
        return Inputs(self._service.registry, self._uploads, caller)

    def _fleet(self) -> Fleet:
        return Fleet(self._admission.templates.all(), self._service.state.path, self._device_variables)

    async def _find(self, id: str, caller: str) -> Root:
        return await asyncio.to_thread(store.find, self._service.state, id, caller)

    async def Upload(self, requests: AsyncIterator[pb.UploadRequest], context: Context) -> pb.Uploaded:
        async with self._call(context) as caller:
            self._admission.check_accepting()
            with self._uploads.scratch() as scratch, open(scratch / "data", "wb") as file:
                name = ""
                async for request in requests:
                    name = name or request.name
                    if file.tell() + len(request.data) > (most := self._admission.config.limits.upload):
                        raise InputError(
                            "upload", f"it is larger than {text.size(most)}", "Leave out what isn't needed."
                        )
                    self._admission.check_disk()
                    await asyncio.to_thread(file.write, request.data)
                file.flush()
                await context.send_initial_metadata(())  # fails if the stream ended because its caller hung up
                if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
                    raise InputError("name", f"{name[:200]!r} is no file name", "Give one like snapshot.tar.gz.")
                if name.lower().endswith(".toml"):
                    raise InputError("name", "a declaration alone cannot be uploaded", "Pack its folder.")
                named = (scratch / "data").rename(scratch / name)
                return pb.Uploaded(digest=await asyncio.to_thread(self._uploads.add, caller, named))

    async def GetUpload(self, request: pb.Uploaded, context: Context) -> pb.Uploaded:
        async with self._call(context) as caller:
            await asyncio.to_thread(self._uploads.get, caller, request.digest)
            return request

    # What a thread has begun to accept it finishes, even if the caller hangs up. A retry then finds it by its key.

    async def Submit(self, request: pb.SubmitRequest, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            options, inputs = validate(Options, wire.choices_in(request.options), "options"), self._inputs(caller)
            request.options.ClearField("deadline")  # a retry has less time left
            snapshot, cases = partial(inputs.snapshot, request.snapshot), partial(inputs.cases, request.cases)
            submit = partial(self._service.submit_kernels, caller, snapshot, cases, options, _key(request))
            return _evaluation(await asyncio.to_thread(submit))

    async def Complete(self, request: pb.CompleteRequest, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            fields = {name: wire.choices_in(getattr(request, name)) for name in ("cutting", "prompting", "judging")}
            options = validate(CompletionOptions, {"model": request.model, "url": request.url, **fields}, "request")
            request.judging.ClearField("deadline")
            if not 0 < len(request.inputs) <= 100:
                raise InputError("inputs", "there must be from 1 to 100", "Give the files to cut.")

            def inputs() -> list[CaseSetInput]:
                return [self._inputs(caller).files(given, "inputs") for given in request.inputs]

            model, key = options.model_table(), _key(request)
            submit = partial(self._service.submit_completion, caller, inputs, model, options, key)
            return _evaluation(await self._admission.when_free_to_cut(submit))

    async def Judge(self, request: pb.JudgeRequest, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            submit = partial(self._service.judge, caller, request.id, request.trim, _key(request))
            return _evaluation(await asyncio.to_thread(submit))

    async def Rerun(self, request: pb.RerunRequest, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            given = {"timing": request.timing or None, "profile": request.profile, "sanitize": request.sanitize}
            options = validate(RerunOptions, given, "request")
            submit = partial(self._service.rerun, caller, request.id, request.case, options, _key(request))
            return _evaluation(await asyncio.to_thread(submit))

    async def Get(self, request: pb.GetRequest, context: Context) -> pb.GetResponse:
        async with self._call(context) as caller:
            root = await self._find(request.id, caller)
            return await asyncio.to_thread(_page, root, self._service.record(root), _number(request.page_token))

    async def GetCuts(self, request: pb.GetRequest, context: Context) -> pb.GetCutsResponse:
        async with self._call(context) as caller:
            start = _number(request.page_token)
            found = read_cuts(await self._find(request.id, caller), start)
            cuts = await asyncio.to_thread(list, itertools.islice(found, _PAGE_FILES))
            token = str(start + len(cuts)) if len(cuts) == _PAGE_FILES else ""
            return pb.GetCutsResponse(cuts=[wire.to_message(cut, pb.Cut) for cut in cuts], next_page_token=token)

    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListResponse:
        async with self._call(context) as caller:
            size = min(request.page_size, _PAGE_RECORDS) if request.page_size > 0 else _PAGE_RECORDS
            found = store.records(self._service.state, dict(request.labels), caller, request.page_token)
            page = await asyncio.to_thread(list, itertools.islice(found, size + 1))
            token = page[size - 1].id if len(page) > size else ""
            return pb.ListResponse(evaluations=map(_evaluation, page[:size]), next_page_token=token)

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.Event]:
        async with self._call(context) as caller:
            root = await self._find(request.id, caller)
            async for event in self._service.engine.follow(root, _number(str(request.cursor))):
                yield wire.to_message(event, pb.Event)

    async def Cancel(self, request: pb.EvaluationId, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            return _evaluation(await self._service.cancel(await self._find(request.id, caller)))

    async def Close(self, request: pb.EvaluationId, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            root = await self._find(request.id, caller)
            store.order(root, CLOSE)
            return _evaluation(self._service.record(root))

    async def Resume(self, request: pb.EvaluationId, context: Context) -> pb.Evaluation:
        async with self._call(context) as caller:
            return _evaluation(await self._service.resume(await self._find(request.id, caller)))

    async def Delete(self, request: pb.EvaluationId, context: Context) -> pb.Empty:
        async with self._call(context) as caller:
            await asyncio.to_thread(store.delete, await self._find(request.id, caller))
            return pb.Empty()

    async def ListFiles(self, request: pb.FileRequest, context: Context) -> pb.ListFilesResponse:
        async with self._call(context) as caller:
            names = await asyncio.to_thread(store.file_names, await self._find(request.id, caller), request.case)
            end = _number(request.page_token) + _PAGE_FILES
            token = str(end) if end < len(names) else ""
            return pb.ListFilesResponse(names=names[end - _PAGE_FILES : end], next_page_token=token)

    async def ReadFile(self, request: pb.FileRequest, context: Context) -> AsyncIterator[pb.Chunk]:
        async with self._call(context) as caller:
            chunks = store.read_file(await self._find(request.id, caller), request.case, request.name)
            while data := await asyncio.to_thread(next, chunks, b""):
                yield pb.Chunk(data=data)

    async def Probe(self, request: pb.ProbeRequest, context: Context) -> pb.ProbeResponse:
        async with self._call(context) as caller:
            sandbox = validate(Options, {"sandbox": request.sandbox or None}, "request").sandbox
            reports = await self._service.probe(caller, request.template, sandbox)
            return pb.ProbeResponse(templates=[wire.to_message(report, pb.ProbeReport) for report in reports])

    async def ListDevices(self, request: pb.Empty, context: Context) -> pb.ListDevicesResponse:
        async with self._call(context):
            statuses = await asyncio.to_thread(self._fleet().statuses)
            return pb.ListDevicesResponse(devices=[wire.to_message(status, pb.DeviceStatus) for status in statuses])

    async def DrainDevice(self, request: pb.DeviceName, context: Context) -> pb.DeviceStatus:
        async with self._call(context) as caller:
            _check_is_operator(caller)
            return wire.to_message(await asyncio.to_thread(self._fleet().drain, request.name), pb.DeviceStatus)

    async def RestoreDevice(self, request: pb.DeviceName, context: Context) -> pb.DeviceStatus:
        async with self._call(context) as caller:
            _check_is_operator(caller)
            status = await asyncio.to_thread(self._fleet().restore, request.name, self._admission.config.sandbox)
            return wire.to_message(status, pb.DeviceStatus)

    async def RegisterCaseSet(self, request: pb.RegisterCaseSetRequest, context: Context) -> pb.CaseSetInfo:
        async with self._call(context) as caller:
            _check_is_operator(caller)
            cases = partial(self._inputs(caller).files, request.cases, "cases")
            info = await self._service.register(request.name, cases, vet=not request.skip_vetting)
            return wire.to_message(info, pb.CaseSetInfo)

    async def UnregisterCaseSet(self, request: pb.CaseSetName, context: Context) -> pb.Empty:
        async with self._call(context) as caller:
            _check_is_operator(caller)
            await asyncio.to_thread(self._service.registry.unregister, request.name)
            return pb.Empty()

    async def ListCaseSets(self, request: pb.Empty, context: Context) -> pb.ListCaseSetsResponse:
        async with self._call(context):
            infos = await asyncio.to_thread(self._service.registry.all)
            return pb.ListCaseSetsResponse(case_sets=[wire.to_message(info, pb.CaseSetInfo) for info in infos])


def _key(request: Submission) -> IdempotencyKey:
    fingerprint = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
    return IdempotencyKey(request.idempotency_key, fingerprint)


def _evaluation(record: AnyRecord) -> pb.Evaluation:
    return wire.to_message(record, pb.Evaluation)


def _page(root: Root, record: AnyRecord, start: int) -> pb.GetResponse:
    response = pb.GetResponse(evaluation=_evaluation(record))
    for entry, offset in results_file.read(root, record, start):
        if isinstance(entry, Finished):
            response.cases.append(wire.to_message(entry, pb.Finished))
        else:
            response.rounds.append(wire.to_message(entry, pb.Round))
        if offset - start > _PAGE_BYTES:
            response.next_page_token = str(offset)
            break
    return response


def _number(token: str) -> int:
    if token and not (token.isascii() and token.isdecimal() and len(token) < 16):
        raise InputError(repr(token[:40]), "this is no page token or cursor", "Use one that you were given.")
    return int(token or 0)


def _check_is_operator(caller: str) -> None:
    if caller != OPERATOR:
        raise Denied(caller, "only the operator may do this", "Use the unix socket, without a token.")
