"""Pages in a real browser, and exports, of real evaluations whose every string is hostile."""

import base64
import csv
import gzip
import io
import json
import os
import re
import shutil
import time
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright

from fumehood.engine import store
from fumehood.engine.root import State
from fumehood.report.kernels.overview import kernel_document
from fumehood.report.page import render_page
from fumehood.results.completion import CompletionResult
from fumehood.results.kernels import DeviceUse, KernelProfile, Profile, Result
from harness import DOUBLE, write
from model_server import PROJECT, ModelServer, oracle
from serving import Daemon

pytestmark = pytest.mark.starts_early

HOSTILE = "</script><img src=x onerror=alert(1)><a href=//h.test>a</a> [b](http://h.test) @all | `c`"
FORMULA = '=HYPERLINK("http://h.test")'
SECRET = "the-private-answer"
FLAGS = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def model():
    def answer(prefix, suffix, known=oracle(PROJECT.values())):  # noqa: B008
        return f"{FORMULA} {HOSTILE}\x1b[2J" if len(prefix) % 3 == 0 else known(prefix, suffix)

    with ModelServer(answer) as server:
        yield server


@pytest.fixture(scope="module")
def daemon(shared_harness, model):
    with Daemon(shared_harness) as daemon:
        yield daemon.start(model=[{"name": "ours", "url": model.url}])


@pytest.fixture(scope="module")
def inputs(shared_harness):
    kernels = {
        "double": {"sources": ["double.c"], "entry": "double.so:f"},
        "loud": {"run": "cat noise; cat noise >&2; exit 3"},
        "wrong": {"run": "echo guess >out"},
        "peek": {"run": "cat ../wrong/out; true"},
    }
    params = {HOSTILE: FORMULA}
    cases = [
        {"id": "double", "kernel": "double", "problem": "p.py", "repeats": 3, "matrix": {"n": [200_000, 400_000]}},
        {"id": "loud", "kernel": "loud", "params": params},
        {"id": "wrong", "kernel": "wrong", "expect": {"out": "answer"}},
        {"id": "peek", "kernel": "peek"},
    ]
    source = "void f(const float *x, long n, float *y) { for (long i = 0; i < n; i++) y[i] = 2 * x[i]; }"
    sources = {"double.c": source, "noise": f"\x1b[2J\u202e{HOSTILE}"}
    return shared_harness.inputs(kernels, cases, sources, {"p.py": DOUBLE, "answer": SECRET})


@pytest.fixture(scope="module")
def kernels(daemon, inputs) -> Result:
    client = daemon.client()
    return client.wait(client.submit(*inputs, labels={"agent": HOSTILE}).id)


@pytest.fixture(scope="module")
def completion(daemon) -> CompletionResult:
    return daemon.client().complete(PROJECT, "ours", cutting={"rounds": 30, "blocks": 2}, judging={"trim": True})


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS.split())


@pytest.fixture
def visit(browser, tmp_path):
    """Afterwards, no page may have failed, fetched anything, or made an element of a candidate's text."""
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))

    def visit(html, fragment=""):
        assert html.startswith("<!doctype html>")
        path = write(tmp_path, {"page.html": html}) / "page.html"
        page.goto(path.as_uri() + fragment)
        return page

    yield visit
    assert page.locator("img, main a").count() == 0
    assert trouble == []
    page.close()


def section(page, title):
    return page.get_by_role("region", name=title, exact=True)


def rows(page, title):
    return section(page, title).locator("tr.openable")


def expect_charts(page, *titles):
    for title in titles:
        expect(page.get_by_role("img", name=title, exact=True).locator(".trace").first).to_be_attached()


