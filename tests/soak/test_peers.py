"""A model server that stalls or returns rubbish, and clients that hang up, while honest work flows."""

import threading
import time
from collections import Counter

import grpc
import pytest

from fumehood.v1 import fumehood_pb2 as pb
from fumehood.v1.fumehood_pb2_grpc import FumehoodStub
from harness import wait_for
from model_server import PROJECT
from serving import PASSING, Daemon, cases
from soaking import Flow

CALLS = 24  # that a caller may have under way, so a call that is never counted out soon shows
STREAM, LINES = {"Content-Type": "text/event-stream"}, {"Content-Type": "application/x-ndjson"}
PIECE = '{"choices": [{"text": "x"}]}'
END = '{"choices": [{"text": "", "finish_reason": "stop"}]}'

# A length that is never reached is a stall.
RUBBISH = [
    (200, "", {"Content-Length": 9}),
    (200, f"data: {PIECE}\n\n", STREAM | {"Content-Length": 999}),
    (200, f"data: {PIECE}\n\n", STREAM),
    (200, f"data: {PIECE}\n\ndata: \0\1{PIECE[5:]}\n\ndata: {END}\n\ndata: [DONE]\n\n", STREAM),
    (200, f"data: {PIECE}\n\n<html>502 Bad Gateway</html>\n\ndata: {END}\n\n", STREAM),
    (200, f"{PIECE}\n{PIECE[9:]}\n{END}\n", LINES),
    (200, '{"choices": [{"text": [], "finish_reason": "stop"}]}'),
    (200, '{"choices": [{"text": 7, "finish_reason": "stop"}]}'),
    (200, '{"choices": "x"}'),
    (200, "[" * 100_000),
    (200, "null"),
    (200, ""),
    (200, "\0\xff" * 500),
    (200, "not gzip", {"Content-Encoding": "gzip"}),
    (200, "x", {"Content-Length": "many"}),
    (429, "", {"Retry-After": "nan"}),
    (502, "<html>"),
]


@pytest.fixture
def daemon(sandboxed, server):
    model = {"name": "m", "url": server.url, "timeout": 0.5, "attempts": 2}
    with Daemon(sandboxed) as daemon:
        yield daemon.start(jobs=2, model=[model], limits={"calls_per_caller": CALLS})


def test_a_model_server_stalls_or_returns_rubbish(daemon, server, soak):
    """The model is always right, so a round that is scored as anything else is a fault that became a score."""
    faults = [*RUBBISH, *[None] * len(RUBBISH)] * soak.size(1, 15)
    soak.rng.shuffle(faults)
    rounds = len(faults)
    server.fault = lambda request: faults.pop() if faults and request["max_tokens"] > 16 else None
    with Flow(daemon) as flow:
        results = []
        while faults:
            results.append(daemon.client().complete(PROJECT, "m", cutting={"rounds": 34}))
    for result in results:
        assert (result.state, len(result.rounds)) == ("done", 34), result.detail
        assert [round.reply for round in result.rounds if not round.error and round.reply != round.removed] == []
        assert (result.summary.completion_rate, result.summary.scored + result.summary.model_errors) == (1, 34)
    errors = sum(result.summary.model_errors for result in results)
    soak.figure(f"{rounds // 2} bad replies of {len(RUBBISH)} kinds, {errors} rounds in no rate, {flow.cases} cases")


def test_clients_hang_up(daemon, soak):
    """Half of them cancel the call, and half drop the connection."""
    client, state, hang_ups = daemon.client(), daemon.harness.state, soak.size(CALLS + 1, 200)
    inputs = {
        name: pb.Input(files=pb.Files(contents={path: text.encode() for path, text in files.items()}))
        for name, files in (("snapshot", PASSING), ("cases", cases()))
    }
    watched = client.submit(
        {"snapshot.toml": 'template = "c"'}, cases(500), open=True
    ).id  # it lasts, and has much to say
    with Flow(daemon) as flow:
        for number in range(hang_ups):
            submission = pb.SubmitRequest(
                **inputs, idempotency_key=f"k{number}", options=pb.Options(labels={"n": str(number)})
            )
            gone = threading.Event()

            def half_an_upload(gone=gone):
                yield pb.UploadRequest(name="k.c", data=bytes(100_000))
                gone.wait(60)

            with grpc.insecure_channel(daemon.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
                stub = FumehoodStub(channel)
                next(watch := stub.Watch(pb.WatchRequest(id=watched)))
                calls = [watch, stub.Upload.future(half_an_upload()), stub.Submit.future(submission)]
                time.sleep(soak.rng.uniform(0, 0.02))
                for call in calls if number % 2 else ():
                    call.cancel()
            gone.set()
            with grpc.insecure_channel(daemon.address) as channel:
                assert client.wait(FumehoodStub(channel).Submit(submission).id).summary.correct == 1
    numbers = Counter(record.labels["n"] for record in client.evaluations() if "n" in record.labels)
    assert numbers == Counter(map(str, range(hang_ups)))
    assert len(client.wait(client.close(watched).id).cases) == 500
    wait_for(lambda: [path.name for path in (state / "uploads").rglob("*")] == [".partial"], 10)
    soak.figure(f"{hang_ups} each in an upload, a submission and a watch, {flow.cases} cases")
