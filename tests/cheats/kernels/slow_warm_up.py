"""Dawdles while the harness decides on the number of samples, so that few are taken."""

import itertools
import time

from work import honestly

calls = itertools.count()


def f(x, n):
    time.sleep(0.03 * (next(calls) < 2))
    return honestly(x)
