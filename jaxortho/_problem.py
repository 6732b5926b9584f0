"""A model posed on data: what planners hand to the rules, and the choices that planners share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from jaxortho._arrays import Array, take
from jaxortho._dataset import Dataset
from jaxortho._errors import MAX_POPULATION_PREDICTORS, flag, name_rows, no_trouble, require
from jaxortho._form import Constants, Density, Form, Frame, UserFunction
from jaxortho._median import median_deviation
from jaxortho._models import POPULATION_NAMES, Custom, Implicit, Model, Surface
from jaxortho._newton import Optimum
from jaxortho._parameters import Choices, Parameter
from jaxortho._priors import HalfNormal, LogNormal, Uniform
from jaxortho._rows import Rows
from jaxortho._rules import MLE, ODR, OLS, LeastSquares, Rule
from jaxortho._survey import SAMPLE_ROWS, Survey
from jaxortho._table import Table


class Request(NamedTuple):
    data: Dataset
    model: Any
    rule: Rule
    starts: dict[str, Array] | None = None  # of a user's function, for each data set
    function: UserFunction | None = None  # as a batch traced it; a single fit traces its own


@dataclass(frozen=True)
class Problem:
    """Data sets that share one compiled structure. Every array has a leading axis over them."""

    density: Density
    constants: Constants
    table: Table  # all rows, standardised, or the few that have their moments
    sample: Rows  # a block that stands for the table, or is all of it
    trouble: Array  # why an answer should not be trusted
    hopeless: Array  # no answer exists
    exact: Array  # the start fits perfectly
    rows: Array  # how many the table holds
    quadrature_error: Array = None
    optimum: Optimum | None = None  # of least squares on the sample, where planning has found it

    @property
    def members(self) -> int:
        return len(self.trouble)

    def on_sample(self, sample: Rows) -> "Problem":
        table = Table.of(sample, self.table.engine)
        return replace(self, table=table, sample=sample, rows=np.minimum(self.rows, sample.size))

    def at_bound(self, position: Array) -> Array:
        low, high = self.density.space.box(self.constants.table)
        return ((position <= low) | (position >= high))[:, self.density.of_surface].any(1) & (
            not self.density.space.sampled
        )

    def take(self, members: Array) -> "Problem":
        if len(members) == self.members:
            return self
        arrays = ("constants", "sample", "trouble", "hopeless", "exact", "rows", "quadrature_error", "optimum")
        return replace(self, table=self.table.take(members), **{a: take(getattr(self, a), members) for a in arrays})


class Posed(NamedTuple):
    """A problem, with the data that it was made from."""

    members: Array  # their places in the request
    problem: Problem
    survey: Survey
    table: Table  # all rows, in the user's units

    def take(self, members: Array) -> "Posed":
        if len(members) == len(self.members):
            return self
        return Posed(
            self.members[members], self.problem.take(members), take(self.survey, members), self.table.take(members)
        )


class Anchor(NamedTuple):
    """The Gaussian that a rule's answer is near, in the position."""

    position: Array
    root: Array  # of its covariance
    values: Array  # the parameters there
    jacobian: Array
    errors: Array  # their standard errors
    usable: Array  # the search ended at a finite point, with rows that scatter


class Method(StrEnum):
    """What calibration did. Saved files hold these values."""

    NONE = ""
    SANDWICH = "sandwich"
    OWN_BARS = "own bars"
    SMOOTHED_BARS = "smoothed bars"
    BIAS_INCLUDED = "bias included"
    EARLIER = "earlier release"


class Calibrated(NamedTuple):
    """What calibration found in each data set, and what it did."""

    shift: Array  # of each value, in the model's standard errors
    widening: Array
    method: Array  # the values of `Method`
    findings: Array  # sentences, a line for each
    uneven: Array  # the scatter is not the same everywhere

    @staticmethod
    def blank(members: int, values: int) -> "Calibrated":
        shape = members, values
        return Calibrated(
            np.zeros(shape), np.ones(shape), no_trouble(members), no_trouble(members), np.zeros(members, bool)
        )


class Outcome(NamedTuple):
    """What a rule returns. `values` is (data sets, chains, draws, parameters), or (data sets, parameters)."""

    values: Array
    trouble: Array
    diagnostics: dict[str, Array]
    cov: Array = None  # of a point estimate
    freedom: Array = None  # of the t distribution for its intervals
    stats: dict[str, Array] | None = None  # the sampler's, for each draw
    anchor: Anchor | None = None
    sampled: tuple[Any, Array] | None = None  # a sampler's target, and the draws in its coordinates
    calibrated: Calibrated | None = None
    uncalibrated: Array = None  # the draws before calibration
    unsampled: Array = None  # (values, j): a root of the covariance that the draws lack, where values only follow


def calibrates(request: Request) -> bool:
    """Whether calibration may change the numbers. It never does those that the user has defined."""
    option = getattr(request.rule, "calibrate", False)
    if option != "auto":
        return bool(option)
    own_errors = getattr(request.rule, "stderr", "calibrated") == "calibrated"
    return own_errors and getattr(request.model, "population", None) == "auto"


