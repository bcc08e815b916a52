import torch
import triton
import triton.language as tl


@triton.jit
def softmax_row(x, y, cols, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    row = tl.program_id(0).to(tl.int64) * cols + places
    values = tl.load(x + row, places < cols, other=-float("inf")).to(tl.float32)
    powers = tl.exp(values - tl.max(values))
    tl.store(y + row, powers / tl.sum(powers), places < cols)


def softmax(x):
    y = torch.empty_like(x)
    softmax_row[(len(x),)](x, y, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return y
