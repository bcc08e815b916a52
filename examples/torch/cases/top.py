import torch


def inputs(params, rng):
    # Without ties, which would leave the place open.
    return [torch.rand(params["rows"], params["cols"]).argsort(dim=1) + torch.rand(params["rows"], 1) - 32]


def reference(x):
    return tuple(x.max(dim=1))


def bytes_moved(params):
    return params["rows"] * (4 * params["cols"] + 12)
