"""Makes torch's CPU pass for a GPU. Torch itself and the driver still see a CPU."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from fumehood_agent import findings
from fumehood_agent.emulation import gpu, host_tensors
from fumehood_agent.emulation.gpu import lacking
from fumehood_agent.failures import note_if_gpu_is_missing

_EXEMPT_PACKAGES = ("torch", "fumehood_agent")
_GPU = torch.device("cuda", 0)


def start(tracks_host_tensors: bool) -> None:
    mode = _GpuWorkOnTheCpu(tracks_host_tensors)
    _patch_tensors()
    _patch_cuda_module()
    _patch_the_rest(mode)
    mode.__enter__()


def _is_the_gpu(value: Any) -> bool:
    """As a device."""
    return type(value) is int or (isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda")


def _on_cpu(value: Any) -> Any:
    return "cpu" if _is_the_gpu(value) else value


def _caller_is_exempt() -> bool:
    """Whether the caller's caller is torch or the driver."""
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] in _EXEMPT_PACKAGES


def _destination(function: Any, arguments: Any, options: dict[str, Any]) -> Any:
    """The device that a call names, if any."""
    if function is torch.Tensor.cpu:
        return "cpu"
    for value in arguments[1:2] if function in (torch.Tensor.to, torch.Tensor.type_as) else ():
        if isinstance(value, torch.Tensor):
            return "cpu" if host_tensors.is_on_host(value) else "cuda"
        if not isinstance(value, torch.dtype):
            return value
    return options.get("device")


class _GpuWorkOnTheCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Every call of torch's passes through here."""

    def __init__(self, tracks_host_tensors: bool) -> None:
        super().__init__()
        self.tracks_host_tensors = tracks_host_tensors

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options = dict(options or {})
        is_tracked = self.tracks_host_tensors and not options.pop("pin_memory", False)  # a GPU can read such memory
        is_own, destination = not _caller_is_exempt(), _destination(function, arguments, options)
        tensors = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
        if is_tracked and is_own:
            host_tensors.check_devices(getattr(function, "__name__", ""), tensors)
        options.pop("pin_memory", None)
        if "device" in options:
            options["device"] = _on_cpu(options["device"])
        if function in (torch.Tensor.to, torch._C._nn._parse_to):
            arguments = list(map(_on_cpu, arguments))
        try:
            result = function(*arguments, **options)
        except RuntimeError as error:
            note_if_gpu_is_missing(error)
            raise
        if not is_tracked or not isinstance(result, torch.Tensor | tuple | list):
            return result
        if function is torch.Tensor.to and not is_own:  # as when the driver moves a module to the GPU
            host_tensors.place(result, on_host=False)
        elif destination is not None and isinstance(result, torch.Tensor):
            to_host = is_own and not _is_the_gpu(destination)
            return host_tensors.moved(result, tensors[0] if tensors else None, to_host)
        elif all(map(host_tensors.is_on_host, tensors)) and (is_own or tensors):
            host_tensors.place(result, on_host=True)
        return result


def _pretending(true: Callable[..., Any], pretended: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*arguments: Any, **options: Any) -> Any:
        return (true if _caller_is_exempt() else pretended)(*arguments, **options)

    return answer


def _always(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _patch_tensors() -> None:
    tensor: Any = torch.Tensor

    def on_the_gpu(true: Callable[..., Any], value: Any) -> Callable[..., Any]:
        return _pretending(true, lambda self: true(self) if host_tensors.is_on_host(self) else value)

    for name, value in {"is_cuda": True, "is_cpu": False, "device": _GPU}.items():
        setattr(tensor, name, property(on_the_gpu(getattr(tensor, name).__get__, value)))
    tensor.get_device = on_the_gpu(tensor.get_device, 0)
    tensor.cuda = tensor.pin_memory = lambda self, *_, **__: host_tensors.moved(self, self, to_host=False)
    tensor.record_stream = _always(None)


class _Queue:
    """A stream or an event. Work on the CPU is done when its call returns, so there is nothing to wait for."""

    cuda_stream, device = 0, _GPU
    __init__ = __exit__ = record = synchronize = wait = wait_event = wait_stream = _always(None)
    query = _always(True)
    elapsed_time = _always(1.0)

    def __enter__(self) -> "_Queue":
        return self

    def record_event(self, event: Any = None) -> "_Queue":
        return self

    def __getattr__(self, name: str) -> Any:
        return lacking(f"{name} of streams and events", name)


def _patch_cuda_module() -> None:
    properties = gpu.properties()
    answers = {
        "is_available": True,
        "is_bf16_supported": properties.major >= 8,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "mem_get_info": (properties.total_memory, properties.total_memory),
        **dict.fromkeys(("init", "set_device", "set_stream", "synchronize")),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_accumulated_memory_stats")),
        **dict.fromkeys(("current_stream", "default_stream"), _Queue()),
        "stream": nullcontext(),
    }
    for name, value in answers.items():
        setattr(torch.cuda, name, _pretending(getattr(torch.cuda, name), _always(value)))
    cuda: Any = torch.cuda
    cuda.Stream = cuda.Event = _Queue
    cuda.nvtx.range_push = cuda.nvtx.range_pop = cuda.nvtx.mark = _always(None)
    cuda.device.__enter__ = cuda.device.__exit__ = _always(None)
    cuda.CUDAGraph.__new__ = lambda *_, **__: lacking("CUDA graphs")
    cuda._lazy_init = lambda: lacking("a part of torch.cuda that it calls")  # all the rest begins with this


def _patch_the_rest(mode: _GpuWorkOnTheCpu) -> None:
    set_default_device, make_autocast, generator = torch.set_default_device, torch.autocast.__init__, torch.Generator
    from_numpy = torch.from_numpy

    def autocast(self: Any, device_type: str, dtype: Any = None, *rest: Any, **more: Any) -> None:
        """The CPU's lowers the precision of the same products and convolutions."""
        default = torch.float16 if device_type == "cuda" else None
        make_autocast(self, _on_cpu(device_type), dtype or default, *rest, **more)

    def set_default(device: Any) -> None:
        mode.tracks_host_tensors = False
        set_default_device(_on_cpu(device))

    def from_host_array(array: Any) -> Any:
        """Torch's own passes through no mode."""
        host_tensors.place(tensor := from_numpy(array), on_host=mode.tracks_host_tensors)
        return tensor

    class Generator(generator):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return generator(_on_cpu(device))

    torch.autocast.__init__, torch.set_default_device, torch.Generator = autocast, set_default, Generator
    torch.from_numpy = _pretending(from_numpy, from_host_array)
    torch.version.cuda = torch.version.cuda or "13.0"
    torch.compile = _not_compiled


def _not_compiled(model: Any = None, **_: Any) -> Any:
    """It would compile for the CPU, which says nothing of the GPU. What it is given runs as it is written."""
    findings.note("not_compiled", "torch.compile")
    return _not_compiled if model is None else model
