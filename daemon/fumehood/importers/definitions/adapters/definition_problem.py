"""A definition and one of its workloads as a problem file."""

import os
from functools import cache
from typing import Any

import torch

from .definition_calls import SIGNATURE, is_packed, returning, taking_bytes
from .definition_random import draw, draw_by_name
from .loading import case_params, parsed, run_module

_PARAMS = case_params()
_PATH = os.path.abspath(SIGNATURE["reference"])
_definition = run_module("definition_reference", _PATH, parsed(_PATH))

reference = returning(taking_bytes(_definition.run))


def inputs(params: Any, rng: Any) -> list[Any]:
    given: dict[str, Any] = _PARAMS["workload"]["inputs"]
    known = {name: how["value"] for name, how in given.items() if how["type"] == "scalar"}
    known |= {name: _stored(name) for name in _PARAMS["blobs"]}
    if custom := [name for name, how in given.items() if how["type"] == "custom"]:
        make = getattr(_definition, SIGNATURE["custom_inputs_entrypoint"])
        scalars = {name: value for name, value in known.items() if name not in _PARAMS["blobs"]}
        made = make(_PARAMS["axes"] | scalars, torch.get_default_device())
        known |= {name: made[name].view(torch.uint8) if is_packed(_dtype(name)) else made[name] for name in custom}
    return [known[name] if name in known else _random(name) for name in SIGNATURE["inputs"]]


def _dtype(name: str) -> str:
    return str(SIGNATURE["inputs"][name]["dtype"])


def _shape(name: str) -> list[int]:
    return [_PARAMS["axes"][axis] for axis in SIGNATURE["inputs"][name]["shape"] or ()]


def _random(name: str) -> Any:
    spec = SIGNATURE["inputs"][name]
    if spec["shape"] is None:
        return draw([], spec["dtype"]).item()
    if _PARAMS["benchmark"] == "sol-execbench":
        is_strict = _PARAMS["rules"] != "own"
        value = draw_by_name(name, spec["description"] or "", _shape(name), spec["dtype"], is_strict=is_strict)
    else:
        value = draw(_shape(name), spec["dtype"])
    return value.softmax(-1) if SIGNATURE["op_type"] == "sampling" and name == "probs" else value


def _stored(name: str) -> Any:
    """A copy, since the reference may change its inputs."""
    value = _read(name).clone()
    return value.item() if SIGNATURE["inputs"][name]["shape"] is None else value


@cache
def _read(name: str) -> Any:
    dtype = torch.uint8 if is_packed(_dtype(name)) else getattr(torch, _dtype(name))
    with open(_PARAMS["blobs"][name], "rb") as file:
        data = bytearray(file.read())
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.view(_shape(name))
