"""Torch's C++ and CUDA extensions: compiled by the build, and only loaded by a case.

Torch's own cache goes by paths and dates, which differ between the two.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from fumehood_agent.driver.failures import is_compiler_error

FOLDER = ".extensions"
LEAN = "lean"  # a folder of the template, and of its material
_LEAN_HEADERS = (f"/opt/material/{LEAN}", f"/opt/fumehood/template/{LEAN}")


def _compiled(compile: Callable[..., Any], versioner: Any) -> tuple[Any, str]:
    """The extension, and its folder. Much of the compiler's time goes to parts of torch's header that few sources use.

    So it tries a header without them first, and the whole one has the last word.
    """
    # As text until it is precompiled, so that whether a source builds does not depend on that.
    if lean := next(filter(os.path.isdir, _LEAN_HEADERS), None):
        usual, versions = os.environ.get("CPATH", "/opt/material"), dict(versioner.entries)
        os.environ["CPATH"] = f"{lean}:{usual}"
        try:
            # A copy, since torch adds to the lists that it is given.
            return deepcopy(compile)(build_directory=(scratch := tempfile.mkdtemp())), scratch
        except RuntimeError as error:
            if not is_compiler_error(error):
                raise
            versioner.entries = versions  # or the second try would get another name
        finally:
            os.environ["CPATH"] = usual
    return compile(build_directory=(scratch := tempfile.mkdtemp())), scratch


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
            loaded, scratch = _compiled(partial(compile, name, *arguments, **options), tools.JIT_EXTENSION_VERSIONER)
            if keep:
                os.makedirs(folder)
                for file in os.listdir(scratch):
                    if file.endswith(".so"):
                        shutil.copy(os.path.join(scratch, file), folder)
            return loaded

        return load

    tools.load_inline, tools.load = cached(tools.load_inline), cached(tools.load)
