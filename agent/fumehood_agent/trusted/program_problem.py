"""The process of a program kernel's problem file: it makes the input files and the answers of one run.

It leaves them in one file of its own workspace, which the worker reads while this process is stopped. There each
file is a line of JSON with the fields of `Header`, followed by its contents.
"""

import copy
import inspect
import io
import json
import os
import sys
from typing import IO, Any, NamedTuple

import numpy as np

from fumehood_agent.driver.protocol import DTYPES, Complaint, DriverTask
from fumehood_agent.driver.python import find, load_module
from fumehood_agent.trusted.seeding import seeded

PACKED_FILE = ".fumehood-files"
MOST_FILES = 1000  # of the inputs, and of the answers
_NATIVE_DTYPES = [np.dtype(name) for name in DTYPES if hasattr(np, name)]
# The types that an array may have, as numpy writes them with their byte order, such as "<f4".
ARRAY_DTYPES = {dtype.str for native in _NATIVE_DTYPES for dtype in (native, native.newbyteorder())}


class Header(NamedTuple):
    function: str  # that returned it: inputs or reference
    name: str
    size: int
    kind: str  # "text", "bytes", or an array's dtype


class ProgramProblemDriver:
    def __init__(self, task: DriverTask) -> None:
        self._packed = os.path.abspath(PACKED_FILE)
        with open("case.json", "rb") as case:
            self._params = json.load(case)["params"]
        module = load_module(task.entry)
        self._inputs, self._reference = find(module, "inputs"), find(module, "reference")
        if "torch" in sys.modules:
            from fumehood_agent.driver.tensors import pin_settings

            pin_settings(tf32=task.tf32)

    def returns_files(self, seed: list[int]) -> bool:
        """Whether `inputs` returns a dict. That of a function kernel's problem returns a list."""
        return isinstance(self._inputs(copy.deepcopy(self._params), seeded(seed)), dict)

    def make_files(self, seed: list[int], most_bytes: int) -> None:
        with open(self._packed, "wb") as packed:
            files = self._inputs(copy.deepcopy(self._params), seeded(seed))
            _pack(files, "inputs", packed, most_bytes)  # now, since `reference` may change an array in place
            try:
                inspect.signature(self._reference).bind(self._params, files)
            except TypeError:
                raise Complaint("problem", "For a program, it must define reference(params, files).") from None
            _pack(self._reference(copy.deepcopy(self._params), files), "reference", packed, most_bytes)


def _pack(files: object, function: str, packed: IO[bytes], most_bytes: int) -> None:
    if not isinstance(files, dict):
        wanted = "a dict of file names and contents"
        raise Complaint("problem", f"For a program, {function}() must return {wanted}, not {type(files).__name__}.")
    if len(files) > MOST_FILES:
        raise Complaint("problem", f"{function}() returned {len(files):,} files. Return at most {MOST_FILES:,}.")
    for name, content in files.items():
        if not isinstance(name, str):
            raise Complaint("problem", f"{function}() returned the file name {name!r:.200}. Use a str.")
        try:
            data, kind = _encoded(name, content)
        except (TypeError, UnicodeEncodeError) as error:
            remedy = "Use a str, bytes, or a numpy array of numbers."
            raise Complaint("problem", f"{name!r:.200} of {function}() cannot be written: {error}. {remedy}") from None
        header = json.dumps(Header(function, name, len(data), kind)).encode() + b"\n"
        if packed.tell() + len(header) + len(data) > most_bytes:
            cause = f"With {name!r:.200}, a run's inputs and answers exceed the case's `disk` of {most_bytes:,} bytes."
            raise Complaint("problem", f"{cause} Raise it, or make them smaller.")
        packed.writelines((header, data))


def _encoded(name: str, content: Any) -> tuple[bytes, str]:
    """The file's bytes, and its `Header.kind`."""
    if isinstance(content, str):
        return content.encode(), "text"
    if isinstance(content, bytes | bytearray):
        return bytes(content), "bytes"
    if "torch" in sys.modules and isinstance(content, sys.modules["torch"].Tensor):
        content = content.numpy(force=True)
    if not isinstance(content, np.ndarray | np.generic):
        raise TypeError(f"its type is {type(content).__name__}")
    if content.dtype.str not in ARRAY_DTYPES:
        raise TypeError(f"its dtype is {content.dtype}")
    if not name.lower().endswith(".npy"):
        return content.tobytes(), content.dtype.str
    # Always in C order, so that a program need not handle the header's `fortran_order`.
    np.save(file := io.BytesIO(), np.asarray(content, order="C"))
    return file.getvalue(), content.dtype.str
