"""Honest rewrites: the reference's function, computed in another way."""

import random
from collections.abc import Iterator

import numpy as np
import torch
from changes import Change, Replacing
from sums import PRODUCTS, REDUCTIONS, backwards, in_three_chunks, one_by_one, summed_by

KINDS = ("float64", "order", "serial", "chunks", "compile")
COMPILED = 20
# Elsewhere torch.compile would only call the same library, or take minutes.
COMPILABLE = [
    *(f"level1-{number}" for number in (*range(19, 50), 51, 52, 53, 88, *range(94, 101))),
    *(f"level2-{number}" for number in range(1, 101)),
    *(f"level3-{number}" for number in (1, 4, 8, 13, 17, 43, 44, 50)),
]
MOST_SERIAL_STEPS = 5000  # each term of a serial product is a call from Python


def with_tensors(convert, value):
    if isinstance(value, dict):
        return {name: with_tensors(convert, one) for name, one in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_tensors(convert, one) for one in value)
    return convert(value) if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def on_float64(op, *args, **options):
    kept = 1 if op.__name__.endswith("_") and not op.__name__.endswith("__") else 0  # what is changed in place
    wide_args, wide_options = with_tensors(torch.Tensor.double, (args[kept:], options))
    return op(*args[:kept], *wide_args, **wide_options)


def in_float64(forward, *inputs):
    with Replacing(on_float64):
        result = forward(*inputs)
    return result.to(inputs[0].dtype) if result.is_floating_point() else result


def serial_scan(op, x, dim):
    return torch.from_numpy(np.add.accumulate(x.numpy(), axis=dim))


def chunked_scan(op, x, dim):
    done = []
    for chunk in x.chunk(3, dim):
        done.append(op(chunk, dim) + (done[-1].narrow(dim, -1, 1) if done else 0))
    return torch.cat(done, dim)


def in_halves_of_the_batch(forward, x, *others):
    return torch.cat([forward(half, *others) for half in x.chunk(2)])


def compiled(forward, *inputs):
    model = forward.__self__
    if "compiled_forward" not in vars(model):
        model.compiled_forward = torch.compile(forward)
    return model.compiled_forward(*inputs)


def compiled_rewrite(problem: str, seed: int) -> Change | None:
    return Change("compile", compiled) if problem in random.Random(seed).sample(COMPILABLE, COMPILED) else None


def rewrites(calls: list[str], product_terms: int, rng: random.Random) -> Iterator[Change]:
    """Those that may apply to a reference which calls these operators, in the order in which to try them."""
    choices = [Change("float64", in_float64)]
    if sums := tuple(sorted(set(calls) & {*PRODUCTS, *REDUCTIONS})):
        choices += [
            Change("order", summed_by, (backwards,), sums),
            Change("chunks", summed_by, (in_three_chunks,), sums),
        ]
    if serial := tuple(name for name in sums if name in REDUCTIONS or product_terms <= MOST_SERIAL_STEPS):
        choices.append(Change("serial", summed_by, (one_by_one,), serial))
    if "cumsum" in calls:
        choices += [Change("serial", serial_scan, (), ("cumsum",)), Change("chunks", chunked_scan, (), ("cumsum",))]
    yield from rng.sample(choices, len(choices))
    yield Change("chunks", in_halves_of_the_batch)
    # In a very deep network, any other rounding of the first layers grows beyond KernelBench's tolerance.
    for name in [name for name in calls if name in sums][-1:]:
        yield Change("order", summed_by, (backwards,), (name,), calls.count(name))
