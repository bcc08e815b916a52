import torch


def setup(params, rng):
    return [torch.randn(params["cols"], dtype=torch.bfloat16)]


def inputs(params, rng):
    return [torch.randn(params["rows"], params["cols"], dtype=torch.bfloat16), params["rows"], params["cols"]]


class reference:
    def __init__(self, weight):
        self.weight = weight

    def __call__(self, x, rows, cols):
        scales = torch.rsqrt(x.float().square().mean(dim=1) + 1e-6)
        return (x * scales[:, None] * self.weight).bfloat16(), scales


def bytes_moved(params):
    return 4 * params["rows"] * params["cols"]


def flops(params):
    return 4 * params["rows"] * params["cols"]
