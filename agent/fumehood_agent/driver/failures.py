"""What an exception of submitted code means, and how it is shown."""

import os
import sys
import traceback

# From torch's extensions, Triton and OpenCL, which may compile as late as the first call.
_COMPILER_SAYS = ("Error building extension", "BUILD_PROGRAM_FAILURE")
_COMPILER_RAISES = ("CompilationError", "PTXASError")


def is_compiler_error(error: BaseException) -> bool:
    names = [kind.__name__ for kind in type(error).__mro__]
    return any(name in names for name in _COMPILER_RAISES) or any(words in str(error) for words in _COMPILER_SAYS)


def print_traceback(error: Exception) -> None:
    """Without the driver's own frames, which say nothing about the kernel."""
    report = traceback.TracebackException.from_exception(error)
    here = os.path.dirname(os.path.dirname(__file__))
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith((here, "<"))]
    print(*report.format(), sep="", end="", file=sys.stderr)
