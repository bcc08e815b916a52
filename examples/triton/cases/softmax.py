import torch


def inputs(params, rng):
    return [torch.randn(params["rows"], params["cols"], dtype=torch.float16)]


def reference(x):
    return torch.softmax(x, dim=1)


def bytes_moved(params):
    return 4 * params["rows"] * params["cols"]
