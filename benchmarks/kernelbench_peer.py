"""Solutions in KernelBench's own evaluator, with its batch evaluator's settings. Each one's last line is its result.

On the device `cpu` its calls to CUDA do nothing. `emulated` is fumehood's emulation, which serves to rehearse a
comparison that needs a GPU.
"""

import argparse
import contextlib
import importlib
import inspect
import json
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock

import torch

# Its clients for language models, which it imports and does not need here.
UNUSED = "anthropic dotenv google.generativeai litellm openai requests together tqdm transformers"


def main(checkout: str, device: str, files: list[str], untimed: bool) -> None:
    sys.modules.update({name: MagicMock(__spec__=ModuleSpec(name, None)) for name in UNUSED.split()})
    sys.modules.setdefault("google", MagicMock())
    is_package = Path(checkout, "src/kernelbench").is_dir()  # older checkouts keep the modules in src itself
    sys.path[0] = f"{checkout}/src" if is_package else checkout
    if device == "emulated":
        from fumehood_agent import emulation

        os.environ |= {"FUMEHOOD_ARCHITECTURES": "90", "TORCH_CUDA_ARCH_LIST": "9.0"}
        emulation.start(launch_seconds=5)
    evaluate = importlib.import_module("kernelbench.eval" if is_package else "src.eval").eval_kernel_against_ref
    options = {"num_correct_trials": 5, "num_perf_trials": 100, "measure_performance": not untimed}
    if device == "emulated":
        options |= {"num_correct_trials": 1, "num_perf_trials": 1}  # each takes seconds in Triton's interpreter
    options["device"] = torch.device("cpu" if device == "cpu" else "cuda:0")
    if device == "cpu":
        torch.set_num_threads(1)
        # Only the evaluator is told of a GPU: torch.compile would try to use it.
        torch.cuda.is_available = lambda: sys._getframe(1).f_globals["__name__"].startswith(("kernelbench", "src"))
        torch.cuda.device = contextlib.nullcontext
        for name in ("set_device", "get_device_name", "synchronize", "empty_cache", "reset_peak_memory_stats"):
            setattr(torch.cuda, name, lambda *_, **__: "cpu")
        # Its 256 MiB would be most of a small problem's time here.
        sys.modules["kernelbench.timing"].clear_l2_cache = lambda *_, **__: None
        options["timing_method"] = "host_time"
    has_backends = "backend" in inspect.signature(evaluate).parameters
    for problem, solution in zip(files[::2], files[1::2], strict=True):
        code = Path(solution).read_text()
        backend = {"backend": "triton"} if has_backends and "@triton.jit" in code else {}
        result = evaluate(Path(problem).read_text(), code, **options, **backend)
        fields = {name: getattr(result, name, False) for name in ("compiled", "correctness", "runtime")}
        print(f"\n{json.dumps({'solution': solution} | fields)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("device", choices=("cpu", "cuda", "emulated"))
    parser.add_argument("files", nargs="+", metavar="PROBLEM SOLUTION")
    parser.add_argument("--untimed", action="store_true", help="only check")
    main(**vars(parser.parse_args()))
