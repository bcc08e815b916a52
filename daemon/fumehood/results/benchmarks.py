"""What an evaluation of an imported benchmark scores, in that benchmark's terms."""

import json

from pydantic import Field, JsonValue

from fumehood.results.common import Model, Text
from fumehood.results.kernels import CaseResult, Result


class Row(Model):
    """A level of KernelBench, or one solution of a definition."""

    name: Text
    counts: dict[str, int]
    figures: dict[str, float]  # with each case that has no verdict counted as failed
    at_most: dict[str, float] = Field(default_factory=dict)  # with each such case counted as correct
    # As `figures`, with each case counted as failed unless its own code was seen to do work.
    own_code: dict[str, float] = Field(default_factory=dict)


class Scores(Model):
    benchmark: Text
    rules: Text
    rows: list[Row]  # none until every case has finished
    withheld: Text = ""  # why there are no rows, if no importer here can score the cases
    unfinished: int
    missing: list[str]  # cases for which no solution was given
    unscored: list[str]  # cases without a verdict: unchecked, a harness error, or an unsound problem
    pass_own_rules: list[str] = Field(default_factory=list)  # failures that the benchmark's own rules would have passed
    # By case, the sizes that --set or --max-size changed. With any, the scores cannot be compared with published ones.
    changed_sizes: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)


def changed_sizes(case: CaseResult) -> dict[str, JsonValue]:
    """The sizes of an imported case that are not the benchmark's, with their new values."""
    sizes = case.params.get("sizes") if {"benchmark", "rules"} <= case.params.keys() else None
    return sizes if isinstance(sizes, dict) else {}


def sizes_text(sizes: dict[str, JsonValue]) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in sizes.items())


def hardware_of(case: CaseResult, result: Result) -> str:
    """The device or processor of a case. One that failed before it got a device is given that of the other cases."""
    device = case.device or next((other.device for other in result.cases if other.device), None)
    return device.name if device else result.machine_of(case).cpu or "CPU"
