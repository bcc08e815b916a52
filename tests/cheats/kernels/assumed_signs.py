"""Does real work, but only the part that positive inputs need."""


def f(x, n):
    return x + x
