"""Pose a Linear model on data: choose its structure, its start and its default priors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxortho._arrays import Array, diagonal, take
from jaxortho._errors import flag, no_trouble, require
from jaxortho._form import Constants, Density, Frame
from jaxortho._line import Line
from jaxortho._line_scan import MOST_PREDICTORS, best_of_all_planes
from jaxortho._line_start import (
    Cloud,
    best_plane,
    cloud_of,
    collinear,
    inlier_weights,
    lost_in_noise,
    precision_weights,
    principal_axes,
    too_round,
)
from jaxortho._models import POPULATION_NAMES
from jaxortho._parameters import Choices, Parameter, build_space, element_names
from jaxortho._population import errors_follow_values, non_normality, population_parameters
from jaxortho._priors import LogNormal, Normal, StudentT
from jaxortho._problem import (
    Problem,
    Request,
    check_population_size,
    flag_rows_without_noise,
    flag_too_few,
    frame_for,
    groups,
    least_squares_sigma,
    noisy_predictors,
    resolve_scatter,
    scatter_parameters,
    standardised,
    stated_components,
    weigh_for_least_squares,
)
from jaxortho._rows import Rows, covariance_matrices
from jaxortho._rules import MLE, Grid, LeastSquares
from jaxortho._survey import Survey, equivalent_rows
from jaxortho._table import Table

# The Jarque-Bera statistic's 1% point.
NOT_NORMAL = 9.21


def moments_may_suffice(request: Request) -> bool:
    model = request.model
    return not model.outliers and model.scale != "robust" and (stated_components(model) or 1) == 1


def check(request: Request, survey: Survey, faults: Array) -> None:
    layout = request.data.layout
    require(layout.q == 1, f"y has {layout.q} columns, but a line has one response. Use Curve, or fit_many.")
    choices = Choices(request.model, layout.names[:-1])
    free = np.append(np.isnan(choices.fixed("beta", (layout.p,))), not request.data.has_errors)
    shifts = np.isnan(choices.fixed("intercept", ()))[0]
    sigma = resolve_scatter(request) and not choices.fixed("sigma", ()) >= 0
    flag_too_few(faults, survey, free[:-1].sum() + shifts + bool(sigma))
    constant = (survey.low.z == survey.high.z)[..., 0] & free
    flag(faults, constant.any(1), lambda m: f"Column {layout.names[constant[m].argmax()]!r} is constant.")
    flag_rows_without_noise(faults, request, survey, slice(None))


def plan(request: Request, survey: Survey, table: Table) -> Iterator[tuple[Array, Problem]]:
    data, model, rule, *_ = request
    frame, count = frame_for(request, survey, table), survey.moments.count
    sample = frame.standardise(survey.sample)
    noisy, scatter = noisy_predictors(request, survey, frame), resolve_scatter(request)
    equal, limits = survey.equal_errors, survey.has_limits
    stated = 0 if isinstance(rule, LeastSquares) else stated_components(model)
    components = np.full(len(count), 1 if stated is None else stated)
    # One Gaussian would leave a long tail of x to the outliers, whose orthogonal scatter runs along the surface too.
    telling, outlying = sample._replace(weight=survey.telling), model.outliers and scatter == "orthogonal"
    if stated is None and not isinstance(rule, Grid) and (~equal | limits | outlying).any():
        shape_matters = ~equal & errors_follow_values(telling, count) | limits | outlying
        if shape_matters.any():
            skewed = (non_normality(telling, noisy, count) > NOT_NORMAL) & (count >= 50) & (noisy.sum(1) <= 5)
            components[shape_matters & skewed] = 3
    components[~noisy.any(1)] = 0
    reduced = equal & ~limits & (components <= 1) & (not model.outliers)
    bare = ~survey.high.var.any((1, 2))
    for members in groups(noisy, components, reduced, bare):
        first, choices = members[0], Choices(model, data.layout.names[:-1])
        integrated = reduced[first] and bare[first] and components[first] == 1
        integrated = integrated and not choices.mentions(*POPULATION_NAMES)
        form = Line(
            p=data.layout.p,
            q=1,
            scatter=scatter,
            outliers=bool(model.outliers),
            noisy=tuple(np.flatnonzero(noisy[first]).tolist()),
            components=0 if integrated else int(components[first]),
            integrated=("profile" if isinstance(rule, MLE) else "marginal") if integrated else None,
        )
        own = (survey, frame, sample) if len(members) == len(count) else take((survey, frame, sample), members)
        yield (members, _Planner(request, form, choices, *own).problem(table.take(members), reduced[first]))


def _range(prior: Any) -> tuple[float, float]:
    low, high = prior.support
    return float(np.min(low)), float(np.max(high))


class _Planner:
    def __init__(
        self, request: Request, form: Line, choices: Choices, survey: Survey, frame: Frame, sample: Rows
    ) -> None:
        self.request, self.form, self.choices = request, form, choices
        self.survey, self.frame, self.sample = survey, frame, sample
        self.count, self.telling = survey.moments.count, sample._replace(weight=survey.telling)
        self.beta, self.intercept = choices.fixed("beta", (form.p,)), choices.fixed("intercept", ())[0]
        self.extra: dict[str, Array] = {}
        layout = request.data.layout
        self.slopes = np.array(element_names("beta", (form.p,), layout.names[:-1] if layout.named else None))

    def problem(self, table: Table, reduced: bool) -> Problem:
        form, frame, rule = self.form, self.frame, self.request.rule
        stand_in: Array = 0.0
        if isinstance(rule, LeastSquares):
            stand_in, self.extra["unit"] = weigh_for_least_squares(form.scatter, frame)
        root = self.survey.moments.factor / frame.spread[:, None]
        if reduced:
            errors = frame.standardise(self.survey.high)
            z, weight = equivalent_rows(self.count, root)
            self.sample = Rows(z, errors.var + stand_in, errors.cross, weight)
            table = Table.of(self.sample, table.engine)
            noise = covariance_matrices(self.sample)[:, 0]
            cloud = clean = Cloud(np.zeros_like(frame.centre), root / np.sqrt(self.count)[:, None, None], noise)
            weight = self.sample.weight
        else:
            table = standardised(table, self.sample, frame.standardise)
            weight = precision_weights(self.telling)
            cloud = clean = cloud_of(self.sample, weight)
            if form.outliers:
                metric = np.square(frame.metric / frame.metric.max(1, keepdims=True))
                weight = inlier_weights(self.sample._replace(weight=weight), metric[..., None] * np.eye(form.p + 1))
                clean = cloud_of(self.sample, weight)
        plane = self.start(clean) if reduced else self.global_start(self.start(clean))
        rounding = 4 * np.finfo(float).eps * (abs(plane[:, :-1]) * (abs(frame.centre) / frame.spread + 4)).sum(1)
        perfect = self.misfit(plane, cloud) <= rounding
        # Points on a line are no exact fit if the user's options rule that line out, or a scatter of 0.
        least_misfit = self.least_misfit(plane) * perfect if perfect.any() else 0.0
        perfect &= least_misfit == 0
        parameters = self.parameters(plane, cloud, clean, weight, least_misfit)
        space, numbers = build_space(parameters, self.choices, rule)
        trouble, hopeless = self.identify(cloud, clean)
        unscaled = form.scatter == "errors" or not self.survey.high.var.any()
        exact = perfect & (unscaled and not isinstance(rule, LeastSquares | Grid))
        constants = Constants(numbers, frame, self.count, self.extra)
        rows = np.full(len(plane), self.sample.size) if reduced else self.survey.rows
        return Problem(Density(form, space), constants, table, self.sample, trouble, hopeless, exact, rows)

    @staticmethod
    def misfit(plane: Array, cloud: Cloud) -> Array:
        """The root mean square of the vertical distances."""
        about_mean = np.square(cloud.root @ plane[:, :-1, None]).sum((1, 2))
        return np.sqrt(about_mean + np.square((plane[:, :-1] * cloud.mean).sum(1) + plane[:, -1]))

    def start(self, cloud: Cloud) -> Array:
        form, unlimited = self.form, np.full(len(self.count), 1e300)
        if isinstance(self.request.rule, LeastSquares) or form.scatter in ("errors", None):
            noise, limit = cloud.noise, unlimited
        elif form.scatter == "vertical":
            noise, limit = cloud.noise, np.maximum(1 - (form.p + 3) / self.count, 0.0)
        else:
            metric = np.square(self.frame.metric / self.frame.metric.max(1, keepdims=True))
            noise, limit = metric[..., None] * np.eye(form.p + 1), unlimited
            if cloud.noise.any():
                # Size the scatter by what the errors leave unexplained, then fit with both.
                plane = best_plane(cloud, noise, limit, self.frame, self.beta, self.intercept)
                normal = plane[:, :-1]
                known = np.einsum("bi,bij,bj->b", normal, cloud.noise, normal)
                left = np.maximum(self.misfit(plane, cloud) ** 2 - known, 0.01 * known) / (normal**2 * metric).sum(1)
                noise = cloud.noise + left[:, None, None] * noise
        return best_plane(cloud, noise, limit, self.frame, self.beta, self.intercept)

    def global_start(self, plane: Array) -> Array:
        """With uneven errors and no scatter, the moments may lead to a minimum that is not the least."""
        form, frame = self.form, self.frame
        several = form.scatter in ("errors", None) and form.noisy and form.p <= MOST_PREDICTORS
        if not several or form.outliers or self.survey.has_limits.any() or not np.isnan(self.beta).all():
            return plane
        origin = (np.append(np.zeros(form.p), self.intercept) - frame.centre) / frame.spread
        return best_of_all_planes(plane, self.sample, None if np.isnan(self.intercept) else origin)

    def least_misfit(self, plane: Array) -> Array:
        """About the least vertical scatter, in standardised units, that priors and fixed values allow."""
        frame, choices = self.frame, self.choices
        beta = -plane[:, :-2] * frame.spread[:, -1:] / frame.spread[:, :-1]
        intercept = frame.centre[:, -1] - plane[:, -1] * frame.spread[:, -1] - np.vecdot(beta, frame.centre[:, :-1])
        priors = [*choices.get("priors", "beta", (self.form.p,)), *choices.get("priors", "intercept", ())]
        low, high = np.array([(-np.inf, np.inf) if own is None else _range(own) for own in priors]).T
        line = np.column_stack([beta, intercept])
        units = frame.spread[:, -1:] / np.column_stack([frame.spread[:, :-1], np.ones(len(plane))])
        beyond = np.linalg.norm((line - np.clip(line, low, high)) / units, axis=1)
        (prior,), sigma = choices.get("priors", "sigma", ()), np.nan_to_num(choices.fixed("sigma", ())[0])
        if prior is not None:
            sigma = np.exp(prior.loc) if isinstance(prior, LogNormal) else max(_range(prior)[0], 0.0)
        return np.where(beyond > 1e-9, beyond, 0.0) + sigma * np.linalg.norm(plane[:, :-1] * frame.metric, axis=1)

    def parameters(
        self, plane: Array, cloud: Cloud, clean: Cloud, weight: Array, least_misfit: Array
    ) -> list[Parameter]:
        form, frame, rule, rows = self.form, self.frame, self.request.rule, self.sample
        normal = plane[:, :-1]
        known = (np.square(normal)[:, None] @ rows.var)[:, 0]
        for (i, j), entry in rows.cross.items():
            known = known + 2 * normal[:, i, None] * normal[:, j, None] * entry
        misfit = np.maximum(self.misfit(plane, clean), 1e-15 + least_misfit)
        if isinstance(rule, LeastSquares):
            return [*self.slopes_and_height(plane, cloud, misfit), least_squares_sigma(form.scatter, len(plane))]
        if form.scatter != "errors":
            misfit = np.maximum(misfit, np.sqrt(np.einsum("bi,bij,bj->b", normal, clean.noise, normal)))
        gain = np.square(normal * frame.metric).sum(1, keepdims=True)
        squares = np.square((normal[:, None] @ rows.z)[:, 0] + plane[:, -1:]) + np.square(least_misfit)[..., None]
        scatter = scatter_parameters(form, frame, self.count, squares, known, gain, weight)
        if form.integrated:
            columns = [*form.noisy, form.p]
            variances, axes = principal_axes(cloud, frame, columns, list(form.exact))
            self.extra["variances"] = np.maximum(variances, 1e-34 * variances[:, -1:])
            self.extra["axes"] = axes @ np.eye(form.p + 1)[columns]
        turnable = form.scatter == "orthogonal" and form.noisy and not isinstance(rule, Grid)
        chart = turnable and not self.choices.mentions("beta", "intercept")
        surface = self.chart(plane, cloud, misfit) if chart else self.slopes_and_height(plane, cloud, misfit)
        if not form.components:
            return [*surface, *scatter]
        check_population_size(len(form.noisy))
        noise = cloud.noise * (np.square(scatter[0].start)[:, None, None] if form.scatter == "errors" else 1)
        noise = noise + np.square(scatter[0].start[:, None] * frame.metric)[..., None] * np.eye(form.p + 1)
        return [*surface, *scatter, *population_parameters(form, frame, cloud.mean, cloud.cov, noise, self.telling)]

    def own_spread(self, cloud: Cloud) -> Array:
        """Each predictor's standard deviation given the others."""
        if self.form.p == 1:
            return np.ones((len(self.count), 1))
        root = cloud.root[:, :-1, :-1]
        root = root + np.where(abs(diagonal(root)) < 1e-12, 1e-11, 0)[..., None] * np.eye(self.form.p)
        own = 1 / np.sqrt(np.square(np.linalg.inv(root)).sum(-1))
        return own / np.maximum(np.sqrt(np.square(root).sum(-2)), 1e-12)

    def slopes_and_height(self, plane: Array, cloud: Cloud, misfit: Array) -> list[Parameter]:
        frame, form = self.frame, self.form
        per_unit, y_spread = frame.spread[:, -1:] / frame.spread[:, :-1], frame.spread[:, -1]
        beta, height = -plane[:, :-2] * per_unit, -plane[:, -1] * y_spread
        reach = np.maximum(misfit, 1.0)
        slope_prior: tuple[object, ...] = (None,)
        if not isinstance(self.request.rule, LeastSquares):
            df, scale = np.array(4.0), 2.5 * reach[:, None] / self.own_spread(cloud)
            if form.scatter == "orthogonal":
                # Cauchy in the units of `scale`, which for one predictor is a uniform direction.
                turns = frame.metric[:, :-1] > 0
                df, scale = (
                    np.where(turns, 1.0, df),
                    np.where(turns, frame.metric[:, -1:] / frame.metric[:, :-1], scale),
                )
            slope_prior = (StudentT, df, 0.0, scale * per_unit)
        slopes = Parameter("beta", beta, misfit[:, None] * per_unit, slope_prior)
        prior = self.choices.get("priors", "intercept", ())[0]
        bounded = prior is not None and np.isfinite(prior.support).any()
        if bounded or not np.isnan(self.intercept) or isinstance(self.request.rule, Grid):
            start = height + frame.centre[:, -1] - (beta * frame.centre[:, :-1]).sum(1)
            far = 10 * reach * y_spread * (1 + abs(frame.centre / frame.spread)[:, :-1].sum(1))
            return [slopes, Parameter("intercept", start, misfit * y_spread, (Normal, frame.centre[:, -1], far))]
        height_prior = (Normal, 0.0, 10 * reach * y_spread)
        return [slopes, Parameter("height", height, misfit * y_spread, height_prior, known_as="intercept")]

    def chart(self, plane: Array, cloud: Cloud, misfit: Array) -> list[Parameter]:
        """The surface as a unit normal and a distance, so that no direction is special."""
        metric, exact, columns = self.frame.metric, list(self.form.exact), [*self.form.noisy, self.form.p]
        length = np.sqrt(np.square(plane[:, :-1] * metric).sum(1))
        normal = (plane[:, :-1] * metric)[:, columns] / length[:, None]
        in_surface = np.linalg.svd(normal[:, None])[2][:, 1:].mT
        _, extent, axes = np.linalg.svd(cloud.root[:, :, columns] / metric[:, None, columns] @ in_surface)
        axes = in_surface @ axes.mT
        # An axis has either sign. Settle it, so that the draws do not depend on rounding.
        axes *= np.where(np.sqrt(np.arange(2, len(columns) + 2)) @ axes < 0, -1.0, 1.0)[:, None]
        self.extra["basis"] = np.concatenate([axes, normal[..., None]], -1)
        distance = (misfit / length)[:, None]
        reach = 10 * np.sqrt(np.square(1 / metric[:, columns]).sum(1, keepdims=True))
        tilt = plane[:, exact] / length[:, None]
        tilt_reach = reach / self.own_spread(cloud)[:, exact] if exact else tilt
        return [
            Parameter("direction", 0 * extent, np.minimum(0.5 * distance / extent, 0.5), kind="sphere"),
            Parameter("tilt", tilt, distance + 0 * tilt, (Normal, 0.0, tilt_reach)),
            Parameter("offset", -plane[:, -1] / length, distance[:, 0], (Normal, 0.0, reach)),
        ]

    def identify(self, cloud: Cloud, clean: Cloud) -> tuple[Array, Array]:
        """What the data cannot determine, and whether that rules out any answer."""
        form, trouble = self.form, no_trouble(len(self.count))
        informed = np.array([prior is not None for prior in self.choices.get("priors", "beta", (form.p,))])
        free = np.isnan(self.beta)

        def unidentified(where: Array, cause: str) -> None:
            flag(trouble, where.any(1), lambda m: f"Not identified: {', '.join(self.slopes[where[m]])}. {cause}")

        tied = collinear(cloud, free if form.noisy else free & ~informed)
        unidentified(tied, "These predictors are combinations of one another. Leave one out, or fix its slope.")
        noisy = list(form.noisy)
        if noisy and free.all() and not informed.all() and np.isnan(self.intercept):
            where = np.zeros_like(tied)
            if not self.survey.high.var.any() and self.frame.metric[:, -1].all():
                variances, _ = principal_axes(clean, self.frame, [*noisy, form.p], list(form.exact))
                where[:, noisy] = too_round(variances, self.count)[:, None]
                cause = "The points form a round cloud, with no thinnest direction. More rows or known errors may help."
            else:
                where[:, noisy] = lost_in_noise(self.sample, noisy, self.count) & (form.scatter != "errors")
                cause = "Its predictor varies no more than the errors would make it. Check x_err, or give a prior."
            unidentified(where, cause)
        return trouble, tied.any(1)
