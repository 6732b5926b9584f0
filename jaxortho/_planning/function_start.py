"""From a first fit of a user's function to its parameters' starts, scales and default priors."""

from typing import Any

import numpy as np

from jaxortho._inference.mode import expand
from jaxortho._inference.newton import Optimum
from jaxortho._inference.outcome import describe
from jaxortho._inference.problem import Problem
from jaxortho._inference.squares import expand_squares
from jaxortho._inference.verdicts import flag_failures
from jaxortho._model.user_function import UserFunction
from jaxortho._parameters.building import Parameter, Skew
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import Needs
from jaxortho._parameters.priors import Normal
from jaxortho._parameters.shapes import unflatten
from jaxortho._planning.mixing import is_mixed
from jaxortho._planning.request import Request
from jaxortho._planning.ridge import skews
from jaxortho._planning.tracing import trace
from jaxortho._runtime.array_types import Array, SetMatrices
from jaxortho._runtime.arrays import matvec
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import PRIOR_REACH


def check_starts(request: Request, faults: Status) -> int:
    """Also how many of the function's parameters are free."""
    assert request.starts is not None
    for name, start in request.starts.items():
        faults.flag(Code.BAD_DATA, ~np.isfinite(start).reshape(len(start), -1).all(1), f"start {name!r} is not finite.")
    choices = Choices(request.model)
    return int(sum(np.isnan(choices.fixed(name, start.shape[1:])).sum() for name, start in request.starts.items()))


def function_of(request: Request) -> UserFunction:
    assert request.starts is not None
    shapes = {name: start.shape[1:] for name, start in request.starts.items()}
    return request.function or trace(request.model, request.data.layout, shapes)


def as_given(starts: dict[str, Array]) -> list[Parameter]:
    # A hair off the start: at a whole exponent, x**b is defined for negative x but has no derivative in b.
    return [
        Parameter(name, start * (1 + 1e-12), np.where(start == 0, 1.0, np.abs(start))) for name, start in starts.items()
    ]


def from_first_fit(
    first: Problem, optimum: Optimum, root: SetMatrices, names: tuple[str, ...], needs: Needs
) -> tuple[list[Parameter], Status]:
    """Starts at the optimum, under priors that hold a hundredth of one row's information."""
    status, posterior = Status.all_ok(first.member_count), first.posterior
    # A search that stopped short still gives a start, and the posterior's own checks judge what follows.
    flag_failures(status, posterior, optimum._replace(converged=optimum.local.finite))
    values, jacobian = describe(first, optimum.position)
    spread = np.sqrt(np.square(jacobian @ root).sum(-1))
    usable = status.ok[:, None] & (spread > 0)
    one_row = np.maximum(spread * np.sqrt(first.constants.count[:, None]), 1e-14 * np.abs(values))
    size = np.maximum(
        np.abs(values), np.abs(jacobian).max(-1)
    )  # at least that of the user's start, or 1 for a start of 0
    one_row = np.where(usable, one_row, np.where(size > 0, size, 1.0))
    start, scale = (unflatten(posterior.shapes, flat) for flat in (values, one_row))
    parameters = [
        Parameter(name, start[name], scale[name], (Normal, start[name], PRIOR_REACH * scale[name])) for name in names
    ]
    if not needs.unbounded:
        return parameters, status
    evaluate = expand if optimum.local.squares is None else expand_squares
    rates = skews(lambda at: evaluate(posterior, at, first.constants, first.source), optimum.position, root)
    rates = np.where(usable & ~is_mixed(first)[:, None], matvec(np.where(jacobian == 0, 0.0, 1 / jacobian), rates), 0.0)
    rate, reach = (unflatten(posterior.shapes, flat) for flat in (rates, np.where(usable, 3 * spread, np.inf)))
    return [own._replace(skew=Skew(rate[own.name], reach[own.name])) for own in parameters], status


def status_despite_priors(first: Problem, optimum: Optimum, choices: Choices, status: Status) -> Status:
    """The data need not determine what the user's priors do."""
    informed = first.posterior.parameter_map.per_position(
        lambda slot, i: choices.get("priors", slot.name, slot.shape)[i] is not None
    )
    if not informed.any() or status.ok.all():
        return status

    def held(matrix: SetMatrices | None) -> Any:
        return None if matrix is None else np.where(informed | informed[:, None], np.eye(len(informed)), matrix)

    local = optimum.local._replace(hessian=held(optimum.local.hessian), squares=held(optimum.local.squares))
    status = Status.all_ok(first.member_count)
    flag_failures(status, first.posterior, optimum._replace(local=local, converged=local.finite))
    return Status.all_ok(first.member_count) if informed.all() else status
