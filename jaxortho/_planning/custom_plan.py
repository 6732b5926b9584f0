"""Pose a Custom model on data. A first search for its maximum gives the start and the default priors."""

from dataclasses import replace

import numpy as np

from jaxortho._data.frame import Frame
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._inference.mode import find_mode
from jaxortho._inference.problem import Problem
from jaxortho._model.custom import CustomLikelihood
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import FOR_A_MODE
from jaxortho._planning.function_start import as_given, from_first_fit, function_of, problem_with, status_despite_priors
from jaxortho._planning.request import Request, standardised
from jaxortho._runtime.arrays import inverse_root


def plan_custom(request: Request, overview: Overview, source: RowSource) -> Problem:
    likelihood = CustomLikelihood(p=request.data.layout.p, q=request.data.layout.q, function=function_of(request))
    assert request.starts is not None
    choices, ones, names = Choices(request.model), np.ones_like(overview.moments.mean), likelihood.function.names
    source = standardised(source, overview.sample, lambda rows: rows)
    place = (Frame(0 * ones, ones, 0 * ones), overview, source, overview.sample)
    if not request.needs.priors:
        return problem_with(likelihood, as_given(request.starts), choices, request.needs, *place)
    first = problem_with(likelihood, as_given(request.starts), choices, FOR_A_MODE, *place).on_sample(overview.sample)
    mode = find_mode(first, 1e-4)
    parameters, status = from_first_fit(first, mode, inverse_root(mode.local.hessian), names, request.needs)
    status = status_despite_priors(first, mode, choices, status)
    return replace(
        problem_with(likelihood, parameters, choices, request.needs, *place), status=status, no_answer=~status.ok
    )
