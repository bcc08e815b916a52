"""Calls a library that makes its code in memory, where a kernel's own might lie."""

import torch


def f(x, n):
    return torch.nn.functional.conv2d(x, x[:, :, :3, :3])
