"""Torch's C++ and CUDA extensions: compiled by the build, and only loaded by a case.

Torch's own cache goes by paths and dates, which differ between the two.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

FOLDER = ".extensions"


def reuse_built(keep: bool) -> None:
    """With `keep`, what is compiled stays in the workspace."""
    from torch.utils import cpp_extension

    tools: Any = cpp_extension
    top = os.path.abspath(FOLDER)

    def cached(compile: Callable[..., Any]) -> Callable[..., Any]:
        def load(name: str, *arguments: Any, **options: Any) -> Any:
            options = {key: value for key, value in options.items() if key not in ("build_directory", "verbose")}
            # A path into the workspace is spelled differently in the build.
            call = repr((compile.__name__, name, arguments, sorted(options.items()))).replace(os.path.dirname(top), "")
            folder = os.path.join(top, hashlib.sha256(call.encode()).hexdigest()[:16])
            is_module = options.get("is_python_module", True)
            if os.path.isdir(folder):
                return tools._import_module_from_library(os.listdir(folder)[0].removesuffix(".so"), folder, is_module)
            scratch = tempfile.mkdtemp()
            loaded = compile(name, *arguments, **options, build_directory=scratch)
            if keep:
                os.makedirs(folder)
                for file in os.listdir(scratch):
                    if file.endswith(".so"):
                        shutil.copy(os.path.join(scratch, file), folder)
            return loaded

        return load

    tools.load_inline, tools.load = cached(tools.load_inline), cached(tools.load)