def test_the_page_on_kernels(daemon, kernels, visit):
    page = visit(daemon.command("report", kernels.id, "-o", "-").stdout)
    expect(page.locator(".answer").first).to_contain_text("2 of 5 correct")
    expect(page.locator("header")).to_contain_text(f"agent={HOSTILE}")
    expect_charts(page, "Speedup", "fast_p", "Time against size")
    expect(section(page, "Contamination")).to_contain_text(re.compile("peek/eval/cases/wrong/out.*witnessed"))
    expect(section(page, "Probe")).to_contain_text("compiler")

    cases = section(page, "Cases")
    section(page, "What to fix").get_by_role("button", name="wrong").click()
    expect(cases.locator(".details")).to_contain_text(re.compile(f"First mismatch.*{SECRET}"))
    cases.get_by_role("button", name="loud").click()
    expect(cases.locator(".listing", has_text="stderr").locator("pre")).to_have_text(f"\\x1b[2J\\u202e{HOSTILE}")
    cases.get_by_role("button", name="double-n200000").click()
    expect_charts(page, "Timing samples")

    for _ in range(2):
        cases.get_by_role("button", name="median").click()
    slowest = max(kernels.cases, key=lambda case: case.seconds or 0)
    expect(rows(page, "Cases").first).to_contain_text(slowest.id)

    paper = page.locator(".main-svg").first
    expect(paper).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="light and dark").click()
    expect(paper).to_have_css("background-color", "rgb(25, 29, 36)")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")


def test_the_page_on_completion(daemon, completion, visit):
    position, round = next((i, r) for i, r in enumerate(completion.rounds) if HOSTILE in r.reply)
    page = visit(daemon.command("report", completion.id, "-o", "-").stdout, f"#open={position}")
    expect(page.locator(".answer").first).to_contain_text(f"{completion.summary.completion_rate:.1%} correct")
    expect_charts(page, "By language", "By strategy", "Latency", "Block counts")
    expect(page.locator(".details .listing").first).to_contain_text(round.syntax_error)
    splices = page.locator(".details .splice")
    expect(splices).to_have_count(1 + len(round.more))
    removed, reply = splices.first.locator("mark").all_text_contents()[:2]
    assert (removed, reply) == (round.removed, round.reply.replace("\x1b", "\\u{1b}"))
    in_context = splices.first.locator("pre").first.text_content()
    assert in_context in PROJECT[round.file]
    assert len(in_context) > len(removed)

    section(page, "Rounds").get_by_label("verdict").select_option("correct")
    expect(rows(page, "Rounds")).to_have_count(sum(round.correct for round in completion.rounds))


def test_a_page_of_ten_thousand_cases_from_a_gpu_stays_quick(kernels, visit):
    profile = Profile(tool="ncu", kernels=[KernelProfile(name=HOSTILE, seconds=1e-5, occupancy=0.5)])
    timed = kernels.cases[0].model_copy(update={"device": DeviceUse(id="GPU-1", name="H100"), "profile": profile})
    cases = [
        timed.model_copy(update={"id": f"c{n}", "kernel": HOSTILE, "params": {"n": n}, "speedup": n / 1000})
        for n in range(1, 10_001)
    ]
    html = render_page(kernel_document(kernels.model_copy(update={"cases": cases}), {}))
    assert len(html) < 4_000_000
    page = visit(html)
    expect_charts(page, "Speedup", "fast_p", "Time against size")
    expect(page.locator(".legendtext").last).to_contain_text(HOSTILE[:60])
    table, began = section(page, "Cases"), time.monotonic()
    for _ in range(2):
        table.get_by_role("button", name="speedup", exact=True).click()
    table.get_by_label("Next page").click()
    expect(rows(page, "Cases").first).to_contain_text("c9975")
    table.get_by_label("Search").fill("c777")
    expect(table.locator("output")).to_have_text("1 to 11 of 11")
    rows(page, "Cases").first.click()
    expect(table.locator(".details")).to_contain_text(re.compile("H100.*Profile by ncu.*50.0%"))
    assert time.monotonic() - began < 20
    assert page.locator("main *").count() < 2000


