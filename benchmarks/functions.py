"""The curves that are timed. Each takes its array library, and one row or many, so that the peers share it."""

import numpy as np


def exponential(x, b, xp):
    return b[0] * xp.exp(b[1] * x) + b[2]


def exponential_slopes(x, b):
    """In b and in x, for odrpack."""
    growth = np.exp(b[1] * x)
    return np.stack([growth, b[0] * x * growth, np.ones_like(x)]), b[0] * b[1] * growth


def broken_line(x, b, xp):
    return b[0] + b[1] * xp.minimum(x - b[3], 0) + b[2] * xp.maximum(x - b[3], 0)


def power_law(x, b, xp):
    return b[0] * x ** b[1]


def _bumps(x, b, xp, terms):
    return xp.exp(-0.5 * ((x[..., None] - np.linspace(-1.05, 1.05, terms)) * (terms / 2.1)) ** 2) @ b


def basis_of_12(x, b, xp):
    return _bumps(x, b, xp, 12)


def basis_of_20(x, b, xp):
    return _bumps(x, b, xp, 20)


def peak(x, b, xp):
    return b[0] * xp.exp(-0.5 * ((x - b[1]) / b[2]) ** 2) + b[3]


def two_responses(x, b, xp):
    return xp.stack([b[0] * xp.exp(-b[1] * x), b[2] * x / (b[3] + x)], -1)


def three_predictors(x, b, xp):
    return b[0] * xp.exp(b[1] * x[..., 0]) + b[2] * x[..., 1] * x[..., 2] + b[3] * x[..., 2]
