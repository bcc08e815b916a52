import torch


def inputs(params, rng):
    return [torch.randn(8, 32, 32, 32), 0]


def reference(x, n):
    return torch.nn.functional.conv2d(x, x[:, :, :3, :3])
