"""Computes in half precision, and casts back."""


def f(x, n):
    half = x.astype("float16")
    return (half * half - half).astype("float32")
