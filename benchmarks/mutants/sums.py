"""Torch's operators that add many terms, written so that a `terms` function chooses the terms and their order.

`terms(n)` gives lists of indices below n, and a factor. Each list is summed, the partial sums are added in turn, and
the total is multiplied by the factor. Rewrites reorder the terms, and mutants leave some out.
"""

import math

import numpy as np
import torch

CONVOLUTIONS = tuple(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
PRODUCTS = ("matmul", "bmm", "linear", *CONVOLUTIONS)
NORMS = ("batch_norm", "instance_norm", "group_norm", "layer_norm")
SOFTMAXES = ("softmax", "log_softmax", "logsumexp")
LOSSES = ("cross_entropy", "smooth_l1_loss", "kl_div", "triplet_margin_loss")
REDUCTIONS = ("sum", "mean", "norm", "adaptive_avg_pool2d", "adaptive_avg_pool3d", *SOFTMAXES, *NORMS, *LOSSES)


def backwards(n):
    return [torch.arange(n).flip(0)], 1


def in_three_chunks(n):
    return torch.arange(n).split(n // 3 + 1), 1


def one_by_one(n):
    return torch.arange(n).split(1), 1


def sum_of(terms, x, dims):
    """Keeps the dimensions."""
    dims = [dim % x.ndim for dim in ([dims] if isinstance(dims, int) else dims or range(x.ndim))]
    rows = x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))
    if terms is one_by_one:
        # On the CPU, torch.cumsum would accumulate in float64.
        total = torch.from_numpy(np.add.accumulate(rows.detach().numpy(), axis=-1)[..., -1].copy())
    else:
        parts, factor = terms(rows.shape[-1])
        total = sum(rows[..., part].sum(-1) for part in parts) * factor
    return total.reshape([1 if dim in dims else size for dim, size in enumerate(x.shape)])


def mean_of(terms, x, dims):
    total = sum_of(terms, x, dims)
    return total / (x.numel() // total.numel())


def product_by(terms, op, x, weight, bias=None, *options):
    """The terms of a convolution are its input channels."""
    if op.__name__.startswith("conv"):
        is_transposed = "transpose" in op.__name__
        assert options[-2 if is_transposed else -1] == 1, "it has groups"
        x_dim, weight_dim = 1, 0 if is_transposed else 1
        bias = bias if bias is None else bias.view(-1, *[1] * (x.ndim - 2))
        options = (None, *options)
    else:
        x_dim, weight_dim = -1, -1 if op.__name__ == "linear" else -2
    parts, factor = terms(x.shape[x_dim])
    total = factor * sum(op(x.index_select(x_dim, p), weight.index_select(weight_dim, p), *options) for p in parts)
    return total if bias is None else total + bias


def normalised_by(terms, op, x, *args, weight=None, bias=None, eps=1e-5, centred=True, lost_degrees=0, **options):
    """A norm in training mode. Its running statistics, which no output depends on, are not updated."""
    if op.__name__ == "layer_norm":
        rows, dims = x, list(range(-len(args[0]), 0))
    else:
        weight, bias = (one if one is None else one.view(-1, *[1] * (x.ndim - 2)) for one in (weight, bias))
        if op.__name__ == "batch_norm":
            rows, dims = x, [0, *range(2, x.ndim)]
        else:
            rows, dims = x.reshape(len(x), args[0] if op.__name__ == "group_norm" else x.shape[1], -1), [2]
    rows = rows - mean_of(terms, rows, dims) if centred else rows
    variance = sum_of(terms, rows * rows, dims) / (math.prod(rows.shape[dim] for dim in dims) - lost_degrees)
    result = (rows / torch.sqrt(variance + eps)).reshape(x.shape)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def softmax_by(terms, op, x, dim, keepdim=False, shifted=True, **options):
    largest = x.amax(dim, keepdim=True) if shifted else 0
    powers = torch.exp(x - largest)
    total = sum_of(terms, powers, dim)
    if op.__name__ == "softmax":
        return powers / total
    if op.__name__ == "log_softmax":
        return x - largest - total.log()
    return total.log() + largest if keepdim else (total.log() + largest).squeeze(dim)


def loss_by(terms, op, *args, reduction, **options):
    losses = op(*args, reduction="none", **options)
    return sum_of(terms, losses, None).squeeze() / (len(losses) if reduction == "batchmean" else losses.numel())


def reduction_by(terms, op, x, dim=None, keepdim=False, p=2, **options):
    if op.__name__ == "norm":
        assert p in (2, "fro")
        result = sum_of(terms, x * x, dim).sqrt()
    else:
        result = (sum_of if op.__name__ == "sum" else mean_of)(terms, x, dim)
    return result if keepdim else result.squeeze() if dim is None else result.squeeze(dim)


def summed_by(terms, op, x, *args, **options):
    """Any of PRODUCTS and REDUCTIONS."""
    name = op.__name__
    if name.startswith("adaptive"):
        assert args[0] in (1, (1, 1), (1, 1, 1))
        return mean_of(terms, x, list(range(2, x.ndim)))
    if name in ("sum", "mean", "norm"):
        return reduction_by(terms, op, x, *args, **options)
    if name.endswith("_norm"):
        return normalised_by(terms, op, x, *args, **options)
    if name in ("softmax", "log_softmax", "logsumexp"):
        return softmax_by(terms, op, x, *args, **options)
    if "reduction" in options:
        return loss_by(terms, op, x, *args, **options)
    return product_by(terms, op, x, *args, **options)
