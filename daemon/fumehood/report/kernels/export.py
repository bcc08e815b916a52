"""A kernel evaluation's cases as JSONL, CSV and JUnit tests, in the case set's order."""

from collections.abc import Iterator

from fumehood.report.export import Export, JunitTest, Row, prefixed
from fumehood.results.benchmarks import changed_sizes, sizes_text
from fumehood.results.kernels import CaseResult, Conduct, Finished, Record


class CaseExport(Export[Record, Finished]):
    def jsonl_rows(self) -> Iterator[Row]:
        for entry in self._in_order():
            yield entry.result.model_dump(mode="json") | entry.model_dump(mode="json", include={"contamination"})

    def csv_rows(self) -> Iterator[Row]:
        return (_csv_row(entry.result) for entry in self._in_order())

    def junit_tests(self) -> Iterator[JunitTest]:
        yield from (_junit_test(entry.result) for entry in self._in_order())
        if skipped := self.record.summary.skipped:
            message = f"{skipped} were not run after the first failure."
            yield JunitTest("fumehood", "the remaining cases", outcome="skipped", message=message)

    def _in_order(self) -> list[Finished]:
        return sorted(self._entries, key=lambda entry: entry.position)


def _csv_row(case: CaseResult) -> Row:
    row = case.model_dump(include={"id", "kernel", "verdict", "seconds", "speedup"})
    row |= {"scored_speedup": case.scored_speedup, "withheld": case.withheld}
    timing = case.timing
    row["seconds_low"], row["seconds_high"] = timing.interval if timing else (None, None)
    row["speedup_low"], row["speedup_high"] = (timing and timing.speedup_interval) or (None, None)
    row["baseline_seconds"] = timing and timing.baseline and timing.baseline.seconds
    row["samples"] = timing and len(timing.samples)
    for name in ("overhead_explains_speedup", "device_seconds", "bytes_per_second", "flops_per_second"):
        row[name] = timing and getattr(timing, name)
    row |= {name: case.conduct and getattr(case.conduct, name) for name in Conduct.model_fields}
    row["soundness"] = " ".join(case.soundness)
    row["host"] = case.host
    row["device"] = case.device and case.device.name
    row |= case.model_dump(include={"stage", "reason", "detail", "max_error", "witnessed"})
    row |= case.model_dump(include={"max_relative_error", "input_family", "passes_own_rules"})
    row["changed_sizes"] = sizes_text(changed_sizes(case))
    return row | prefixed("params", case.params)


def _junit_test(case: CaseResult) -> JunitTest:
    test = JunitTest(case.kernel, case.id, f"{case.seconds or 0:.9f}")
    properties = {
        "speedup": case.speedup,
        "whose_code": case.whose_code,
        "reason": case.reason,
        "input_family": case.input_family,
        "passes_own_rules": case.passes_own_rules,
        "changed_sizes": sizes_text(changed_sizes(case)),
    }
    test.properties = {name: value for name, value in properties.items() if value}
    if case.verdict != "correct":
        test.outcome = "skipped" if case.reason == "unsound" else "failure" if case.has_failed else "error"
        test.cause, test.message, test.detail = case.verdict, case.detail.partition("\n")[0], case.detail
    return test
