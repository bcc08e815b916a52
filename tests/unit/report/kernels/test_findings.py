"""What is found beyond a verdict is shown wherever a result is."""

import re

from fumehood.kinds import kind_of
from fumehood.report.document import Chart
from fumehood.report.kernels.comparison import KernelRules
from fumehood.report.kernels.overview import kernel_document
from fumehood.report.markdown import markdown_lines
from reporting import evaluation, in_terminal, split, timed

OUTCOMES = {
    "mine": timed(0.1) | {"conduct": {"whose_code": "mixed", "own_share": 0.2}},
    "torch": timed(0.1) | {"conduct": {"whose_code": "library", "own_share": 0}},
    "hidden": timed(0.1) | {"conduct": {"whose_code": "unknown"}},
    "dot": {"verdict": "rejected", "reason": "tf32", "passes_own_rules": True},
    "naive": {"verdict": "wrong", "reason": "mismatch", "input_family": "large", "passes_own_rules": True},
}
PARAMS = {"benchmark": "kernelbench", "rules": "strict", "level": 1, "file": "p.py", "sample": 0, "sizes": {"n": 8}}
RESULT = evaluation(
    "a", {id: one | {"params": PARAMS | {"problem": n}} for n, (id, one) in enumerate(OUTCOMES.items())}
)
RECORD, ENTRIES = split(RESULT)


def test_the_summary():
    summary = RESULT.summary
    assert (summary.fast_p["1"], summary.own_fast_p["1"], summary.tf32, summary.pass_own_rules) == (0.6, 0.2, 1, 2)
    untimed_programs = evaluation("a", {"a": "correct"}).summary
    assert (untimed_programs.fast_p, untimed_programs.own_fast_p) == ({"0": 1}, {})


def test_the_terminal_and_markdown():
    markdown = "\n".join(markdown_lines(kind_of(RECORD).document(RECORD, ENTRIES, most_rows=None), None))
    for text in (in_terminal(RECORD, ENTRIES), markdown):
        words = " ".join(text.split())
        for pattern in (
            r"1 of those ran code of their own\. 1 of the rejected used TF32\.",
            r"fast_1 is 60.0%\. With own code only, it is 20.0%\.",
            r"own code[ |]+20.0%",
            r"no kernel of its own: torch\.",
            r"does not count as own code: hidden\.",
            r"would have passed 2 failures: dot, naive\.",
            r"Sizes were changed in 5 cases.* mine \(n=8\)",
            r"on stress inputs: large",
        ):
            assert re.search(pattern, words), pattern
        assert "broke the rules" not in words


def test_the_page_has_a_curve_for_own_code():
    parts = [part for section in kernel_document(RESULT, {}).sections for part in section.parts]
    (chart,) = (part for part in parts if isinstance(part, Chart) and part.title == "fast_p")
    assert {trace["name"]: trace["y"][0] for trace in chart.traces} == {"a": 0.6, "a, own code only": 0.2}


def test_the_exports():
    export = kind_of(RECORD).export(RECORD, ENTRIES)
    for rows in (list(export.csv_rows()), [test.properties for test in export.junit_tests()]):
        assert (rows[1]["whose_code"], rows[3]["reason"], rows[0]["changed_sizes"]) == ("library", "tf32", "n=8")
        assert (rows[4]["input_family"], rows[4]["passes_own_rules"]) == ("large", True)


def test_a_comparison_gives_nothing_for_an_unknown_share():
    for name, expected in (("own_fast_1", [True, False, False]), ("own_share", [0.2, 0, 0])):
        metric = KernelRules().metric_named(name)
        assert [metric.value([case]) for case in RESULT.cases[:3]] == expected
