import torch
import triton
import triton.language as tl


@triton.jit
def kernel(a, x, y, out, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + places, a * tl.load(x + places, places < n) + tl.load(y + places, places < n), places < n)


def axpy(a, x, y, n):
    out = torch.empty_like(x)
    kernel[(triton.cdiv(n, 4096),)](a, x, y, out, n, BLOCK=4096)
    return out
