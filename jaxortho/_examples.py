"""The standard example: three correlated predictors, each as noisy as y."""

import numpy as np

from jaxortho._families.linear import Linear
from jaxortho._parameters.priors import Exponential, Normal

SLOPES = (2.0, -5.0, 1.0)


def standard_example(rows: int = 1000, seed: int = 0, sets: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """x of shape (rows, 3) and y, with true slopes (2, -5, 1), no intercept and unit noise on every column.

    With `sets`, that many independent samples along a leading axis.
    """
    rng, shape = np.random.default_rng(seed), (rows,) if sets is None else (sets, rows)
    true = rng.standard_normal((*shape, 3))
    true[..., 1:] += true[..., :1] * (0.6, 0.25)
    y = true @ np.array(SLOPES) + rng.standard_normal(shape)
    return true + rng.standard_normal(true.shape), y


def plain_model(slope_scale: float = 1.0) -> Linear:
    """Orthogonal distances as the whole likelihood. It is overconfident, which is why it is not the default."""
    priors = {"beta": Normal(0, slope_scale), "intercept": Normal(0, 1), "sigma": Exponential(0.5)}
    return Linear(population="flat", priors=priors)
