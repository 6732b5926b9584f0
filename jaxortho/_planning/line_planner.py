"""The problem of lines that share one structure: their start, their default priors, and what is not identified."""

from typing import Any

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview, equivalent_rows
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows, covariance_matrices
from jaxortho._inference.problem import Problem
from jaxortho._model.apparent_line import COMMON
from jaxortho._model.constants import Constants
from jaxortho._model.line import LineSurface
from jaxortho._model.line_given_x import DOUBT, LineGivenX
from jaxortho._model.line_in_own_axes import LineInOwnAxes
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._model.posterior import Posterior
from jaxortho._parameters.building import Parameter, build_parameter_map
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.priors import LogNormal, Normal, StudentT
from jaxortho._parameters.shapes import element_names
from jaxortho._planning.given_x_plan import given_x
from jaxortho._planning.groups_plan import grouped_problem
from jaxortho._planning.line_scan import best_of_all_planes
from jaxortho._planning.line_start import (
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
from jaxortho._planning.population_choice import population_parameters, within_groups
from jaxortho._planning.readings_plan import common_amounts, with_parameters_of_readings
from jaxortho._planning.request import Request, check_population_size, standardised, weigh_for_least_squares
from jaxortho._planning.scatter_start import least_squares_sigma, scatter_parameters
from jaxortho._runtime.array_types import Floats, Mask, Numbers, PerSet, SetMask, SetRows, SetVectors
from jaxortho._runtime.arrays import diagonal
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import MOST_PREDICTORS_TO_SCAN, PRIOR_REACH, PRIOR_SLOPE, PRIOR_SLOPE_FREEDOM

_NARROW = 8  # predictors, up to which products with a matrix cost little


def _range(prior: Any) -> tuple[float, float]:
    low, high = prior.support
    return float(np.min(low)), float(np.max(high))


class LinePlanner:
    def __init__(
        self,
        request: Request,
        surface: LineSurface,
        choices: Choices,
        follows: bool,
        overview: Overview,
        frame: Frame,
        sample: Rows,
    ) -> None:
        self.follows = follows  # the population does
        self.request, self.surface, self.choices = request, surface, choices
        self.overview, self.frame, self.sample = overview, frame, sample
        self.count, self.telling = overview.moments.count, sample._replace(weight=overview.telling)
        self.beta, self.intercept = choices.fixed("beta", (surface.p,)), choices.fixed("intercept", ())[0]
        self.extra: dict[str, Any] = {}
        layout = request.data.layout
        self.slopes = np.array(element_names("beta", (surface.p,), layout.names[:-1] if layout.named else None))

    def problem(self, source: RowSource, reduced: bool) -> Problem:
        surface, frame, needs = self.surface, self.frame, self.request.needs
        stand_in: Numbers = 0.0
        if needs.distances:
            stand_in, self.extra["unit"] = weigh_for_least_squares(surface.noise.scatter, frame)
        root = self.overview.moments.factor / frame.spread[:, None]
        if reduced:
            errors = frame.standardise(self.overview.high)
            z, weight = equivalent_rows(self.count, root)
            self.sample = Rows(z, errors.var + stand_in, errors.cross, weight)
            source = RowSource.of(self.sample, source.engine)
            noise = covariance_matrices(self.sample)[:, 0]
            cloud = clean = Cloud(np.zeros_like(frame.centre), root / np.sqrt(self.count)[:, None, None], noise)
            weight = self.sample.weight
        else:
            source = standardised(source, self.sample, frame.standardise)
            weight = precision_weights(self.telling)
            cloud = clean = cloud_of(self.sample, weight)
            if surface.noise.heavy_tails:
                metric = np.square(frame.metric / frame.metric.max(1, keepdims=True))
                weight = inlier_weights(self.sample._replace(weight=weight), metric[..., None] * np.eye(surface.p + 1))
                clean = cloud_of(self.sample, weight)
        plane = self.start(clean) if reduced else self.global_start(self.start(clean))
        rounding = 4 * np.finfo(float).eps * (np.abs(plane[:, :-1]) * (np.abs(frame.centre) / frame.spread + 4)).sum(1)
        perfect = self.misfit(plane, cloud) <= rounding
        # Points on a line are no exact fit if the user's options rule that line out, or a scatter of 0.
        least_misfit = self.least_misfit(plane) * perfect if perfect.any() else 0.0
        perfect &= least_misfit == 0
        parameters = self.parameters(plane, cloud, clean, weight, least_misfit)
        parameters = self.with_those_of_readings(parameters, np.maximum(self.misfit(plane, clean), 1e-9))
        status, no_answer = self.identify(cloud, clean)
        unscaled = surface.noise.scatter == "errors" or not self.overview.high.var.any()
        perfect_fit = perfect & (unscaled and not (needs.distances or needs.own_values))
        rows = np.full(len(plane), self.sample.size) if reduced else self.overview.rows
        if surface.population.integrated and "basis" in self.extra and len(surface.noisy) == surface.p > _NARROW:
            surface = LineInOwnAxes(**vars(surface))
            del self.extra["axes"]

        def posed(parameters: list[Parameter]) -> Problem:
            parameter_map, numbers = build_parameter_map(parameters, self.choices, needs)
            posterior, constants = Posterior(surface, parameter_map), Constants(numbers, frame, self.count, self.extra)
            return Problem(posterior, constants, source, self.sample, status, no_answer, perfect_fit, rows)

        if surface.readings.grouped:
            return grouped_problem(self.request, surface, parameters, self.choices, posed, source)
        problem = posed(parameters)
        if not isinstance(surface, LineGivenX):
            return problem
        sigma = next(own.start for own in parameters if own.role is Role.SCATTER)
        return given_x(problem, cloud, plane[:, :-1], np.square(sigma * frame.metric[:, -1]))

    def with_those_of_readings(self, parameters: list[Parameter], noise: PerSet) -> list[Parameter]:
        surface, needs, common = self.surface, self.request.needs, None
        own_choices = self.choices.mentions("beta", "intercept", "sigma", *POPULATION_NAMES)
        if surface.readings.shared and not (own_choices or needs.own_values or needs.distances):
            common = self.extra[COMMON] = common_amounts(self.sample, self.overview.telling)
        return with_parameters_of_readings(parameters, surface, self.sample, self.overview.telling, noise, common)

    @staticmethod
    def misfit(plane: SetVectors, cloud: Cloud) -> PerSet:
        """The root mean square of the vertical distances."""
        about_mean = np.square(cloud.root @ plane[:, :-1, None]).sum((1, 2))
        return np.sqrt(about_mean + np.square((plane[:, :-1] * cloud.mean).sum(1) + plane[:, -1]))

    def start(self, cloud: Cloud) -> SetVectors:
        surface, unlimited = self.surface, np.full(len(self.count), 1e300)
        if self.request.needs.distances or surface.noise.scatter in ("errors", None):
            noise, limit = cloud.noise, unlimited
        elif surface.noise.scatter == "vertical":
            noise, limit = cloud.noise, np.maximum(1 - (surface.p + 3) / self.count, 0.0)
        else:
            metric = np.square(self.frame.metric / self.frame.metric.max(1, keepdims=True))
            noise, limit = metric[..., None] * np.eye(surface.p + 1), unlimited
            if cloud.noise.any():
                # Size the scatter by what the errors leave unexplained, then fit with both.
                plane = best_plane(cloud, noise, limit, self.frame, self.beta, self.intercept)
                normal = plane[:, :-1]
                known = np.einsum("bi,bij,bj->b", normal, cloud.noise, normal)
                left = np.maximum(self.misfit(plane, cloud) ** 2 - known, 0.01 * known) / (normal**2 * metric).sum(1)
                noise = cloud.noise + left[:, None, None] * noise
        return best_plane(cloud, noise, limit, self.frame, self.beta, self.intercept)

    def global_start(self, plane: SetVectors) -> SetVectors:
        """With uneven errors and no scatter, the moments may lead to a minimum that is not the least."""
        surface, frame = self.surface, self.frame
        several = surface.noise.scatter in ("errors", None) and surface.noisy and surface.p <= MOST_PREDICTORS_TO_SCAN
        if (
            not several
            or surface.readings.rough
            or surface.noise.heavy_tails
            or self.overview.has_limits.any()
            or not np.isnan(self.beta).all()
        ):
            return plane
        origin = (np.append(np.zeros(surface.p), self.intercept) - frame.centre) / frame.spread
        return best_of_all_planes(plane, self.sample, None if np.isnan(self.intercept) else origin)

    def least_misfit(self, plane: Floats) -> Floats:
        """About the least vertical scatter, in standardised units, that priors and fixed values allow."""
        frame, choices = self.frame, self.choices
        beta = -plane[:, :-2] * frame.spread[:, -1:] / frame.spread[:, :-1]
        intercept = frame.centre[:, -1] - plane[:, -1] * frame.spread[:, -1] - np.vecdot(beta, frame.centre[:, :-1])
        priors = [*choices.get("priors", "beta", (self.surface.p,)), *choices.get("priors", "intercept", ())]
        low, high = np.array([(-np.inf, np.inf) if own is None else _range(own) for own in priors]).T
        line = np.column_stack([beta, intercept])
        units = frame.spread[:, -1:] / np.column_stack([frame.spread[:, :-1], np.ones(len(plane))])
        beyond = np.linalg.norm((line - np.clip(line, low, high)) / units, axis=1)
        (prior,), sigma = choices.get("priors", "sigma", ()), np.nan_to_num(choices.fixed("sigma", ())[0])
        if prior is not None:
            sigma = np.exp(prior.loc) if isinstance(prior, LogNormal) else max(_range(prior)[0], 0.0)
        return np.where(beyond > 1e-9, beyond, 0.0) + sigma * np.linalg.norm(plane[:, :-1] * frame.metric, axis=1)

    def parameters(
        self, plane: SetVectors, cloud: Cloud, clean: Cloud, weight: SetRows, least_misfit: Numbers
    ) -> list[Parameter]:
        surface, frame, needs, rows = self.surface, self.frame, self.request.needs, self.sample
        normal = plane[:, :-1]
        known = (np.square(normal)[:, None] @ rows.var)[:, 0]
        for (i, j), entry in rows.cross.items():
            known = known + 2 * normal[:, i, None] * normal[:, j, None] * entry
        misfit = np.maximum(self.misfit(plane, clean), 1e-15 + least_misfit)
        if needs.distances:
            return [
                *self.slopes_and_height(plane, cloud, misfit),
                least_squares_sigma(surface.noise.scatter, len(plane)),
            ]
        if surface.noise.scatter != "errors":
            misfit = np.maximum(misfit, np.sqrt(np.einsum("bi,bij,bj->b", normal, clean.noise, normal)))
        gain = np.square(normal * frame.metric).sum(1, keepdims=True)
        squares = np.square((normal[:, None] @ rows.z)[:, 0] + plane[:, -1:]) + np.square(least_misfit)[..., None]
        scatter = scatter_parameters(surface, frame, self.count, squares, known, gain, weight)
        if surface.population.integrated:
            columns = [*surface.noisy, surface.p]
            variances, axes = principal_axes(cloud, frame, columns, list(surface.noiseless))
            self.extra["variances"] = np.maximum(variances, 1e-34 * variances[:, -1:])
            self.extra["axes"] = axes @ np.eye(surface.p + 1)[columns]
        turnable = surface.noise.scatter == "orthogonal" and surface.noisy and not needs.own_values
        chart = turnable and not (self.choices.mentions("beta", "intercept") or surface.readings.grouped)
        of_surface = self.chart(plane, cloud, misfit) if chart else self.slopes_and_height(plane, cloud, misfit)
        if not surface.population.components:
            return [*of_surface, *scatter]
        check_population_size(len(surface.noisy))
        if isinstance(surface, LineGivenX):
            start = np.zeros((len(plane), surface.doubts))
            doubt = Parameter(DOUBT, start, start + np.sqrt(self.count)[:, None], role=Role.POPULATION)
            return [*of_surface, *scatter, doubt._replace(shown_as="x_sd")]
        within = within_groups(self.telling, self.overview, frame)
        noise = cloud.noise * (np.square(scatter[0].start)[:, None, None] if surface.noise.scatter == "errors" else 1)
        noise = noise + np.square(scatter[0].start[:, None] * frame.metric)[..., None] * np.eye(surface.p + 1)
        return [
            *of_surface,
            *scatter,
            *population_parameters(surface, frame, cloud.mean, cloud.cov, noise, within, self.follows),
        ]

    def own_spread(self, cloud: Cloud) -> SetVectors:
        """Each predictor's standard deviation given the others."""
        if self.surface.p == 1:
            return np.ones((len(self.count), 1))
        root = cloud.root[:, :-1, :-1]
        root = root + np.where(np.abs(diagonal(root)) < 1e-12, 1e-11, 0)[..., None] * np.eye(self.surface.p)
        own = 1 / np.sqrt(np.square(np.linalg.inv(root)).sum(-1))
        return own / np.maximum(np.sqrt(np.square(root).sum(-2)), 1e-12)

    def slopes_and_height(self, plane: SetVectors, cloud: Cloud, misfit: PerSet) -> list[Parameter]:
        frame, surface = self.frame, self.surface
        per_unit, y_spread = frame.spread[:, -1:] / frame.spread[:, :-1], frame.spread[:, -1]
        beta, height = -plane[:, :-2] * per_unit, -plane[:, -1] * y_spread
        reach = np.maximum(misfit, 1.0)
        slope_prior: tuple[object, ...] = (None,)
        if not self.request.needs.distances:
            df, scale = np.array(PRIOR_SLOPE_FREEDOM), PRIOR_SLOPE * reach[:, None] / self.own_spread(cloud)
            if surface.noise.scatter == "orthogonal":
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
        if bounded or not np.isnan(self.intercept) or self.request.needs.own_values:
            start = height + frame.centre[:, -1] - (beta * frame.centre[:, :-1]).sum(1)
            far = PRIOR_REACH * reach * y_spread * (1 + np.abs(frame.centre / frame.spread)[:, :-1].sum(1))
            return [slopes, Parameter("intercept", start, misfit * y_spread, (Normal, frame.centre[:, -1], far))]
        height_prior = (Normal, 0.0, PRIOR_REACH * reach * y_spread)
        return [
            slopes,
            Parameter("height", height, misfit * y_spread, height_prior, known_as="intercept", shown_as="intercept"),
        ]

    def chart(self, plane: SetVectors, cloud: Cloud, misfit: PerSet) -> list[Parameter]:
        """The surface as a unit normal and a distance, so that no direction is special."""
        metric, exact, columns = self.frame.metric, list(self.surface.noiseless), [*self.surface.noisy, self.surface.p]
        length = np.sqrt(np.square(plane[:, :-1] * metric).sum(1))
        normal = (plane[:, :-1] * metric)[:, columns] / length[:, None]
        in_surface = np.linalg.svd(normal[:, None])[2][:, 1:].mT
        _, extent, axes = np.linalg.svd(cloud.root[:, :, columns] / metric[:, None, columns] @ in_surface)
        axes = in_surface @ axes.mT
        # An axis has either sign. Settle it, so that the draws do not depend on rounding.
        axes *= np.where(np.sqrt(np.arange(2, len(columns) + 2)) @ axes < 0, -1.0, 1.0)[:, None]
        self.extra["basis"] = np.concatenate([axes, normal[..., None]], -1)
        distance = (misfit / length)[:, None]
        reach = PRIOR_REACH * np.sqrt(np.square(1 / metric[:, columns]).sum(1, keepdims=True))
        tilt = plane[:, exact] / length[:, None]
        tilt_reach = reach / self.own_spread(cloud)[:, exact] if exact else tilt
        return [
            Parameter(
                "direction", 0 * extent, np.minimum(0.5 * distance / extent, 0.5), kind="sphere", shown_as="beta"
            ),
            Parameter("tilt", tilt, distance + 0 * tilt, (Normal, 0.0, tilt_reach), shown_as="beta"),
            Parameter("offset", -plane[:, -1] / length, distance[:, 0], (Normal, 0.0, reach), shown_as="intercept"),
        ]

    def identify(self, cloud: Cloud, clean: Cloud) -> tuple[Status, SetMask]:
        """What the data cannot determine, and whether that rules out any answer."""
        surface, status = self.surface, Status.all_ok(len(self.count))
        informed = np.array([prior is not None for prior in self.choices.get("priors", "beta", (surface.p,))])
        free = np.isnan(self.beta)

        def unidentified(where: Mask, cause: str) -> None:
            status.flag(
                Code.NOT_IDENTIFIED,
                where.any(1),
                lambda m: f"Not identified: {', '.join(self.slopes[where[m]])}. {cause}",
            )

        tied = collinear(cloud, free if surface.noisy else free & ~informed)
        unidentified(tied, "These predictors are combinations of one another. Leave one out, or fix its slope.")
        noisy = list(surface.noisy)
        if noisy and free.all() and not informed.all() and np.isnan(self.intercept):
            where = np.zeros_like(tied)
            if not self.overview.high.var.any() and self.frame.metric[:, -1].all() and surface.readings.plain:
                variances, _ = principal_axes(clean, self.frame, [*noisy, surface.p], list(surface.noiseless))
                where[:, noisy] = too_round(variances, self.count)[:, None]
                cause = "The points form a round cloud, with no thinnest direction. More rows or known errors may help."
            else:
                where[:, noisy] = lost_in_noise(self.sample, noisy, self.count) & (surface.noise.scatter != "errors")
                cause = "Its predictor varies no more than the errors would make it. Check x_err, or give a prior."
            unidentified(where, cause)
        return status, np.asarray(tied.any(1))
