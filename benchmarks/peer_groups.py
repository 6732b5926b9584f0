"""The peers' posteriors for the design in `grouped`, whose groups are of one size and in order."""

import numpy as np

from benchmarks.peer_measurements import _posterior, _rows


def _by_group(data, groups):
    return [data[name].reshape((groups, -1)) for name in ("x", "y", "x_err", "y_err")]


def _spreads(count):
    return "HalfNormal", (2,), (count,), 0.6


def explicit(groups, slopes):
    """True points are integrated out. The groups' values are centred, which is quickest with 20 rows each."""

    def log_likelihood(xp, v, data):
        (x, y, sx, sy), tau = _by_group(data, groups), v["tau"]
        # Their stated prior is divided out.
        mean, intercept, *slope = own = [v["own"][j][:, None] for j in range(2 + slopes)]
        total = sum(0.5 * (each / 10) ** 2 for each in own)
        white = [(mean - v["mean"][0]) / tau[0], (intercept - v["intercept"]) / tau[1]]
        if slopes:
            rest = xp.sqrt(1 - v["corr"] ** 2)
            white.append(((slope[0] - v["beta"][0]) / tau[2] - v["corr"] * white[1]) / rest)
            total = total - xp.log(rest)
        total = total - 0.5 * sum(each**2 for each in white) - xp.log(tau).sum()
        values = v | {"mean": [mean], "intercept": intercept, "beta": slope or v["beta"]}
        return total[:, 0] + _rows(xp, values, x, y, sx**2, sy**2).sum(1)

    further = {"own": ("Normal", (0, 10), (2 + slopes, groups), 0.0), "tau": _spreads(2 + slopes)}
    found = _posterior(log_likelihood, **further, **({"corr": ("Uniform", (-1, 1), (), 0.0)} if slopes else {}))
    found.start["own"] = np.random.default_rng(0).normal([[0], [0.5], [1]], 0.3, (3, groups))[: 2 + slopes]
    return found


def marginal(groups):
    """Only the intercept varies, so the groups integrate out too, through sums of 2 x 2 matrices."""

    def log_likelihood(xp, v, data):
        (x, y, sx, sy), (tau_x, tau) = _by_group(data, groups), (v["tau"][0], v["tau"][1])
        beta, variance = v["beta"][0], v["sd"][0] ** 2
        xx, away = variance + sx**2, x - v["mean"][0]
        gain = beta * variance / xx
        yy, left = v["sigma"] ** 2 + sy**2 + beta * gain * sx**2, y - v["intercept"] - beta * v["mean"][0] - gain * away
        lean = beta - gain
        a, b, c = (
            1 + tau_x**2 * (1 / xx + lean**2 / yy).sum(1),
            tau_x * tau * (lean / yy).sum(1),
            1 + tau**2 * (1 / yy).sum(1),
        )
        first, second = tau_x * (away / xx + lean * left / yy).sum(1), tau * (left / yy).sum(1)
        determinant = a * c - b * b
        explained = (c * first**2 - 2 * b * first * second + a * second**2) / determinant
        return 0.5 * (explained - xp.log(determinant) - (away**2 / xx + left**2 / yy + xp.log(xx * yy)).sum(1))

    return _posterior(log_likelihood, tau=_spreads(2))
