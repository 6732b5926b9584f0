"""The fitting functions."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxortho._arrays import Array, to_host
from jaxortho._batch import INTERRUPTED, Batch, Fits, starts_of
from jaxortho._engine import Engine, numerics, usual_promotion
from jaxortho._errors import MAX_KEPT_NUMBERS, FitWarning, require, require_choice, require_count
from jaxortho._fit import Fit, fit_one
from jaxortho._form import Constants
from jaxortho._members import members_of
from jaxortho._mode import find_mode
from jaxortho._models import POPULATION_NAMES, Linear, Model
from jaxortho._parameters import in_the_data_units
from jaxortho._pipeline import Job, pose
from jaxortho._problem import Request, refuse_unusable_options
from jaxortho._progress import progress_bar
from jaxortho._rows import Rows
from jaxortho._rules import NUTS, Rule
from jaxortho._sources import as_dataset


def _single_job(x: Any, y: Any, model: Model, rule: Rule, seed: int, device: Any, options: dict[str, Any]) -> Job:
    require_count("seed", seed, 0)
    data = as_dataset(x, y, options)
    request = Request(data, in_the_data_units(model, data.layout), rule)
    refuse_unusable_options(request)
    kept = getattr(rule, "chains", 1) * getattr(rule, "draws", 0) * (request.data.layout.p + 8)
    require(kept <= MAX_KEPT_NUMBERS, f"These draws would be {kept:.1e} numbers; the limit is {MAX_KEPT_NUMBERS:.0e}.")
    return Job(request._replace(starts=starts_of(model)), Engine.on(device), int(seed), np.zeros(1, int))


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
        by: for one long table or array, the key of each row's data set, or that column's name.
        keep_draws: keep every member's draws. Otherwise `fits[i]` makes them again.
        distributed: under `jax.distributed`, every process passes the same batch and fits a share of it.

    The rest is as for `fit`.
    """
    require_count("seed", seed, 0)
    require_choice("keep_draws", keep_draws, (False, True))
    with numerics():
        members = members_of(xs, ys, by, data_options)
        model = in_the_data_units(model, members.layout)
        refuse_unusable_options(Request(members.example, model, rule))
        batch = Batch(members, model, rule, Engine.on(device), int(seed), keep_draws)
        try:
            with progress_bar(progress, len(members)):
                batch.run(distributed)
        except KeyboardInterrupt:
            if batch.catalogue is None:
                raise
    fits = batch.result()
    if not fits.ok.all():
        first, stopped = int(np.argmin(fits.ok)), INTERRUPTED in batch.trouble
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
        ((_, problem, *_),) = pose(_single_job(x, y, model, NUTS(), 0, None, data_options))
        require(not problem.hopeless[0], problem.trouble[0])
        inexact = problem.quadrature_error is not None and problem.trouble[0]
        require(not inexact, problem.trouble[0])
        require(not problem.exact[0], "The points lie exactly on the surface, so the posterior has no density.")
        start = find_mode(problem, 1e-3).position[0]
        constants, rows = jax.tree.map(lambda array: array[0], to_host((problem.constants, problem.table.whole())))
    density = problem.density
    if not isinstance(model, Linear):
        # The user's own function, which unlike its trace suits either precision.
        function = replace(density.form.function, call=lambda *row: jax.numpy.asarray(model.function(*row)))  # type: ignore[attr-defined]
        density = replace(density, form=replace(density.form, function=function))  # type: ignore[call-arg]

    def fn(position: Array, data: tuple[Constants, Rows]) -> Array:
        with usual_promotion():
            return density.log_density(jax.numpy.asarray(position), *jax.tree.map(_fresh, data))

    def constrain(position: Array) -> dict[str, Array]:
        with usual_promotion():
            values = density.values(jax.numpy.asarray(position), jax.tree.map(_fresh, constants))
        internal = set(density.form.hidden) - set(POPULATION_NAMES)
        return {name: values[name] for name, _ in density.shapes if name not in internal}

    return LogDensity(fn, (constants, rows), start, constrain)


def _fresh(array: Array) -> Array:
    """JAX cannot trace one NumPy array in both precisions, so each trace gets its own."""
    return jax.numpy.asarray(array.copy() if isinstance(array, np.ndarray) else array)