def refuse_unusable_options(request: Request) -> None:
    data, model, rule, *_ = request
    name = type(rule).__name__
    require(
        isinstance(model, Model), f"model must be Linear(), Curve(...), Implicit(...) or Custom(...), not {model!r}."
    )
    require(isinstance(rule, Rule), f"rule must be a rule such as NUTS() or ODR(), not {rule!r}.")
    require(not (model.priors and isinstance(rule, LeastSquares | MLE)), f"{name} takes no priors. Use MAP or NUTS.")
    if isinstance(model, Custom):
        require(not isinstance(rule, LeastSquares), f"{name} needs a surface, which a Custom model lacks. Use MLE.")
        require(
            not data.has_errors and data.y_limit is None, "Custom takes no errors or limits. Pass them as columns of x."
        )
        return
    if isinstance(model, Implicit):
        require(not data.layout.q, "An implicit model takes no y. Pass all coordinates as columns of x.")
        require(not isinstance(rule, OLS), "OLS needs a y. Fit an implicit model by ODR.")
    else:
        require(data.layout.q, "y is missing.")
    if isinstance(rule, LeastSquares):
        require(model.population == "auto", f"{name} takes no population. Use MLE or NUTS.")
        require(not model.outliers, f"{name} takes no outliers. Use MLE or NUTS.")
        require(data.y_limit is None, f"{name} takes no limits. Use MLE or NUTS.")
        own = model.scatter in ("auto", "errors", None) or not data.has_errors
        require(own, f"{name} cannot add intrinsic scatter to known errors. Use MLE or NUTS.")
    if isinstance(rule, OLS):
        x_errors = any(column < data.layout.p for column in (*data.sd, *data.sd_functions))
        require(not x_errors, "OLS refuses x_err, which it would ignore. Use ODR or NUTS.")
        require(model.scatter != "orthogonal", "OLS is vertical. Use ODR for orthogonal distances.")
    scatter = resolve_scatter(request)
    require(data.has_errors or scatter not in ("errors", None), f"scatter={scatter!r} needs errors to be given.")
    require(model.scale is None or scatter == "orthogonal", f"scale needs orthogonal scatter, not {scatter!r}.")
    if isinstance(model.scale, tuple):
        width = len(data.layout.names)
        require(len(model.scale) == width, f"scale has {len(model.scale)} entries; it needs {width}, y last.")
        usable = isinstance(rule, ODR) or isinstance(model, Implicit) or all(model.scale[data.layout.p :])
        require(usable, "scale is 0 for y. Fit an exact y by ODR, or swap the axes.")
    sigma = Choices(model).mentions("sigma")
    require(scatter or not sigma, "With scatter=None there is no sigma to fix or give a prior.")


def resolve_scatter(request: Request) -> str | None:
    data, model, rule, *_ = request
    if model.scatter != "auto":
        return model.scatter
    if isinstance(rule, LeastSquares) and data.has_errors:
        return "errors"
    upright = data.has_errors or isinstance(rule, OLS)
    return "vertical" if upright and not isinstance(model, Implicit) else "orthogonal"


def frame_for(request: Request, survey: Survey, table: Table) -> Frame:
    (data, model, *_), spread = request, survey.spread
    p = data.layout.p
    # A constant column has no spread of its own.
    errors = np.sqrt(survey.high.var[..., 0])
    spread = np.where(spread > 0, spread, np.where(errors > 0, errors, np.maximum(abs(survey.moments.mean), 1e-300)))
    units = np.ones_like(spread)
    if model.scale == "standard":
        units = spread * np.sqrt(survey.moments.count / np.maximum(survey.moments.count - 1, 1))[:, None]
    elif model.scale == "range":
        units = (survey.high.z - survey.low.z)[..., 0]
    elif model.scale == "robust":
        units = 1.4826 * median_deviation(survey, table)
        units = np.where(units > 0, units, spread)  # more than half of the rows share one value
    elif model.scale is not None:
        units = units * model.scale
    if resolve_scatter(request) != "orthogonal" and data.layout.q:
        units[:, :p] = 0
    return Frame(survey.moments.mean, spread, units / spread)


def standardised(table: Table, sample: Rows, convert: Callable[[Rows], Rows]) -> Table:
    """The table after `convert`, which `sample` has been through already."""
    whole = table.block_rows is None and next(iter(table.read())).size <= SAMPLE_ROWS
    return Table.of(sample, table.engine) if whole else table.transformed(convert)


def noisy_predictors(request: Request, survey: Survey, frame: Frame) -> Array:
    p = request.data.layout.p
    noisy = (survey.high.var[:, :p, 0] > 0) | (frame.metric[:, :p] > 0)
    require(not (isinstance(request.rule, OLS) and noisy.any()), "OLS refuses errors in x. Use ODR or NUTS.")
    return noisy


