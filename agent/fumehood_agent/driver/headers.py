"""Precompiles a header into the working directory, with the flags that torch will use for an extension."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension


class _Planned(Exception):
    pass


def _stop(*_: object, **__: object) -> None:
    raise _Planned


def main(header: str) -> None:
    tools: Any = cpp_extension
    tools._run_ninja_build = _stop
    with suppress(_Planned):
        tools.load_inline("planned", "", build_directory="/tmp")
    (line,) = re.findall(r"^cflags = (.*)", Path("/tmp/build.ninja").read_text(), re.MULTILINE)
    flags = [flag for flag in shlex.split(line) if not flag.startswith("-DTORCH_EXTENSION_NAME")]
    Path("/tmp/all.h").write_text(f"#include <{header}>\n")
    os.makedirs(folder := f"{header}.gch")
    Path(header).write_text(f"#include_next <{header}>\n")  # for a source that includes it a second time
    # GCC takes whichever file of the folder fits, and the header itself if none does.
    command = [os.environ.get("CXX", "c++"), "-x", "c++-header", "/tmp/all.h", *flags]
    compilers = [subprocess.Popen([*command, f"-{level}", "-o", f"{folder}/{level}"]) for level in ("O0", "O3")]
    raise SystemExit(max(compiler.wait() != 0 for compiler in compilers))


if __name__ == "__main__":
    main(sys.argv[1])
