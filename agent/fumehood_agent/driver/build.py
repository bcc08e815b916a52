"""The default build of Python kernels: `python -m fumehood_agent.driver.build ENTRY SOURCE...`

It imports the entry's file, so that what compiles at import does so now, with no device. Only a compiler's
error fails the build: anything else may be for want of the device, and shows when a case loads the file.
"""

import os
import sys
import traceback

from fumehood_agent.driver.failures import is_compiler_error


def _answer_for_the_gpu() -> None:
    """Build scripts often ask for the architecture, which needs no device."""
    import torch

    if architectures := os.environ.get("FUMEHOOD_ARCHITECTURES", "").split():
        torch.cuda.get_device_capability = lambda *_, **__: divmod(int(architectures[0]), 10)


def main(entry: str, *sources: str) -> None:
    texts = b""
    for path in sources:
        with open(path, "rb") as source:
            texts += (text := source.read())
        if path.endswith(".py"):
            try:
                compile(text, path, "exec")
            except (SyntaxError, ValueError) as error:
                sys.exit("".join(traceback.format_exception_only(error)))
    try:
        # Importing takes seconds. Whatever is missed here is compiled when a case loads it.
        if b"cpp_extension" in texts and entry.endswith(".py"):
            from fumehood_agent.driver import extensions, python

            _answer_for_the_gpu()
            extensions.reuse_built(keep=True)
            python.load_module(entry)
    except Exception as error:
        if is_compiler_error(error):
            sys.exit(str(error))
        print(f"Left to the case: {error!r}")


if __name__ == "__main__":
    main(*sys.argv[1:])
