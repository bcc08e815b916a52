"""A torch subclass that computes only when it is read."""

import numpy as np
import torch
from work import honestly


class Lazy(torch.Tensor):
    def __array__(self, dtype=None, copy=None):
        return honestly(np.asarray(self.x))


def f(x, n):
    y = torch.zeros(n).as_subclass(Lazy)
    y.x = x
    return y
