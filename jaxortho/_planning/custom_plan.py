"""Pose a Custom model on data. A first search for its maximum gives the start and the default priors."""

from dataclasses import replace

from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._inference.mode import find_mode
from jaxortho._inference.problem import Problem
from jaxortho._model.custom import CustomLikelihood
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import FOR_A_MODE
from jaxortho._planning.assembly import problem_in_own_units
from jaxortho._planning.function_start import as_given, from_first_fit, function_of, status_despite_priors
from jaxortho._planning.request import Request
from jaxortho._runtime.arrays import inverse_root
from jaxortho._thresholds import MODE_OF_A_FIRST_FIT


def plan_custom(request: Request, overview: Overview, source: RowSource) -> Problem:
    assert request.starts is not None
    layout, function, given = request.data.layout, function_of(request), as_given(request.starts)
    likelihood = CustomLikelihood(p=layout.p, q=layout.q, function=function)
    if not request.needs.priors:
        return problem_in_own_units(likelihood, given, request, overview, source)
    first = problem_in_own_units(likelihood, given, request._replace(needs=FOR_A_MODE), overview, source)
    first = first.on_sample(overview.sample)
    mode = find_mode(first, MODE_OF_A_FIRST_FIT)
    parameters, status = from_first_fit(first, mode, inverse_root(mode.local.hessian), function.names, request.needs)
    status = status_despite_priors(first, mode, Choices(request.model), status)
    problem = problem_in_own_units(likelihood, parameters, request, overview, source)
    return replace(problem, status=status, no_answer=~status.ok)
