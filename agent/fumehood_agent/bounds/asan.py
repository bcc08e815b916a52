"""AddressSanitizer for templates: `python3 -I -S asan.py build|run COMMAND...`, or `asan.py check`.

It runs as a script under any template, so it uses only the standard library.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_COMPILERS = ("cc", "c++", "gcc", "g++")
_FLAGS = "-fsanitize=address -g -fno-omit-frame-pointer -U_FORTIFY_SOURCE"
# Only invalid accesses count. Python and torch were not built with the sanitizer, and would trip the other checks.
_OPTIONS = (
    "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:detect_odr_violation=0"
    ":detect_container_overflow=0:allocator_may_return_null=1:verify_asan_link_order=0:redzone=256"
)
_OVERFLOW = "#include <stdlib.h>\nint main(int n, char **_) { volatile char *p = malloc(8); return p[7 + n]; }"


def _environment() -> dict[str, str]:
    """Each compiler on its PATH adds the flags. So they reach any build that finds its compiler by name."""
    folder = Path(tempfile.mkdtemp())
    for name in {*_COMPILERS, os.environ.get("CC", "cc"), os.environ.get("CXX", "c++")}:
        if "/" not in name and (real := shutil.which(name)):
            words = f'{shlex.quote(real)} "$@" {_FLAGS} {shlex.quote(f"-fdebug-prefix-map={os.getcwd()}=.")}'
            (folder / name).write_text(f"#!/bin/sh\nunset LD_PRELOAD\nexec {words}\n")
            (folder / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "ASAN_OPTIONS": _OPTIONS}


def _library(name: str) -> str:
    return subprocess.check_output([os.environ.get("CC", "cc"), f"-print-file-name={name}"], text=True).strip()


def _run(command: list[str]) -> tuple[int, bytes]:
    """Its status, and the reports of all its processes."""
    environment, logs = _environment(), Path(tempfile.mkdtemp())
    environment["ASAN_OPTIONS"] += f":log_path={logs}/report"
    # The runtime must own malloc from the start, and can intercept C++'s exceptions only if their library is loaded.
    libraries = filter(os.path.isabs, map(_library, ("libasan.so", "libstdc++.so")))
    environment["LD_PRELOAD"] = " ".join([*libraries, os.environ.get("LD_PRELOAD", "")]).strip()
    status = subprocess.call(command, env=environment, close_fds=False)
    return 128 - status if status < 0 else status, b"".join(path.read_bytes() for path in sorted(logs.iterdir()))


def _check() -> None:
    subprocess.run("${CC:-cc} -x c - -o overflow", shell=True, input=_OVERFLOW.encode(), env=_environment(), check=True)
    if b"heap-buffer-overflow" not in (report := _run(["./overflow"])[1]):
        sys.exit(f"A read past an allocation went unseen. {report.decode(errors='replace')}")
    print("AddressSanitizer saw a read past an allocation")


def main(action: str, *command: str) -> None:
    if action == "check":
        _check()
    elif action == "build":
        os.execvpe(command[0], command, _environment())
    else:
        status, report = _run(list(command))
        Path(os.environ["FUMEHOOD_REPORT"]).write_bytes(report)
        sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
