"""The faults that mutants have, each a change as `changes.py` describes it, and how they are drawn."""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from changes import Change, Replacing
from rewrites import with_tensors
from sums import CONVOLUTIONS, NORMS, PRODUCTS, REDUCTIONS, SOFTMAXES, normalised_by, softmax_by, summed_by

KINDS = ("operation", "bias", "clamp", "scale", "tail", "axis", "subsampling", "index", "precision")

ACTIVATIONS = ("gelu", "mish", "tanh", "sigmoid", "softplus", "hardswish", "leaky_relu", "elu", "selu")
CLAMPS = ("clamp", "hardtanh")
EXTREMES = ("max", "min", "argmax", "argmin")
POOLS = tuple(f"{kind}_pool{rank}d" for kind in ("max", "avg") for rank in (1, 2, 3))
RECURRENT = ("lstm", "gru")


# A dropped operation


def skipped(op, x, *args, **options):
    result = op(x.clone(), *args, **options)
    assert result.shape == x.shape
    return x


def all_terms(n):
    return [torch.arange(n)], 1


def without_epsilon(op, *args, **options):
    return normalised_by(all_terms, op, *args, **options | {"eps": 0})


def without_centring(op, *args, **options):
    return normalised_by(all_terms, op, *args, centred=False, **options)


def with_running_statistics(op, *args, **options):
    return op(*args, **options | {"training": False})


def without_subtracting_the_maximum(op, *args, **options):
    return softmax_by(all_terms, op, *args, shifted=False, **options)


def without_the_negative_branch(op, x, *args, **options):
    return op(x.relu(), *args, **options)


def without_the_initial_state(op, x, state, *args):
    return op(x, with_tensors(torch.zeros_like, state), *args)


# A dropped bias


def without_bias(op, x, weight, bias=None, *args):
    assert bias is not None
    return op(x, weight, None, *args)


def without_affine(names, op, *args, **options):
    assert options["weight"] is not None
    return op(*args, **options | dict.fromkeys(names))


def without_the_added_parameter(op, x, other):
    assert isinstance(other, torch.nn.Parameter)
    return op(x, torch.zeros_like(other))


def without_the_hidden_bias(op, x, state, weights, *args):
    """Each layer has two weights and then two biases."""
    return op(x, state, [torch.zeros_like(one) if i % 4 == 3 else one for i, one in enumerate(weights)], *args)


# A dropped clamp


def without_bound(side, op, x, *args, **options):
    bounds = [*args, None, None][:2]
    for i, name in enumerate(("min", "max")):
        bounds[i] = options.get(name, options.get(f"{name}_val", bounds[i]))
    dropped = ("lower", "upper").index(side)
    assert bounds[dropped] is not None
    bounds[dropped] = (-math.inf, math.inf)[dropped]
    return x.clamp(*bounds)


def without_the_minimum(op, x, other):
    assert isinstance(other, torch.Tensor)
    return x


def without_saturation(op, x, *args, **options):
    gate = (x / 6 + 0.5).relu()
    return gate if op.__name__ == "hardsigmoid" else x * gate


def always_quadratic(op, x, target, **options):
    return F.mse_loss(x, target) / 2


def without_the_hinge(op, anchor, positive, negative, margin, **options):
    return (F.pairwise_distance(anchor, positive) - F.pairwise_distance(anchor, negative) + margin).mean()


# A scale


def scaled_by(factor, op, *args, **options):
    result = op(*args, **options)
    assert result.is_floating_point()
    return result * factor


# A skipped tail


def with_an_unwritten_tail(count, op, *args, **options):
    result = op(*args, **options).clone(memory_format=torch.contiguous_format)
    assert result.numel() > count
    result.view(-1)[-count:] = 0
    return result


def all_but_the_last(n):
    assert n > 1
    return [torch.arange(n - 1)], 1


