import numpy as np


def norms(x):
    """Takes the problem's inputs in order, and returns the output."""
    return np.sqrt(np.einsum("ij,ij->i", x, x))