def stated_components(model: Surface) -> int | None:
    """None where the choice is ours. Options for the population's parameters imply one Gaussian."""
    if model.population == "auto":
        return 1 if Choices(model).mentions(*POPULATION_NAMES) else None
    return {"flat": 0, "gaussian": 1}[model.population] if isinstance(model.population, str) else int(model.population)


def check_population_size(noisy: int) -> None:
    require(
        noisy <= MAX_POPULATION_PREDICTORS,
        f"A population over {noisy} predictors with errors is past the limit of {MAX_POPULATION_PREDICTORS}. "
        "Use ODR, or leave out the errors and give their ratios as scale.",
    )


def groups(*traits: Array) -> Iterator[Array]:
    """The data sets that agree in every trait, which therefore share a structure."""
    table = np.column_stack(traits)
    if (table == table[:1]).all():
        yield np.arange(len(table))
        return
    _, labels = np.unique(table, axis=0, return_inverse=True)
    for label in range(labels.max() + 1):
        yield np.flatnonzero(labels == label)


def flag_too_few(faults: Array, survey: Survey, needed: int) -> None:
    count, rows = survey.moments.count, survey.rows
    flag(faults, rows == 0, "There are no rows.")
    flag(
        faults,
        count < needed - 1e-9,
        lambda m: (
            f"Too few rows: {f'{rows[m]}' if count[m] == rows[m] else f'the counts add up to {count[m]:g},'}"
            f" for {needed} parameters."
        ),
    )


def flag_rows_without_noise(faults: Array, request: Request, survey: Survey, columns: slice) -> None:
    """Without intrinsic scatter, a row whose errors are all 0 would have infinite weight."""
    if resolve_scatter(request) not in ("errors", None) or (survey.low.var[:, columns] > 0).any(1).all():
        return
    rows = survey.sample
    bare = (rows.var[:, columns] == 0).all(1) & (rows.weight > 0)

    def message(member: int) -> str:
        numbered = request.data.size <= rows.size and not request.data.chunks
        where = name_rows(np.flatnonzero(bare[member])) if numbered else "some rows"
        return f"The errors are 0 in {where}, and this fit has no intrinsic scatter. Give them an error."

    flag(faults, bare.any(1), message)


def weigh_for_least_squares(scatter: str | None, frame: Frame) -> tuple[Array, Array]:
    """The variances that stand in where no errors are given, and the sigma that they amount to."""
    if scatter in ("errors", None):
        return np.zeros((*frame.metric.shape, 1)), np.ones(len(frame.metric))
    unit = 1 / frame.metric.max(1)
    return np.square(frame.metric * unit[:, None])[..., None], unit


def scatter_parameters(
    form: Form, frame: Frame, count: Array, squares: Array, known: Array, gain: Array, weight: Array
) -> list[Parameter]:
    """Sigma and the outliers' parameters, from rows' squared distances at the start.

    A distance has variance `known + gain * sigma**2`. Arrays are (data sets, ..., rows).
    """
    several = squares.ndim == 3
    reach = np.sqrt(np.sum(np.where(frame.metric > 0, 1 / np.square(frame.metric), 0), 1))
    reach = frame.spread[:, form.p :] if several else reach
    count = count[:, None] if several else count

    def average(values: Array, by: Array) -> Array:
        return (values * by).sum(-1) / by.sum(-1)

    weight = weight + 0 * squares
    parameters = []
    if form.scatter == "errors":
        sigma = np.sqrt(average(squares / known, weight)) + 1e-100
        parameters.append(Parameter("sigma", sigma, sigma, (HalfNormal, 10 * sigma), "positive"))
    elif form.scatter:
        variance = average(squares / gain, weight) + 1e-32 * reach**2
        for _ in range(3):
            information = weight * np.square(gain * variance[..., None] / (known + gain * variance[..., None]))
            resolution = variance * np.sqrt(2 / (information.sum(-1) / weight.sum(-1) * count))
            variance = np.maximum(average((squares - known) / gain, information), resolution * (known > 0).any(-1))
            variance = variance + 1e-32 * reach**2
        sigma, spread = np.sqrt(variance), np.sqrt(resolution * np.sqrt(count / 2))
        fold = np.sqrt(resolution) if (known > 0).any() else None
        prior = (HalfNormal, 2.5 * np.maximum(reach, spread))
        parameters.append(Parameter("sigma", sigma, spread if fold is not None else sigma, prior, "positive", fold))
    else:
        parameters.append(Parameter("sigma", np.zeros(len(squares)), np.ones(len(squares)), kind="fixed"))
    if form.outliers:
        share = np.full(len(squares), 0.1)
        parameters.append(Parameter("outlier_fraction", share, 3 * share, (Uniform, 0.0, 0.5), "fraction"))
        parameters.append(Parameter("outlier_sigma", reach, reach, (LogNormal, np.log(reach), 1.0), "positive"))
    return parameters


def least_squares_sigma(scatter: str | None, members: int) -> Parameter:
    return Parameter("sigma", np.zeros(members), np.ones(members), kind="estimated" if scatter else "fixed")