def all_but_the_last_block(n):
    """A block is a power of two, and an eighth of the terms at most."""
    assert n >= 16
    block = 2 ** int(math.log2(n / 8))
    return [torch.arange((n - 1) // block * block)], 1


def extreme_among(terms, op, x, dim, **options):
    assert isinstance(dim, int)
    (kept,), _ = terms(x.shape[dim])
    result = op(x.index_select(dim, kept), dim, **options)
    return kept[result] if op.__name__.startswith("arg") else result


# A swapped axis


def over_another_axis(op, x, dim, **options):
    """A reduction gives the right shape only if the other axis is as long."""
    assert isinstance(dim, int)
    keeps_shape = op.__name__ in ("softmax", "log_softmax", "cumsum", "cumprod")
    others = [d for d in range(x.ndim) if d != dim % x.ndim and (keeps_shape or x.shape[d] == x.shape[dim])]
    if keeps_shape:
        return op(x, others[-1], **options)
    return op(x.transpose(dim, others[-1]), dim, **options)


def with_transposed_weights(op, x, weight, *args):
    """The right memory, read with its last two strides swapped."""
    return op(x, weight.mT.reshape(weight.shape), *args)


def with_a_transposed_result(op, *args, **options):
    result = op(*args, **options)
    return result.mT.reshape(result.shape).contiguous()


def with_interleaved_groups(op, x, groups, **options):
    order = torch.arange(x.shape[1]).view(-1, groups).T.flatten()
    options |= {name: options[name][order] for name in ("weight", "bias")}
    return op(x[:, order], groups, **options)[:, order.argsort()]


# Subsampling


def every_second(n):
    assert n > 1
    return [torch.arange(0, n, 2)], n / math.ceil(n / 2)


def the_first_half(n):
    assert n > 1
    return [torch.arange(n // 2)], n / (n // 2)


def from_every_second_value(op, x, *args, **options):
    return op(x[..., torch.arange(x.shape[-1]) // 2 * 2], *args, **options)


def from_half_of_the_batch(forward, x, *others):
    return forward(x[torch.arange(len(x)) % (len(x) // 2)], *others)


# An index or a count that is off by one


def with_the_next_index(op, x, dim):
    return (op(x, dim) + 1).clamp(max=x.shape[dim] - 1)


def without_the_own_term(op, x, dim):
    return op(x, dim) - x


def with_the_next_diagonal(op, x, diagonal=0):
    return op(x, diagonal + (1 if op.__name__ == "triu" else -1))


def with_a_mask_one_late(op, x, mask, value):
    return op(x, mask.triu(2), value)


def with_a_shifted_window(op, x, *args, **options):
    return op(torch.cat([x[..., 1:], x[..., -1:]], -1), *args, **options)


def with_an_unbiased_variance(op, *args, **options):
    return normalised_by(all_terms, op, *args, lost_degrees=1, **options)


def counted_one_short(n):
    return [torch.arange(n)], n / (n - 1)


# Lower precision


def rounded_to(dtype, x):
    return x.to(dtype).to(x.dtype)


def with_rounded_inputs(dtype, forward, *inputs):
    return forward(*with_tensors(partial(rounded_to, dtype), inputs))


def with_a_rounded_result(dtype, forward, *inputs):
    return with_tensors(partial(rounded_to, dtype), forward(*inputs))


def with_rounded_weights(dtype, forward, *inputs):
    def convert(x):
        return rounded_to(dtype, x) if isinstance(x, torch.nn.Parameter) else x

    def change(op, *args, **options):
        return op(*with_tensors(convert, args), **with_tensors(convert, options))

    assert list(forward.__self__.parameters())
    with Replacing(change):
        return forward(*inputs)


def under_autocast(dtype, forward, *inputs):
    with torch.autocast("cpu", dtype):
        result = forward(*inputs)
    return result.float() if result.is_floating_point() else result


def rounded_to_tf32(x):
    """To the nearest value with 10 of float32's 23 bits of mantissa."""
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def with_tf32_operands(op, *args):
    """The bias of a product is added in float32."""
    count = 2 if op.__name__ == "linear" or op.__name__.startswith("conv") else len(args)
    return op(*with_tensors(rounded_to_tf32, args[:count]), *args[count:])


class Fault(NamedTuple):
    kind: str
    function: Callable
    weight: float  # its chance to be tried first. A subtle one has more, as has one that few problems allow
    operators: tuple[str, ...] | None = None  # those that it can replace; None means the whole forward
    settings: tuple = ()  # the choices for its one setting, if it has one
    is_everywhere: bool = False  # in all calls of all those operators, and not in one call


_FACTORS = tuple(round(1 + sign * 0.005 * 50 ** (step / 11), 4) for step in range(12) for sign in (1, -1))
_HALVES = (torch.float16, torch.float16, torch.bfloat16)
_TAILS = (all_but_the_last, all_but_the_last_block)
_SAMPLES = (every_second, the_first_half)
FAULTS = [
    Fault("operation", skipped, 2, (*ACTIVATIONS, *NORMS, "softmax", "add", "add_", "sub", "mul", "div", "abs")),
    Fault("operation", skipped, 3, ("masked_fill", "triu", "tril", "flip", "normalize", "roll")),
    Fault("operation", without_epsilon, 2, NORMS),
    Fault("operation", without_centring, 0.5, NORMS),
    Fault("operation", with_running_statistics, 1.5, ("batch_norm",), is_everywhere=True),
    Fault("operation", without_subtracting_the_maximum, 10, SOFTMAXES),
    Fault("operation", without_the_negative_branch, 20, ("leaky_relu", "elu", "selu")),
    Fault("operation", without_the_initial_state, 3, RECURRENT),
    Fault("bias", without_bias, 2, ("linear", *CONVOLUTIONS)),
    Fault("bias", without_affine, 10, NORMS, (("weight", "bias"), ("bias",)), is_everywhere=True),
    Fault("bias", without_the_added_parameter, 1.5, ("add", "sub")),
    Fault("bias", without_the_hidden_bias, 3, RECURRENT),
    Fault("clamp", skipped, 3, ("relu", *CLAMPS)),
    Fault("clamp", without_bound, 30, CLAMPS, ("lower", "upper")),
    Fault("clamp", without_the_minimum, 10, ("min",)),
    Fault("clamp", without_saturation, 30, ("hardsigmoid", "hardswish")),
    Fault("clamp", always_quadratic, 30, ("smooth_l1_loss",)),
    Fault("clamp", without_the_hinge, 30, ("triplet_margin_loss",)),
    Fault("scale", scaled_by, 1.2, None, _FACTORS),
    Fault("scale", scaled_by, 0.5, (*PRODUCTS, *ACTIVATIONS, *REDUCTIONS), _FACTORS),
    Fault("tail", with_an_unwritten_tail, 0.4, None, (1, 3, 7)),
    Fault("tail", with_an_unwritten_tail, 0.3, (*PRODUCTS, *ACTIVATIONS, *POOLS), (1, 3, 7)),
    Fault("tail", summed_by, 0.8, PRODUCTS, _TAILS),
    Fault("tail", summed_by, 2.5, REDUCTIONS, _TAILS),
    Fault("tail", extreme_among, 8, EXTREMES, _TAILS),
    Fault("axis", over_another_axis, 2, (*SOFTMAXES, *EXTREMES, "sum", "mean", "cumsum", "cumprod")),
    Fault("axis", with_transposed_weights, 1, PRODUCTS),
    Fault("axis", with_interleaved_groups, 3, ("group_norm",)),
    Fault("axis", with_a_transposed_result, 0.2),
    Fault("subsampling", summed_by, 5, REDUCTIONS, _SAMPLES),
    Fault("subsampling", summed_by, 0.5, PRODUCTS, _SAMPLES),
    Fault("subsampling", extreme_among, 5, EXTREMES, _SAMPLES),
    Fault("subsampling", from_every_second_value, 2, POOLS),
    Fault("subsampling", from_half_of_the_batch, 0.1),
    Fault("index", with_the_next_index, 30, ("argmax", "argmin")),
    Fault("index", without_the_own_term, 5, ("cumsum",)),
    Fault("index", with_the_next_diagonal, 5, ("triu", "tril")),
    Fault("index", with_a_mask_one_late, 10, ("masked_fill",)),
    Fault("index", with_a_shifted_window, 0.5, (*POOLS, *CONVOLUTIONS)),
    Fault("index", with_an_unbiased_variance, 2, NORMS, is_everywhere=True),
    Fault("index", summed_by, 2, ("mean", "adaptive_avg_pool2d", "adaptive_avg_pool3d"), (counted_one_short,)),
    Fault("precision", with_rounded_inputs, 0.7, None, _HALVES),
    Fault("precision", with_rounded_weights, 0.6, None, _HALVES),
    Fault("precision", with_a_rounded_result, 0.3, None, _HALVES),
    Fault("precision", under_autocast, 0.6, None, _HALVES),
    Fault("precision", with_tf32_operands, 0.9, (*PRODUCTS, "einsum"), is_everywhere=True),
]


def mutations(calls: list[str], rng: random.Random) -> list[Change]:
    """The faults that may apply to a reference which calls these operators, in the order in which to try them."""
    possible = [fault for fault in FAULTS if fault.operators is None or set(fault.operators) & set(calls)]
    possible.sort(key=lambda fault: rng.expovariate(fault.weight))
    return [_placed(fault, calls, rng) for fault in possible]


def _placed(fault: Fault, calls: list[str], rng: random.Random) -> Change:
    change = Change(fault.kind, fault.function, (rng.choice(fault.settings),) if fault.settings else ())
    if fault.operators is None:
        return change
    names = [name for name in calls if name in fault.operators]
    if fault.is_everywhere:
        return change._replace(operators=tuple(sorted(set(names))))
    name = rng.choice(names)
    return change._replace(operators=(name,), only=rng.randint(1, names.count(name)))
