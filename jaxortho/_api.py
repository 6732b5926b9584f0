"""The fitting functions."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._data.constructors import as_dataset
from jaxortho._data.dataset import Dataset
from jaxortho._data.members import members_of
from jaxortho._data.rows import Rows
from jaxortho._families.linear import Linear
from jaxortho._families.model import Model
from jaxortho._inference.mode import find_mode
from jaxortho._model.constants import Constants
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._pipeline.batch import INTERRUPTED, Batch
from jaxortho._pipeline.fits import Fits, starts_of
from jaxortho._pipeline.one_fit import fit_one
from jaxortho._pipeline.posing import Job, pose
from jaxortho._planning.request import Request
from jaxortho._results.fit import Fit
from jaxortho._rules.nuts import NUTS
from jaxortho._rules.rule import Rule
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.arrays import to_host
from jaxortho._runtime.engine import Engine, numerics, usual_promotion
from jaxortho._runtime.exceptions import FitWarning, require, require_choice, require_count
from jaxortho._runtime.progress import progress_bar
from jaxortho._runtime.status import Code
from jaxortho._thresholds import MAX_KEPT_NUMBERS


def _request(data: Dataset, model: Any, rule: Any) -> Request:
    families = "Linear(), Curve(...), Implicit(...) or Custom(...)"
    require(isinstance(model, Model), f"model must be {families}, not {model!r}.")
    require(isinstance(rule, Rule), f"rule must be a rule such as NUTS() or ODR(), not {rule!r}.")
    request = Request(data, model.in_units_of(data.layout), rule.needs)
    request.model.refuse_unusable(request)
    return request


def _single_job(x: Any, y: Any, model: Model, rule: Rule, seed: int, device: Any, options: dict[str, Any]) -> Job:
    require_count("seed", seed, 0)
    data = as_dataset(x, y, options)
    request = _request(data, model, rule)
    kept = math.prod(rule.draw_shape) * (request.data.layout.p + 8)
    require(kept <= MAX_KEPT_NUMBERS, f"These draws would be {kept:.1e} numbers; the limit is {MAX_KEPT_NUMBERS:.0e}.")
    return Job(request._replace(starts=starts_of(model)), rule, Engine.on(device), int(seed), np.zeros(1, int))


def fit(
    x: Any,
    y: Any = None,
    *,
    model: Model = Linear(),
    rule: Rule = NUTS(),
    seed: int = 0,
    progress: bool | str = "auto",
    device: Any = None,
    distributed: bool = False,
    **data_options: Any,
) -> Fit:
    """Fit one data set.

    Args:
        x: a `Dataset`, or the predictors as for `dataset`.
        y: the response.
        model: `Linear`, `Curve`, `Implicit` or `Custom`.
        rule: `NUTS`, `Laplace`, `Grid`, `MAP`, `MLE`, `ODR` or `OLS`.
        seed: the same seed gives the same draws.
        progress: `"auto"` shows a bar after two seconds, in terminals and notebooks.
        device: a platform such as `"cpu"` or `"gpu"`, a JAX device or several. By default large steps run
            on JAX's default devices, and small ones on the CPU.
        distributed: under `jax.distributed`, each process passes its own rows and all get the fit of all rows.
        data_options: the other arguments of `dataset`, such as `x_err`, `y_err` and `table`.

    Raises:
        DataError: if the data or the options cannot be fitted. A fit that finishes but should not be
            trusted has `ok` false, and gives a `FitWarning`.
    """
    with numerics(), progress_bar(progress):
        result = fit_one(_single_job(x, y, model, rule, seed, device, data_options)._replace(distributed=distributed))
    if not result.ok:
        warnings.warn(result.status, FitWarning, stacklevel=2)
    return result


def fit_many(
    xs: Any,
    ys: Any = None,
    *,
    by: Any = None,
    model: Model = Linear(),
    rule: Rule = NUTS(),
    seed: int = 0,
    keep_draws: bool = False,
    progress: bool | str = "auto",
    device: Any = None,
    distributed: bool = False,
    **data_options: Any,
) -> Fits:
    """Fit many data sets at once. A bad one is flagged in `ok` and `status`, and the rest go on.

    After Ctrl-C the finished members are returned, and the others are flagged.

    Args:
        xs: arrays with a leading batch axis, where length 1 means shared; or a list with an entry or a
            `Dataset` for each member. So too for `ys` and the data's options.
        by: for one long table or array, the key of each row's data set, or that column's name; or a list of several.
        keep_draws: keep every member's draws. Otherwise `fits[i]` makes them again.
        distributed: under `jax.distributed`, every process passes the same batch and fits a share of it.

    The rest is as for `fit`.
    """
    require_count("seed", seed, 0)
    require_choice("keep_draws", keep_draws, (False, True))
    with numerics():
        members = members_of(xs, ys, by, data_options)
        model = _request(members.example, model, rule).model
        batch = Batch(members, model, rule, Engine.on(device), int(seed), keep_draws)
        try:
            with progress_bar(progress, len(members)):
                batch.run(distributed)
        except KeyboardInterrupt:
            if batch.catalogue is None:
                raise
    fits = batch.result()
    if not fits.ok.all():
        first, stopped = int(np.argmin(fits.ok)), Code.INTERRUPTED in batch.status.code
        cause = INTERRUPTED if stopped else f"The first, {fits.keys[first]}: {fits.status[first]}"
        warnings.warn(f"{(~fits.ok).sum():,} of {len(fits):,} fits are not ok. {cause}", FitWarning, stacklevel=2)
    return fits


class LogDensity(NamedTuple):
    """A posterior as a pure function, for any sampler or optimiser."""

    fn: Callable[[Array, Any], Array]  # (position, data) to the log density, up to a constant
    data: Any
    start: np.ndarray  # the mode
    constrain: Callable[[Array], dict[str, Array]]  # a position to the named parameters


def log_density(x: Any, y: Any = None, *, model: Model = Linear(), **data_options: Any) -> LogDensity:
    """The exact log posterior over an unconstrained position vector, in the caller's precision."""
    with numerics():
        ((_, problem, *_),) = pose(_single_job(x, y, model, NUTS(calibrate=False, exact=True), 0, None, data_options))
        require(not problem.no_answer[0] and problem.status.code[0] != Code.INEXACT, str(problem.status.message[0]))
        require(not problem.perfect_fit[0], "The points lie exactly on the surface, so the posterior has no density.")
        start = find_mode(problem, 1e-3).position[0]
        constants, rows = jax.tree.map(lambda array: array[0], to_host((problem.constants, problem.source.whole())))
    posterior = problem.posterior
    if function := posterior.likelihood.user_function:
        # The user's own function, which unlike its trace suits either precision.
        function = replace(function, call=lambda *row: jax.numpy.asarray(model.function(*row)))  # type: ignore[attr-defined]
        posterior = replace(posterior, likelihood=posterior.likelihood.changed(function=function))

    def fn(position: Array, data: tuple[Constants, Rows]) -> Array:
        with usual_promotion():
            return posterior.log_density(jax.numpy.asarray(position), *jax.tree.map(_fresh, data))

    def constrain(position: Array) -> dict[str, Array]:
        with usual_promotion():
            values = posterior.values(jax.numpy.asarray(position), jax.tree.map(_fresh, constants))
        internal = set(posterior.likelihood.hidden) - set(POPULATION_NAMES)
        return {name: values[name] for name, _ in posterior.shapes if name not in internal}

    return LogDensity(fn, (constants, rows), np.asarray(start), constrain)


def _fresh(array: Array) -> Array:
    """JAX cannot trace one NumPy array in both precisions, so each trace gets its own."""
    return jax.numpy.asarray(array.copy() if isinstance(array, np.ndarray) else array)
