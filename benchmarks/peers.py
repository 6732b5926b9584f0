"""Runs the peers: nutpie, NumPyro, odrpack, kafe2 and NumPy. It works without jaxortho, in their own environment.

    python -m benchmarks.peers TASK RESULT

A peer is a function of the data and its own arguments. It compiles, and returns the call to time, which takes data and
a seed, and gives draws or estimates by name.
"""

import importlib.metadata
import pickle
import platform
import sys
import time
from pathlib import Path

import numpy as np

CHAINS, DRAWS = 4, 1000
_SECONDS = 2.0


def nutpie(data, posterior, adaptation="diag"):
    import nutpie
    import pymc
    import pytensor.tensor as pt

    with pymc.Model() as model:
        held = {name: pymc.Data(name, value) for name, value in data.items()}
        values = {
            name: getattr(pymc, family)(name, *parameters, shape=shape or None)
            for name, (family, parameters, shape) in posterior.priors.items()
        }
        pymc.Potential("rows", posterior.log_likelihood(pt, values, held).sum())
    # With no jitter, which would throw away the good start.
    starts = {"initial_points": posterior.start, "jitter_rvs": set()}
    compiled = nutpie.compile_pymc_model(model, var_names=list(posterior.reported), **starts)
    options = {"draws": DRAWS, "chains": CHAINS, "progress_bar": False, "save_warmup": False, "adaptation": adaptation}
    used = [variable.name for variable in compiled.shared_var_keys if variable.name in data]

    def sample(data, seed):
        found = nutpie.sample(compiled.with_data(**{name: data[name] for name in used}), seed=seed, **options).posterior
        return {name: found[name].values for name in posterior.reported}

    return sample


def numpyro(data, posterior, batched=False, draws=DRAWS):
    """Compiled whole, chains on devices of their own or, for a batch or on a GPU, under vmap.

    A few parameters get a dense mass matrix. Under vmap each draw waits for the longest trajectory, so those are short.
    """
    import jax
    import jax.numpy as jnp
    import numpyro

    def model(data):
        values = {
            name: numpyro.sample(name, getattr(numpyro.distributions, family)(*parameters).expand(shape))
            for name, (family, parameters, shape) in posterior.priors.items()
        }
        numpyro.factor("rows", posterior.log_likelihood(jnp, values, data).sum())

    few = sum(np.prod(shape) for _, _, shape in posterior.priors.values()) <= 30
    tuning = {"dense_mass": bool(few), "max_tree_depth": (7, 4) if batched else 10}

    def chain(key, data):
        start = numpyro.infer.init_to_value(values=posterior.start or {})
        kernel = numpyro.infer.NUTS(model, init_strategy=start, **tuning)
        run = numpyro.infer.MCMC(kernel, num_warmup=min(draws, 300), num_samples=draws, progress_bar=False)
        run.run(key, data)
        return {name: run.get_samples()[name] for name in posterior.reported}

    chains = jax.vmap(chain, (0, None))
    if batched:
        run = jax.jit(jax.vmap(chains, (None, 0)))
    else:
        run = jax.pmap(chain, in_axes=(0, None)) if jax.local_device_count() >= CHAINS else jax.jit(chains)
    with jax.enable_x64(True):
        compiled = run.lower(jax.random.split(jax.random.PRNGKey(0), CHAINS), data).compile()

    def sample(data, seed):
        with jax.enable_x64(True):
            return jax.device_get(compiled(jax.random.split(jax.random.PRNGKey(seed), CHAINS), data))

    return sample


def odr(data, f=None, start=None, slopes=None):
    """odrpack's result for `f(x, beta, np)`, whose `slopes` are its Jacobians, or else for a plane."""
    from odrpack import odr_fit

    x, y = data["x"].T, data["y"]
    options = {f"weight_{k}": np.asarray(data[f"{k}_err"]).T ** -2.0 for k in "xy" if f"{k}_err" in data}
    options = {name: own if np.ndim(own) else float(own) for name, own in options.items()}
    if f is not None:
        options |= {"jac_beta": lambda x, b: slopes(x, b)[0], "jac_x": lambda x, b: slopes(x, b)[1]} if slopes else {}
        return odr_fit(lambda x, b: f(x, b, np), x, y, start, **options)
    x, ones = np.atleast_2d(x), np.ones((1, len(y)))
    options |= {"jac_beta": lambda x, b: np.vstack([x, ones]), "jac_x": lambda x, b: b[:-1, None] * ones}
    start = np.linalg.lstsq(np.vstack([x, ones]).T, y)[0]
    return odr_fit(lambda x, b: b[:-1] @ np.atleast_2d(x) + b[-1], x, y, start, **options)


def odrpack(_, *curve):
    def fit(data, seed):
        beta = odr(data, *curve).beta
        return {"beta": beta} if curve else {"beta": beta[:-1], "intercept": beta[-1]}

    return fit


def kafe2(_):
    """With Minuit, and the cost that ours has: no log determinant."""
    from kafe2 import XYCostFunction_Chi2, XYFit

    def line(x, beta=1.0, intercept=0.5):
        return beta * x + intercept

    def fit(data, seed):
        found = XYFit([data["x"], data["y"]], line, XYCostFunction_Chi2(add_determinant_cost=False))
        for axis in "xy":
            cov = data[f"{axis}_axes"] * data[f"{axis}_sizes"] @ data[f"{axis}_axes"].T
            found.add_matrix_error(axis, (cov + cov.T) / 2, "cov")
        found.do_fit()
        return {"beta": found.parameter_values[:1], "intercept": found.parameter_values[1]}

    return fit


def lstsq(_):
    def fit(data, seed):
        found = np.linalg.lstsq(np.column_stack([data["x"], np.ones(len(data["y"]))]), data["y"])[0]
        return {"beta": found[:-1], "intercept": found[-1]}

    return fit


def measure(peer, arguments, sets):
    """Several data sets go in a loop. An argument that is a `partial` is called first, as closures do not pickle."""
    began = time.perf_counter()
    call = peer(sets[0], *(own() if hasattr(own, "keywords") else own for own in arguments))
    compilation, runs = time.perf_counter() - began, []
    while sum(seconds for seconds, _ in runs) < _SECONDS and len(runs) < 9:
        began, found = time.perf_counter(), [call(data, len(runs)) for data in sets]
        runs.append((time.perf_counter() - began, found))
    return {"compilation": compilation, "runs": runs}


def versions():
    found = {
        name: importlib.metadata.version(name)
        for name in ("nutpie", "pymc", "numpyro", "jax", "odrpack", "kafe2", "numpy")
    }
    return ", ".join(f"{name} {version}" for name, version in ({"Python": platform.python_version()} | found).items())


if __name__ == "__main__":
    task, result = map(Path, sys.argv[1:])
    function, arguments = pickle.loads(task.read_bytes())
    result.write_bytes(pickle.dumps(function(*arguments)))
