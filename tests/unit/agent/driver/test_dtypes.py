"""The rule for a result's dtype, on each path that a result can take."""

import os

import numpy as np
import pytest
import torch

from fumehood_agent.driver.arena import Arena, ArenaFds
from fumehood_agent.driver.arrays import Arrays
from fumehood_agent.driver.chip import Chip
from fumehood_agent.driver.device_calls import DeviceCalls
from fumehood_agent.driver.protocol import Complaint, Layout, Strictness, Value
from fumehood_agent.driver.python import PythonCalls
from fumehood_agent.driver.tensors import Tensors
from fumehood_agent.trusted.buffers import host_memory

CALLS = 4
PATHS = {"numpy": (PythonCalls, Arrays), "torch": (PythonCalls, Tensors), "device": (DeviceCalls, Tensors)}


def complaint_of(results, value, strictness, path="numpy"):
    """The first round copies each result, and the second does not. Only the second's third call is special."""
    layout = Layout([], [value], CALLS, strictness=strictness)
    arena = Arena(Chip(), layout, ArenaFds(fd := host_memory(layout.size)))
    os.close(fd)
    kind, arrays = PATHS[path][0], PATHS[path][1](arena)
    calls = kind(iter(results).__next__, arrays, arrays)
    try:
        for _ in range(len(results) // CALLS):
            calls.prepare(0, CALLS, seed=0)()
    except Complaint as complaint:
        return complaint.args


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize(
    ("wanted", "given", "passes_under"),
    [
        ("float32", "float32", {"exact", "or_double", "kind"}),
        ("float32", "float64", {"or_double", "kind"}),
        ("complex64", "complex128", {"or_double", "kind"}),
        ("float32", "float16", {"kind"}),
        ("float16", "float32", {"kind"}),
        ("float64", "float32", {"kind"}),
        ("int64", "int32", {"kind"}),
        ("float32", "int64", {"kind"}),
        ("int64", "float64", set()),
    ],
)
def test_every_call_must_have_the_references_dtype(path, count, wanted, given, passes_under):
    convert = np.asarray if path == "numpy" else torch.from_numpy
    for rule in ("exact", "or_double", "kind"):
        for special in (2, CALLS + 2):
            results = [convert(np.zeros(count, given if call == special else wanted)) for call in range(2 * CALLS)]
            complaint = complaint_of(results, Value(wanted, (count,), False), Strictness(dtypes=rule), path)
            remedy = f"output 0 has type {given}, expected {wanted}. Return {wanted}, as the reference does."
            assert complaint == (None if rule in passes_under else ("wrong_type", remedy))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("wanted", "result", "strictness", "passes"),
    [
        ("float16", 1.5, Strictness(dtypes="or_double"), True),
        ("int32", 1, Strictness(dtypes="or_double"), True),
        ("int32", [1, 2], Strictness(dtypes="or_double"), True),
        ("int64", 1.5, Strictness(dtypes="or_double"), False),
        ("float16", np.float64(1.5), Strictness(dtypes="or_double"), False),
        ("float32", [np.float16(1.5)], Strictness(dtypes="or_double"), False),
        ("float64", 1.5, Strictness(dtypes="exact"), False),
        ("int64", np.int32(1), Strictness(dtypes="exact", plain_outputs=(0,)), True),
    ],
)
def test_a_python_number_has_only_a_kind(path, wanted, result, strictness, passes):
    complaint = complaint_of([result] * CALLS, Value(wanted, np.shape(result), False), strictness, path)
    assert (complaint and complaint[0]) == (None if passes else "wrong_type")
