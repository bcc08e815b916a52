import torch


def axpy(a, x, y, n):
    return torch.add(y, x, alpha=a)