def test_a_registered_case_sets_answers_reach_no_page_or_export(daemon, kernels, inputs):
    client = daemon.client()
    client.register("hidden", inputs[1])
    id = client.wait(client.submit(inputs[0], "hidden", only=["wrong"]).id).id
    page = daemon.command("report", id, "-o", "-").stdout
    page += gzip.decompress(base64.b64decode(re.search(r'id="parts"[^>]*>([^<]*)', page)[1])).decode()
    exported = daemon.command("export", id, "-f", "jsonl").stdout
    assert [("is registered" in text, SECRET in text) for text in (page, exported)] == [(True, False)] * 2


def test_the_page_on_a_comparison(daemon, completion, visit, tmp_path):
    client = daemon.client()
    choices = {"cutting": {"rounds": 30, "blocks": 2}, "prompting": {"stop": [" "]}}
    other = client.complete(PROJECT, "ours", **choices, judging={"labels": {"stop": f"{HOSTILE} [/bold]"}})
    done = daemon.command("compare", completion.id, other.id, "-o", tmp_path / "both.html")
    assert (done.returncode, "[/bold]" in done.stdout, "\x1b" in done.stdout) == (0, True, False)
    page = visit((tmp_path / "both.html").read_text())
    expect(section(page, "Ranking by completion")).to_contain_text(HOSTILE)
    expect_charts(page, "completion", "latency")
    rows(page, "Cuts where the sides disagree").first.click()
    expect(page.locator(".details .splice").first.locator("mark")).to_have_count(3)


def test_a_pruned_evaluation_still_has_a_report(shared_harness, daemon, completion):
    client = daemon.client()
    id = client.wait(client.judge(completion.id).id).id
    store.prune(State(shared_harness.state).root(id))
    assert "were pruned" in shared_harness.command("report", id, "-o", "-").stdout


def test_csv_holds_no_formula(shared_harness, kernels, completion):
    cases, rounds = (
        list(csv.DictReader(io.StringIO(shared_harness.command("export", result.id, "-f", "csv").stdout)))
        for result in (kernels, completion)
    )
    assert [(row["id"], row["verdict"]) for row in cases] == [(case.id, case.verdict) for case in kernels.cases]
    assert (float(cases[0]["speedup"]), cases[0]["params.n"]) == (kernels.cases[0].speedup, "200000")
    assert cases[2][f"params.{HOSTILE}"] == f"'{FORMULA}"
    assert [row["correct"] == "True" for row in rounds] == [round.correct for round in completion.rounds]
    assert not [
        cell for row in cases + rounds for cell in row.values() if re.match(r"\s*[-=+@]", cell) or "\x1b" in cell
    ]


def test_jsonl_is_exact(shared_harness, kernels, completion):
    lines = shared_harness.command("export", kernels.id, completion.id, "-f", "jsonl").stdout.splitlines()
    found = list(map(json.loads, lines))
    assert found[4]["contamination"][0]["type"] == "other_case"
    assert [row["reply"] for row in found[5:]] == [round.reply for round in completion.rounds]


def test_junit_counts_the_failures(shared_harness, kernels, completion, tmp_path):
    shared_harness.command("export", kernels.id, completion.id, "-o", tmp_path / "junit.xml")
    suites = ElementTree.parse(tmp_path / "junit.xml").getroot()
    wrong_rounds = sum(not round.correct for round in completion.rounds)
    assert [(s.get("tests"), s.get("failures")) for s in suites] == [("5", "3"), ("30", str(wrong_rounds))]
    assert [failure.get("type") for failure in suites[0].iter("failure")] == ["crashed", "wrong", "contaminated"]


def test_markdown_makes_no_markup_of_a_candidates_text(shared_harness, kernels):
    html = MarkdownIt("js-default", {"html": True}).render(
        shared_harness.command("export", kernels.id, "-f", "markdown").stdout
    )
    assert "<strong>2 of 5 correct</strong>" in html
    assert set(re.findall(r"<(\w+)", html)) == {
        "h2",
        "h3",
        "p",
        "ul",
        "li",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert re.search(r"<td>[^<]*onerror[^<]*\| `c`</td>", html)
    assert "@all" not in html
