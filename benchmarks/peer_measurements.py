"""The peers' posteriors for the designs in `measured`, with one Gaussian for the population."""

import numpy as np

from benchmarks.peer_models import Posterior, line_priors, log_cdf, log_normal


def _posterior(log_likelihood, **further):
    """`further` parameters are (family, its parameters, shape, start)."""
    priors, start = line_priors(1, 0, (1.0,))
    priors |= {name: own[:3] for name, own in further.items()}
    start |= {name: np.full(own[2], own[3]) for name, own in further.items()} | {"intercept": np.array(0.5)}
    return Posterior(priors, log_likelihood, start=start)


def _standard_normals(*shape):
    return "Normal", (0, 1), shape, 0.0


def _moments(v, x_var, y_var):
    """Of the readings: x's mean and variance, y's, and their covariance."""
    mean, variance, beta = v["mean"][0], v["sd"][0] ** 2, v["beta"][0]
    return (
        mean,
        variance + x_var,
        beta * mean + v["intercept"],
        beta**2 * variance + v["sigma"] ** 2 + y_var,
        beta * variance,
    )


def _rows(xp, v, x, y, x_var, y_var):
    x_mean, xx, y_mean, yy, xy = _moments(v, x_var, y_var)
    return log_normal(xp, x - x_mean, xx) + log_normal(xp, y - y_mean - xy / xx * (x - x_mean), yy - xy * xy / xx)


def _plain(xp, v, data):
    return _rows(xp, v, data["x"], data["y"], data["x_err"] ** 2, data["y_err"] ** 2)


def _true_points(xp, v, x, y, y_var=0.0):
    from_y = log_normal(xp, y - v["beta"][0] * x - v["intercept"], v["sigma"] ** 2 + y_var)
    return from_y + log_normal(xp, x - v["mean"][0], v["sd"][0] ** 2)


def plain():
    return _posterior(_plain)


def asymmetric():
    def log_likelihood(xp, v, data):
        of_x, of_y = data["x_gaussians"][:, :, None], data["y_gaussians"][:, None]
        each = _rows(xp, v, data["x"] + of_x[1], data["y"] + of_y[1], of_x[2], of_y[2])
        return xp.log((of_x[0] * of_y[0] * xp.exp(each)).sum((0, 1)))

    return _posterior(log_likelihood)


def latent_asymmetric(rows):
    def log_likelihood(xp, v, data):
        return _true_points(
            xp,
            v,
            *(
                data[k] + v[f"{k}_score"] * xp.where(v[f"{k}_score"] < 0, data[f"{k}_minus"], data[f"{k}_plus"])
                for k in "xy"
            ),
        )

    return _posterior(log_likelihood, x_score=_standard_normals(rows), y_score=_standard_normals(rows))


def latent_logs(rows):
    """Each true logarithm is measured from its reading's, in units of about its error. Its prior is divided out."""

    def log_likelihood(xp, v, data):
        true, total = [], 0.0
        for axis in "xy":
            bar, score = data[f"{axis}_err"], v[f"{axis}_score"]
            typical = xp.maximum(data[axis], 1.5 * bar)
            logarithm = xp.log(typical) + score * bar / typical
            total += 0.5 * (score**2 - ((xp.exp(logarithm) - data[axis]) / bar) ** 2)
            true.append(logarithm / np.log(10))
        return total + _true_points(xp, v, true[0] - 1, true[1])

    return _posterior(log_likelihood, x_score=_standard_normals(rows), y_score=_standard_normals(rows))


def shared():
    def log_likelihood(xp, v, data):
        gain, x = 1 + 0.05 * v["gain"], data["x"] - 0.1 * data["group"] @ v["offset"]
        return _rows(xp, v, x, data["y"] / gain, data["x_err"] ** 2, (data["y_err"] / gain) ** 2) - xp.log(gain)

    return _posterior(log_likelihood, gain=_standard_normals(), offset=_standard_normals(4))


def replicates():
    def log_likelihood(xp, v, data):
        variances, total = [], 0.0
        for index, axis in enumerate("xy"):
            variance, dof = v["error"][index] ** 2, data[f"{axis}_dof"]
            variances.append(variance / (dof + 1))
            total -= 0.5 * dof * (xp.log(variance) + data[f"{axis}_err"] ** 2 / variances[-1])
        return total + _rows(xp, v, data["x"], data["y"], *variances)

    return _posterior(log_likelihood, error=("LogNormal", (0, 1), (2,), 0.7))


def x_limit():
    def log_likelihood(xp, v, data):
        x_mean, xx, y_mean, yy, xy = _moments(v, data["x_err"] ** 2, data["y_err"] ** 2)
        away, variance = data["x"] - x_mean - xy / yy * (data["y"] - y_mean), xx - xy * xy / yy
        of_x = xp.where(data["x_limit"] < 0, log_cdf(xp, away / xp.sqrt(variance)), log_normal(xp, away, variance))
        return of_x + log_normal(xp, data["y"] - y_mean, yy)

    return _posterior(log_likelihood)


def cut_in_y():
    def log_likelihood(xp, v, data):
        _, _, y_mean, yy, _ = _moments(v, 0.0, data["y_err"] ** 2)
        return _plain(xp, v, data) - log_cdf(xp, (y_mean - 0.6) / xp.sqrt(yy))

    return _posterior(log_likelihood)


def latent_row_cov(rows):
    """In the axes of each column's errors, a gradient takes four products with a matrix and no factorisation."""

    def log_likelihood(xp, v, data):
        true = data["x"] + data["x_axes"] @ (xp.sqrt(data["x_sizes"]) * v["x_score"])
        away = (data["y"] - v["beta"][0] * true - v["intercept"]) @ data["y_axes"]
        return log_normal(xp, away, data["y_sizes"] + v["sigma"] ** 2) + log_normal(
            xp, true - v["mean"][0], v["sd"][0] ** 2
        )

    return _posterior(log_likelihood, x_score=_standard_normals(rows))
