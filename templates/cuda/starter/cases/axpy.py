import torch


def inputs(params, rng):
    """Called anew for every call of the kernel. Torch is seeded, and makes its tensors on the case's device."""
    return [rng.random(), torch.randn(params["n"]), torch.randn(params["n"]), params["n"]]


def reference(a, x, y, n):
    return a * x + y


def bytes_moved(params):
    return 12 * params["n"]
