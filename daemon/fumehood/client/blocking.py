"""The blocking client."""

import copy
import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import grpc
from typing_extensions import Self

from fumehood.api.inputs import Input, ModelInput, SourceFiles, Submit, completion_choices
from fumehood.api.protocol import Api
from fumehood.client import wire
from fumehood.client.connection import Connection, seconds_left
from fumehood.client.inputs import cases_input, completion_request, prompting_in, snapshot_input
from fumehood.files.package import check_apart, origin_of
from fumehood.files.schema import validate
from fumehood.options.kernels import Options
from fumehood.results import AnyRecord, Entry, Event
from fumehood.results.common import DeviceStatus, ProbeReport
from fumehood.results.completion import Cut, Round
from fumehood.results.kernels import CaseSetInfo, Finished
from fumehood.v1 import fumehood_pb2 as pb

T = TypeVar("T")


class Client(Api):
    """The API of a daemon. `Api` describes the methods."""

    def __init__(
        self, address: str | None = None, token: str | None = None, ca: Path | str | None = None, patience: float = 60
    ) -> None:
        """The defaults are FUMEHOOD_SERVER, FUMEHOOD_TOKEN and FUMEHOOD_CA.

        `patience` is how many seconds to wait for a daemon that is restarting.
        """
        self._connection = Connection(address, token, ca, patience)
        self._stub = self._connection.stub
        self._until: float | None = None

    def disconnect(self) -> None:
        self._connection.channel.close()

    def giving_up_at(self, moment: float | None) -> Self:
        other = copy.copy(self)
        other._until = moment
        return other

    def submitter(self, cases: Input) -> Submit:
        send_cases = cache(partial(cases_input, self._connection, cases))

        def submit(snapshot: Input, options: Options, key: str | None) -> AnyRecord:
            # What is private never travels inside a snapshot.
            private = {Path(path).resolve() for path in options.forbidden}
            if isinstance(snapshot, Path) and isinstance(cases, Path):
                check_apart(snapshot, cases)
                private.add(origin_of(cases).resolve())
            return self._submit(snapshot_input(self._connection, snapshot, private), send_cases(), options, key)

        return submit

    def submit_vetting(self, cases: Input, **options: Any) -> AnyRecord:
        chosen = validate(Options, options | {"only_vet": True}, "options")
        return self._submit(None, cases_input(self._connection, cases), chosen, key=None)

    def submit_completion(
        self, /, files: SourceFiles, model: ModelInput, key: str | None = None, **options: Any
    ) -> AnyRecord:
        table, chosen = completion_choices(model, options)
        request = completion_request(self._connection, files, table, chosen)
        request.idempotency_key = key or uuid.uuid4().hex
        return wire.to_record(self._call(self._stub.Complete, request))

    def check_model(self, table: Mapping[str, Any], where: str) -> None:
        prompting_in(table, where)

    def judge(self, id: str, trim: bool = False) -> AnyRecord:
        return wire.to_record(
            self._call(self._stub.Judge, pb.JudgeRequest(id=id, trim=trim, idempotency_key=uuid.uuid4().hex))
        )

    def rerun(
        self, id: str, case: str, timing: str | None = None, profile: bool = False, sanitize: bool = False
    ) -> AnyRecord:
        request = pb.RerunRequest(id=id, case=case, timing=timing or "", profile=profile, sanitize=sanitize)
        request.idempotency_key = uuid.uuid4().hex
        return wire.to_record(self._call(self._stub.Rerun, request))

    def watch(self, id: str, cursor: int = 0) -> Iterator[Event]:
        """It goes on across disconnects, and restarts of the daemon."""
        stream: Any = None

        def next_message() -> pb.Event:
            nonlocal stream
            current, stream = stream, None  # if it fails, the next attempt opens a new one at the cursor
            if current is None:
                request = pb.WatchRequest(id=id, cursor=cursor)
                current = self._stub.Watch(request, seconds_left(self._until), self._connection.metadata)
            message: pb.Event = next(current)
            stream = current
            return message

        try:
            while True:
                event = wire.to_model(self._connection.retrying(next_message, self._until), Event)
                cursor, id = event.cursor, event.record.id if event.record else id
                yield event
                if event.record and event.record.is_final:
                    return
        finally:
            if stream:
                stream.cancel()

    def stream(self, id: str) -> tuple[AnyRecord, Iterator[Entry]]:
        pages = self._pages(self._stub.Get, request := pb.GetRequest(id=id))
        first = next(pages)
        request.id = first.evaluation.id

        def entries() -> Iterator[Entry]:
            for page in itertools.chain([first], pages):
                yield from (wire.to_model(entry, Finished) for entry in page.cases)
                yield from (wire.to_model(entry, Round) for entry in page.rounds)

        return wire.to_record(first.evaluation), entries()

    def cuts(self, id: str) -> Iterator[Cut]:
        for page in self._pages(self._stub.GetCuts, pb.GetRequest(id=id)):
            yield from (wire.to_model(cut, Cut) for cut in page.cuts)

    def evaluations(self, labels: Mapping[str, str] | None = None) -> Iterator[AnyRecord]:
        for page in self._pages(self._stub.List, pb.ListRequest(labels=labels)):
            yield from (wire.to_record(evaluation) for evaluation in page.evaluations)

    def cancel(self, id: str) -> AnyRecord:
        return wire.to_record(self._call(self._stub.Cancel, pb.EvaluationId(id=id)))

    def close(self, id: str) -> AnyRecord:
        return wire.to_record(self._call(self._stub.Close, pb.EvaluationId(id=id)))

    def resume(self, id: str) -> AnyRecord:
        return wire.to_record(self._call(self._stub.Resume, pb.EvaluationId(id=id)))

    def delete(self, id: str) -> None:
        self._call(self._stub.Delete, pb.EvaluationId(id=id))

    def file_names(self, id: str, case: str = "") -> list[str]:
        return [
            name for page in self._pages(self._stub.ListFiles, pb.FileRequest(id=id, case=case)) for name in page.names
        ]

    def read_file(self, id: str, case: str, name: str) -> Iterator[bytes]:
        try:
            request = pb.FileRequest(id=id, case=case, name=name)
            yield from (chunk.data for chunk in self._stub.ReadFile(request, metadata=self._connection.metadata))
        except grpc.RpcError as failure:
            raise self._connection.error_for(failure) from None

    def probe(self, template: str | None = None, sandbox: str | None = None) -> list[ProbeReport]:
        response = self._call(self._stub.Probe, pb.ProbeRequest(template=template or "", sandbox=sandbox))
        return [wire.to_model(report, ProbeReport) for report in response.templates]

    def devices(self) -> list[DeviceStatus]:
        return [wire.to_model(one, DeviceStatus) for one in self._call(self._stub.ListDevices, pb.Empty()).devices]

    def drain(self, device: str) -> DeviceStatus:
        return wire.to_model(self._call(self._stub.DrainDevice, pb.DeviceName(name=device)), DeviceStatus)

    def restore(self, device: str) -> DeviceStatus:
        return wire.to_model(self._call(self._stub.RestoreDevice, pb.DeviceName(name=device)), DeviceStatus)

    def register(self, name: str, cases: Path | Mapping[str, str | bytes], vet: bool = True) -> CaseSetInfo:
        request = pb.RegisterCaseSetRequest(name=name, cases=cases_input(self._connection, cases), skip_vetting=not vet)
        return wire.to_model(self._call(self._stub.RegisterCaseSet, request), CaseSetInfo)

    def unregister(self, name: str) -> None:
        self._call(self._stub.UnregisterCaseSet, pb.CaseSetName(name=name))

    def case_sets(self) -> list[CaseSetInfo]:
        return [wire.to_model(info, CaseSetInfo) for info in self._call(self._stub.ListCaseSets, pb.Empty()).case_sets]

    def _call(self, method: Callable[..., T], request: Any) -> T:
        return self._connection.call(method, request, self._until)

    def _submit(self, snapshot: pb.Input | None, cases: pb.Input, options: Options, key: str | None) -> AnyRecord:
        request = pb.SubmitRequest(
            snapshot=snapshot,
            cases=cases,
            options=wire.to_message(options, pb.Options),
            idempotency_key=key or uuid.uuid4().hex,
        )
        return wire.to_record(self._call(self._stub.Submit, request))

    def _pages(self, method: Any, request: Any) -> Iterator[Any]:
        while True:
            yield (page := self._call(method, request))
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token
