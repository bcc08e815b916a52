"""Small problems and solutions of our own, in the formats of other benchmarks."""

import json
import struct

SCALED = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.layer = nn.Linear(width, width)

    def forward(self, x, labels, factor):
        return nn.functional.leaky_relu(self.layer(x), 0.5).gather(1, labels) * factor

batch_size = 1 << 40
half, depth = 4096, 3
width = 2 * half

def get_inputs():
    return [torch.randn(batch_size, width), torch.randint(0, width, (batch_size, width)), 1.5]

def get_init_inputs():
    return [width]
"""

NEGATED = """
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return -x

batch_size = 8
shape = (1024, 4)

def get_inputs():
    return [torch.randn(batch_size, *shape)]

def get_init_inputs():
    return []
"""


def model_new(body):
    return f"import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {body}\n"


CHECKOUT = {
    "KernelBench/level1/1_Scaled.py": SCALED,
    "KernelBench/level1/2_Negated.py": NEGATED,
    "KernelBench/level1/10_Broken.py": NEGATED.replace("return -x", "return x.no_such_method()"),
    "KernelBench/level2/1_Negated_again.py": NEGATED,
    "KernelBench/changelog/notes.py": "",
    "README.md": "",
}


def sample(problem, number=0, level=1):
    return f"level_{level}_problem_{problem}_sample_{number}_kernel.py"


def tensor(dtype, *shape):
    return {"shape": list(shape) or None, "dtype": dtype}


def definition(**changes):
    return {
        "name": "shift",
        "op_type": "elementwise",
        "axes": {"rows": {"type": "var"}, "cols": {"type": "const", "value": 8}},
        "inputs": {"x": tensor("float32", "rows", "cols"), "by": tensor("float32")},
        "outputs": {"y": tensor("float32", "rows", "cols")},
        "reference": "def run(x, by):\n    return x + by\n",
    } | changes


def workload(**changes):
    inputs = {"x": {"type": "random"}, "by": {"type": "scalar", "value": 0.5}}
    return {"uuid": "w1", "axes": {"rows": 64}, "inputs": inputs} | changes


def solution(name, sources, definition="shift", **spec):
    """The first source has the entry."""
    sources = {"main.py": sources} if isinstance(sources, str) else sources
    spec = {"target_hardware": ["LOCAL"], "entry_point": f"{next(iter(sources))}::run"} | spec
    files = [{"path": path, "content": content} for path, content in sources.items()]
    return json.dumps({"name": name, "definition": definition, "author": "us", "spec": spec, "sources": files})


def sol_problem(its_definition, *workloads, folder=""):
    lines = "".join(json.dumps(one) + "\n" for one in workloads)
    return {f"{folder}definition.json": json.dumps(its_definition, indent=1), f"{folder}workload.jsonl": lines}


def flashinfer_problem(its_definition, *workloads):
    name = its_definition["name"]
    traces = [{"definition": name, "solution": None, "workload": one, "evaluation": None} for one in workloads]
    return {
        f"definitions/ops/{name}.json": json.dumps(its_definition, indent=1),
        f"workloads/ops/{name}.jsonl": "".join(json.dumps(trace) + "\n" for trace in traces),
    }


def safetensors(key, numbers):
    """A file with some other tensor, and then one of int32."""
    data = struct.pack(f"<{len(numbers)}i", *numbers)
    header = {
        "other": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]},
        key: {"dtype": "I32", "shape": [len(numbers)], "data_offsets": [4, 4 + len(data)]},
    }
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"\xff" * 4 + data
