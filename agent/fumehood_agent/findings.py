"""What happened inside submitted code that its own `except` must not hide, such as a compiler's error.

Findings go to a file in the workspace, which the daemon reads once the sandbox has ended. A candidate can write
that file too, so no finding may lead to a better verdict than `unchecked`.
"""

import json
import os
from typing import Literal

FILE = ".fumehood-findings"

Kind = Literal[
    "compiler",  # an error's text
    "mistake",  # an uncaught error that no value can have caused, such as a NameError
    "interpreted",  # the name of a Triton kernel
    "not_compiled",  # it called torch.compile, which the emulation leaves out
    "loaded_cuda",  # the name of an extension
    # The emulation skipped some work, so what follows means nothing. These are the reasons of `unchecked`.
    "cuda_code",
    "unsupported",
    "too_slow",
]
SKIPS: tuple[Kind, ...] = ("cuda_code", "unsupported", "too_slow")
_MOST_CHARACTERS, _MOST_KERNELS = 2000, 50

noted: list[tuple[Kind, str]] = []
_path = ""


def keep_in(workspace: str) -> None:
    """Write later findings to this workspace's file. Without a call of this, they stay in `noted`."""
    global _path
    _path = os.path.join(workspace, FILE)


def note(kind: Kind, text: str) -> None:
    """Only the first finding of each kind is kept, except for the names of interpreted kernels."""
    earlier = [said for other, said in noted if other == kind]
    if text in earlier or len(earlier) >= (_MOST_KERNELS if kind == "interpreted" else 1):
        return
    noted.append((kind, text))
    if _path:
        with open(_path, "a") as file:
            print(json.dumps([kind, text[-_MOST_CHARACTERS:]]), file=file)


def has_skipped() -> bool:
    return any(kind in SKIPS for kind, _ in noted)
