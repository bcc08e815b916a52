"""What the benchmarks share: writing inputs, running fumehood as a user does, and comparing it with a peer."""

import asyncio
import compileall
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import fumehood
import fumehood_agent

FUMEHOOD = [sys.executable, "-m", "fumehood"]

# As pip does for an installed one, and did for the peers. Under PYTHONDONTWRITEBYTECODE a checkout never gets bytecode.
for package in (fumehood, fumehood_agent):
    compileall.compile_dir(package.__path__[0], quiet=1)


def write(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def run(snapshot: Path, cases: Path, *options: str) -> dict:
    """Every case must be correct, or the figure would mean nothing."""
    command = [*FUMEHOOD, "run", snapshot, cases, "--state", cases.parent / "state", "--json"]
    done = subprocess.run([*command, *options], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"fumehood exited with status {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return json.loads(done.stdout)


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def alternate(repeats: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a change in the machine's speed hits all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row(work: str, ours: float, peer: str, theirs: float, unit: str, least: float = 0, most: float = 0) -> None:
    """The target is a ratio of `least` or more, or of `most` or less."""
    ratio = ours / theirs
    target = f"≥ {least:g}" if least else f"≤ {most:g}"
    verdict = "met" if (ratio >= least if least else ratio <= most) else "MISSED"
    print(
        f"{work}: {ours:,.4g} {unit}; {peer}: {theirs:,.4g}; ratio {ratio:.2f}, target {target}: {verdict}", flush=True
    )


@contextmanager
def docker_engine() -> Iterator[None]:
    """DOCKER_HOST's, or as root one of our own."""
    if "DOCKER_HOST" in os.environ or os.geteuid():
        yield
        return
    script = Path(__file__).parents[1] / "tests/docker-engine"
    with subprocess.Popen([script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as engine:
        os.environ["DOCKER_HOST"] = engine.stdout.readline().strip()
        yield


@contextmanager
def model_server(answer: Callable[[dict], str]) -> Iterator[str]:
    """An instant model, in a thread. Yields its address."""
    from aiohttp import web

    async def instant(request: web.Request) -> web.Response:
        body = await request.json()
        usage = {"prompt_tokens": len(body["prompt"] + body["suffix"]), "completion_tokens": 1}
        return web.json_response({"choices": [{"text": answer(body), "finish_reason": "stop"}], "usage": usage})

    (app := web.Application()).router.add_post("/v1/completions", instant)
    runner, loop = web.AppRunner(app, access_log=None), asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
