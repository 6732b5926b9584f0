"""The same posteriors for PyMC with nutpie and for NumPyro, and the same least squares for odrpack.

Nothing heavy is imported at the top, so that a peer's process pays only for its own libraries.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CHAINS, DRAWS = 4, 1000


class Posterior(NamedTuple):
    priors: dict  # name: (family, parameters, shape)
    log_likelihood: Callable  # (array library, parameters, data) to one value a row
    reported: tuple = ("beta", "intercept", "sigma")
    start: dict | None = None


def _normal(xp, residual, variance):
    return -0.5 * (residual**2 / variance + xp.log(variance))


def _log_sum(xp, terms):
    return terms[0] if len(terms) == 1 else xp.logaddexp(terms[0], _log_sum(xp, terms[1:]))


def _log_cdf(xp, score):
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
        return _normal(xp, distance, v["sigma"] ** 2)

    priors = {
        "beta": ("Normal", (0, 1), (p,)),
        "intercept": ("Normal", (0, 1), ()),
        "sigma": ("Exponential", (0.5,), ()),
    }
    return Posterior(priors, log_likelihood, start={"beta": np.array(beta, float)})


def measured(p=1, components=1, limits=False, outliers=False):
    """The marginal likelihood, with its small Cholesky factor written out: far quicker than MvNormal."""

    def one_gaussian(xp, v, data, k, scatter):
        x, sx = (data[name].reshape((-1, p)) for name in ("x", "x_err"))
        root = [
            [v["mixing"][i * (i - 1) // 2 + j] if j < i else v["sd"][k, i] * float(i == j) for j in range(p)]
            for i in range(p)
        ]
        root.append([sum(v["beta"][i] * root[i][j] for i in range(j, p)) for j in range(p)])
        cov = [[sum(a * b for a, b in zip(row, other)) for other in root] for row in root]
        away = [x[:, i] - v["mean"][k, i] for i in range(p)] + [data["y"] - v["mean"][k] @ v["beta"] - v["intercept"]]
        for i, noise in enumerate([sx[:, i] ** 2 for i in range(p)] + [data["y_err"] ** 2 + scatter]):
            cov[i][i] = cov[i][i] + noise
        total = 0.0
        for i in range(p):
            total += _normal(xp, away[i], cov[i][i])
            for j in range(i + 1, p + 1):
                share = cov[j][i] / cov[i][i]
                away[j] = away[j] - share * away[i]
                for m in range(i + 1, j + 1):
                    cov[j][m] = cov[j][m] - share * cov[m][i]
        last = _normal(xp, away[p], cov[p][p])
        if limits:
            last = xp.where(data["y_limit"] < 0, _log_cdf(xp, away[p] / xp.sqrt(cov[p][p])), last)
        return total + last

    def log_likelihood(xp, v, data):
        scatters = [(0.0, v["sigma"] ** 2)]
        if outliers:
            scatters = [
                (xp.log1p(-v["share"]), v["sigma"] ** 2),
                (xp.log(v["share"]), v["sigma"] ** 2 + v["wide"] ** 2),
            ]
        shares = xp.log(v["weight"]) if components > 1 else [0.0]
        terms = [shares[k] + own + one_gaussian(xp, v, data, k, s) for k in range(components) for own, s in scatters]
        return _log_sum(xp, terms)

    priors = {
        "beta": ("Normal", (0, 10), (p,)),
        "intercept": ("Normal", (0, 10), ()),
        "sigma": ("HalfNormal", (5,), ()),
    }
    priors |= {"mean": ("Normal", (0, 10), (components, p)), "sd": ("LogNormal", (0, 1), (components, p))}
    priors |= {"mixing": ("Normal", (0, 2), (p * (p - 1) // 2,))} if p > 1 else {}
    priors |= {"weight": ("Dirichlet", (np.ones(components),), ())} if components > 1 else {}
    priors |= {"share": ("Uniform", (0, 0.5), ()), "wide": ("LogNormal", (1, 1), ())} if outliers else {}
    return Posterior(priors, log_likelihood)


def latent_curve(f, start, rows):
    """Explicit true points from one Gaussian. Each is written as a shift in units of its own error."""

    def log_likelihood(xp, v, data):
        true = data["x"] + data["x_err"] * v["shift"]
        from_y = _normal(xp, data["y"] - f(true, v["beta"], xp), data["y_err"] ** 2 + v["sigma"] ** 2)
        return from_y + _normal(xp, true - v["mean"], v["sd"] ** 2)

    priors = {
        "beta": ("Normal", (0, 10), (len(start),)),
        "sigma": ("HalfNormal", (5,), ()),
        "shift": ("Normal", (0, 1), (rows,)),
    }
    priors |= {"mean": ("Normal", (0, 10), ()), "sd": ("LogNormal", (0, 1), ())}
    return Posterior(priors, log_likelihood, ("beta", "sigma"), {"beta": np.asarray(start)})


def student():
    def log_likelihood(xp, v, data):
        score = (data["y"] - v["beta"][0] * data["x"] - v["beta"][1]) * xp.exp(-v["beta"][2])
        return -2.5 * xp.log1p(score**2 / 4) - v["beta"][2]

    return Posterior({"beta": ("Normal", (0, 10), (3,))}, log_likelihood, ("beta",))


def pymc_model(posterior, data):
    import pymc
    import pytensor.tensor as pt

    with pymc.Model() as model:
        held = {name: pymc.Data(name, value) for name, value in data.items()}
        values = {
            name: getattr(pymc, family)(name, *parameters, shape=shape or None)
            for name, (family, parameters, shape) in posterior.priors.items()
        }
        pymc.Potential("rows", posterior.log_likelihood(pt, values, held).sum())
    return model


def pymc(posterior, data):
    import pymc

    model = pymc_model(posterior, data)
    options = {"chains": CHAINS, "progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}
    return lambda data, seed: pymc.sample(DRAWS, model=model, random_seed=seed, **options).posterior


def nutpie(posterior, data):
    """Compiles once. The result takes data and a seed, and gives the draws by name."""
    import nutpie

    names = list(posterior.reported)
    compiled = nutpie.compile_pymc_model(pymc_model(posterior, data), initial_points=posterior.start, var_names=names)
    options = {"draws": DRAWS, "chains": CHAINS, "progress_bar": False, "save_warmup": False}
    return lambda data, seed: nutpie.sample(compiled.with_data(**data), seed=seed, **options).posterior


def numpyro(posterior, data, batched=False, draws=DRAWS):
    """Compiled whole, chains on devices of their own or, for a batch or on a GPU, under vmap."""
    import jax
    import jax.numpy as jnp
    import numpyro

    def model(data):
        values = {
            name: numpyro.sample(name, getattr(numpyro.distributions, family)(*parameters).expand(shape))
            for name, (family, parameters, shape) in posterior.priors.items()
        }
        numpyro.factor("rows", posterior.log_likelihood(jnp, values, data).sum())

    def chain(key, data):
        kernel = numpyro.infer.NUTS(model, init_strategy=numpyro.infer.init_to_value(values=posterior.start or {}))
        run = numpyro.infer.MCMC(kernel, num_warmup=draws // 2, num_samples=draws, progress_bar=False)
        run.run(key, data)
        return {name: run.get_samples()[name] for name in posterior.reported}

    chains = jax.vmap(chain, (0, None))
    if batched:
        run = jax.jit(jax.vmap(chains, (None, 0)))
    else:
        run = jax.pmap(chain, in_axes=(0, None)) if jax.local_device_count() >= CHAINS else jax.jit(chains)

    def sample(data, seed):
        with jax.enable_x64(True):
            return jax.device_get(run(jax.random.split(jax.random.PRNGKey(seed), CHAINS), data))

    return sample


def effective_draws(posterior, draws, batched=False):
    """The least bulk effective sample size of a reported parameter; for a batch, the sum of those."""
    from jaxortho._inference.diagnostics import convergence

    arrays, lead = [np.asarray(draws[name]) for name in posterior.reported], 2 + batched
    flat = np.concatenate([a.reshape(*a.shape[:lead], math.prod(a.shape[lead:])) for a in arrays], -1)
    return float(np.nan_to_num(convergence(np.moveaxis(flat, -1, -3))["ess_bulk"]).min(-1).sum())


def odrpack(data, f=None, start=None, task="explicit-ODR"):
    """With `f(x, beta, np)`, or else a plane started at its least-squares fit."""
    from odrpack import odr_fit

    if "y" not in data:
        return odr_fit(f, data["x"].T, np.zeros(len(data["x"])), start, task="implicit-ODR")
    x, y = data["x"].T, data["y"]
    weights = {f"weight_{k}": np.asarray(data[f"{k}_err"]).T ** -2.0 for k in "xy" if f"{k}_err" in data}
    weights = {name: own if np.ndim(own) else float(own) for name, own in weights.items()}
    if f is not None:
        return odr_fit(lambda x, b: f(x, b, np), x, y, start, **weights)
    if x.ndim == 1:
        return odr_fit(lambda x, b: b[0] * x + b[1], x, y, np.array([1.0, 0.0]), **weights)
    start = np.linalg.lstsq(np.column_stack([x.T, np.ones(len(y))]), y)[0]
    return odr_fit(lambda x, b: b[:-1] @ x + b[-1], x, y, start, task=task, **weights)
