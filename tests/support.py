"""What several test files share: judging draws in Monte Carlo errors, and running fresh processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxortho as jo
from benchmarks import designs
from jaxortho._inference.diagnostics import convergence

ROOT = Path(__file__).parents[1]
SHARES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
LIMIT = 4.5  # Monte Carlo standard errors; of a few hundred comparisons, chance breaks it once in 500 runs


def simulate(design, *shape, seed=0, **options):
    return getattr(designs, design)(np.random.default_rng(seed), shape, **options).data


def flat_draws(fit):
    """(estimated parameters, chains, draws)"""
    return np.moveaxis(fit.figures.draws, -1, 0)[list(fit.catalogue.estimated)]


def effective(draws):
    found = convergence(np.ascontiguousarray(draws))
    return np.minimum(np.minimum(found["ess_bulk"], found["ess_tail"]), draws[0].size)


def errors_from(draws, quantiles, their_size=np.inf, own_size=None):
    """How many Monte Carlo errors the draws lie from reference quantiles, (parameters, SHARES), at worst."""
    below = (draws.reshape(len(draws), -1, 1) < quantiles[:, None]).mean(1)
    size = 1 / (1 / (effective(draws) if own_size is None else own_size) + 1 / their_size)
    return np.max(abs(below - SHARES) / np.sqrt(SHARES * (1 - SHARES) / np.reshape(size, (-1, 1))))


def errors_between(draws, other, **options):
    quantiles = np.quantile(other.reshape(len(other), -1), SHARES, axis=1).T
    return errors_from(draws, quantiles, effective(other), **options)


def importance_quantiles(log_density, draws, size=200_000):
    """Quantiles of `log_density((parameters, points))` and their effective size. The draws only place the proposal."""
    flat, rng = draws.reshape(len(draws), -1), np.random.default_rng(0)
    white = rng.standard_normal((len(flat), size)) / np.sqrt(rng.chisquare(4, size) / 4)
    points = np.median(flat, 1)[:, None] + 1.2 * np.linalg.cholesky(np.atleast_2d(np.cov(flat))) @ white
    with np.errstate(all="ignore"):
        log_weight = np.concatenate([log_density(part) for part in np.array_split(points, size // 5000, 1)])
    log_weight = np.nan_to_num(log_weight, nan=-np.inf) + (4 + len(flat)) / 2 * np.log1p((white**2).sum(0) / 4)
    weight = np.exp(log_weight - log_weight.max())
    quantiles = [np.quantile(own, SHARES, weights=weight, method="inverted_cdf") for own in points]
    return np.array(quantiles), weight.sum() ** 2 / np.square(weight).sum()


def assert_same(fit, other, rtol=1e-9):
    np.testing.assert_allclose(fit.figures.estimate, other.figures.estimate, rtol=rtol, atol=1e-12)
    np.testing.assert_allclose(fit.figures.stderr, other.figures.stderr, rtol=max(rtol, 1e-4), atol=1e-12)


def failed_fit(match, *arguments, **options):
    with pytest.warns(jo.FitWarning, match=match):
        fit = jo.fit(*arguments, **options)
    assert not fit.ok
    return fit


@contextmanager
def compilations():
    seen = []

    def listen(event, *_, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def start_python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, cwd=ROOT, **pipes)


def output_of(process):
    try:
        out, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out
