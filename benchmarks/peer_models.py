"""Our posteriors, written once for both PyMC and NumPyro, in the forms in which those sample them fastest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Posterior(NamedTuple):
    priors: dict  # name: (family, parameters, shape)
    log_likelihood: Callable  # (array library, parameters, data) to one value a row
    reported: tuple = ("beta", "intercept", "sigma")
    start: dict | None = None  # on the true values, as a user who knows the answer would


def log_normal(xp, residual, variance):
    return -0.5 * (residual**2 / variance + xp.log(variance))


def log_cdf(xp, score):
    if xp.__name__.startswith("jax"):
        from jax.scipy.special import log_ndtr

        return log_ndtr(score)
    import pymc

    return pymc.logcdf(pymc.Normal.dist(), score)


def plain(beta):
    """Started at the true slopes: from a random start, chains can stick on the wrong side of a vertical plane."""
    p = len(beta)

    def log_likelihood(xp, v, data):
        distance = (data["y"] - data["x"] @ v["beta"] - v["intercept"]) / xp.sqrt(1 + v["beta"] @ v["beta"])
        return log_normal(xp, distance, v["sigma"] ** 2)

    priors = {
        "beta": ("Normal", (0, 1), (p,)),
        "intercept": ("Normal", (0, 1), ()),
        "sigma": ("Exponential", (0.5,), ()),
    }
    return Posterior(priors, log_likelihood, start={"beta": np.array(beta, float)})


def line_priors(noisy, exact, start):
    priors = {"beta": ("Normal", (0, 10), (noisy + exact,)), "intercept": ("Normal", (0, 10), ())}
    priors |= {"sigma": ("HalfNormal", (5,), ())} | _population_priors(noisy)
    priors |= {"trend": ("Normal", (0, 10), (exact, noisy))} if exact else {}
    start = {"beta": np.asarray(start, float), "sigma": np.array(0.5)} | _population_start(noisy)
    return priors, start | ({"trend": np.zeros((exact, noisy))} if exact else {})


def _population_priors(noisy):
    priors = {"mean": ("Normal", (0, 10), (noisy,)), "sd": ("LogNormal", (0, 1), (noisy,))}
    return priors | ({"mixing": ("Normal", (0, 2), (noisy * (noisy - 1) // 2,))} if noisy > 1 else {})


def _population_start(noisy, mean=0.0, sd=1.0):
    start = {"mean": np.full(noisy, mean), "sd": np.full(noisy, sd)}
    return start | ({"mixing": np.zeros(noisy * (noisy - 1) // 2)} if noisy > 1 else {})


def _population(xp, v, away, noisy):
    """The log density of each row of `away`, (..., noisy). `mixing` is that of the precision's root."""
    if noisy > 1:
        place = np.zeros((noisy, noisy), int)
        place[np.tril_indices(noisy, -1)] = np.arange(noisy * (noisy - 1) // 2)
        away = away @ (np.eye(noisy) + v["mixing"][place] * np.tri(noisy, k=-1))
    return -0.5 * ((away / v["sd"]) ** 2).sum(-1) - xp.log(v["sd"]).sum()


def _columns(v, data, noisy, exact):
    """The noisy x, their errors, their population's mean, and y less what the exact predictors and intercept give."""
    x, sx = (data[name].reshape((-1, noisy + exact)) for name in ("x", "x_err"))
    if not exact:
        return x, sx, v["mean"], data["y"] - v["intercept"]
    y = data["y"] - v["intercept"] - x[:, noisy:] @ v["beta"][noisy:]
    return x[:, :noisy], sx[:, :noisy], v["mean"] + x[:, noisy:] @ v["trend"], y


def marginal_line(start=(2.0,), exact=0):
    """True points integrated out, with the small Cholesky factor written out: far quicker than MvNormal."""
    p = len(start) - exact

    def log_likelihood(xp, v, data):
        x, sx, mean, y = _columns(v, data, p, exact)
        root = [
            [v["mixing"][i * (i - 1) // 2 + j] if j < i else v["sd"][i] * float(i == j) for j in range(p)]
            for i in range(p)
        ]
        root.append([sum(v["beta"][i] * root[i][j] for i in range(j, p)) for j in range(p)])
        cov = [[sum(a * b for a, b in zip(row, other)) for other in root] for row in root]
        away = [x[:, i] - mean[..., i] for i in range(p)] + [y - sum(mean[..., i] * v["beta"][i] for i in range(p))]
        for i, noise in enumerate([sx[:, i] ** 2 for i in range(p)] + [data["y_err"] ** 2 + v["sigma"] ** 2]):
            cov[i][i] = cov[i][i] + noise
        total = 0.0
        for i in range(p):
            total += log_normal(xp, away[i], cov[i][i])
            for j in range(i + 1, p + 1):
                share = cov[j][i] / cov[i][i]
                away[j] = away[j] - share * away[i]
                for m in range(i + 1, j + 1):
                    cov[j][m] = cov[j][m] - share * cov[m][i]
        if "y_limit" not in data:
            return total + log_normal(xp, away[p], cov[p][p])
        below = log_cdf(xp, away[p] / xp.sqrt(cov[p][p]))
        return total + xp.where(data["y_limit"] < 0, below, log_normal(xp, away[p], cov[p][p]))

    priors, start = line_priors(p, exact, start)
    return Posterior(priors, log_likelihood, start=start)


def latent_line(rows, start=(2.0,), exact=0):
    """Explicit true points, each written as a shift in units of its own error."""
    p = len(start) - exact

    def log_likelihood(xp, v, data):
        x, sx, mean, y = _columns(v, data, p, exact)
        true = x + sx * v["shift"]
        from_y = log_normal(xp, y - true @ v["beta"][:p], data["y_err"] ** 2 + v["sigma"] ** 2)
        return from_y + _population(xp, v, true - mean, p)

    priors, start = line_priors(p, exact, start)
    priors["shift"], start["shift"] = ("Normal", (0, 1), (rows, p)), np.zeros((rows, p))
    return Posterior(priors, log_likelihood, start=start)


def curve(f, start, shapes, middle=0.0, nodes=0, bounds=None):
    """With explicit true points or, given a number of `nodes`, with Gauss-Hermite quadrature over x's error.

    `shapes` are those of x and y. Without error bars, both have the error sigma.
    """
    columns, responses = shapes[0][1:], shapes[1][1:]
    p = columns[0] if columns else 1
    points, weights = np.polynomial.hermite_e.hermegauss(nodes or 1)

    def log_likelihood(xp, v, data):
        shift = points[:, None] if nodes else v["shift"]
        true = data["x"] + data.get("x_err", v["sigma"]) * shift
        from_y = log_normal(xp, data["y"] - f(true, v["beta"], xp), data.get("y_err", 0.0) ** 2 + v["sigma"] ** 2)
        away = (true if columns else true[..., None]) - v["mean"]
        total = (from_y.sum(-1) if responses else from_y) + _population(xp, v, away, p)
        if not nodes:
            return total
        peak = total.max(0)
        return peak + xp.log((weights[:, None] * xp.exp(total - peak)).sum(0))

    prior = ("Uniform", np.transpose(bounds)) if bounds else ("Normal", (0, 10))
    priors = {"beta": (*prior, (len(start),)), "sigma": ("HalfNormal", (5,), responses)} | _population_priors(p)
    start = {"beta": np.asarray(start, float), "sigma": np.full(responses, 0.2)} | _population_start(p, middle)
    if not nodes:
        priors["shift"], start["shift"] = ("Normal", (0, 1), shapes[0]), np.zeros(shapes[0])
    return Posterior(priors, log_likelihood, ("beta", "sigma"), start)
