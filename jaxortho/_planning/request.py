"""What a planner is asked for, and the choices that all planners make alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.frame import Frame
from jaxortho._data.median import median_deviation
from jaxortho._data.overview import Overview
from jaxortho._data.row_source import RowSource
from jaxortho._data.rows import Rows
from jaxortho._model.noise import Noise
from jaxortho._model.population import POPULATION_NAMES
from jaxortho._model.user_function import UserFunction
from jaxortho._parameters.choices import Choices
from jaxortho._parameters.needs import Needs
from jaxortho._runtime.array_types import Array, Mask, PerSet, SetMatrices, SetVectors
from jaxortho._runtime.exceptions import name_rows, require
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import MAX_POPULATION_PREDICTORS, SAMPLE_ROWS


class Request(NamedTuple):
    data: Dataset
    model: Any
    needs: Needs
    starts: dict[str, Array] | None = None  # of a user's function, for each data set
    function: UserFunction | None = None  # as a batch traced it; a single fit traces its own


def resolve_scatter(request: Request) -> str | None:
    data, model, needs, *_ = request
    if model.scatter != "auto":
        return model.scatter
    if needs.distances and data.has_errors:
        return "errors"
    upright = data.has_errors or needs.exact_x
    return "vertical" if upright and data.layout.q else "orthogonal"


def noise_of(request: Request) -> Noise:
    return request.model.noise(resolve_scatter(request))


def frame_for(request: Request, overview: Overview, source: RowSource) -> Frame:
    (data, model, *_), spread = request, overview.spread
    p = data.layout.p
    # A constant column has no spread of its own.
    errors = np.sqrt(overview.high.var[..., 0])
    spread = np.where(
        spread > 0, spread, np.where(errors > 0, errors, np.maximum(np.abs(overview.moments.mean), 1e-300))
    )
    units: SetVectors = np.ones_like(spread)
    if model.scale == "standard":
        units = spread * np.sqrt(overview.moments.count / np.maximum(overview.moments.count - 1, 1))[:, None]
    elif model.scale == "range":
        units = (overview.high.z - overview.low.z)[..., 0]
    elif model.scale == "robust":
        units = 1.4826 * median_deviation(overview, source)
        units = np.where(units > 0, units, spread)  # more than half of the rows share one value
    elif model.scale is not None:
        units = units * model.scale
    units[:, data.layout.contrasts] = 0
    if resolve_scatter(request) != "orthogonal" and data.layout.q:
        units[:, :p] = 0
    return Frame(overview.moments.mean, spread, units / spread)


def standardised(source: RowSource, sample: Rows, convert: Callable[[Rows], Rows]) -> RowSource:
    """The source after `convert`, which `sample` has been through already."""
    whole = source.block_rows is None and next(iter(source.read())).size <= SAMPLE_ROWS
    return RowSource.of(sample, source.engine) if whole else source.transformed(convert)


def noisy_predictors(request: Request, overview: Overview, frame: Frame) -> Mask:
    p = request.data.layout.p
    noisy = (overview.high.var[:, :p, 0] > 0) | (frame.metric[:, :p] > 0)
    for column, sides in (overview.high.x_limit or {}).items():
        noisy[:, column] |= (sides != 0)[:, 0] | (overview.low.x_limit[column] != 0)[:, 0]  # type: ignore[index]
    require(not (request.needs.exact_x and noisy.any()), f"{request.needs.name} refuses errors in x. Use ODR or NUTS.")
    return noisy


def stated_components(model: Any) -> int | None:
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


def flag_too_few(faults: Status, overview: Overview, needed: int) -> None:
    count, rows = overview.moments.count, overview.rows
    faults.flag(Code.BAD_DATA, rows == 0, "There are no rows.")
    faults.flag(
        Code.BAD_DATA,
        count < needed - 1e-9,
        lambda m: (
            f"Too few rows: {f'{rows[m]}' if count[m] == rows[m] else f'the counts add up to {count[m]:g},'}"
            f" for {needed} parameters."
        ),
    )


def flag_rows_without_noise(faults: Status, request: Request, overview: Overview, columns: slice) -> None:
    """Without intrinsic scatter, a row whose errors are all 0 would have infinite weight."""
    if resolve_scatter(request) not in ("errors", None) or (overview.low.var[:, columns] > 0).any(1).all():
        return
    rows = overview.sample
    bare = (rows.var[:, columns] == 0).all(1) & (rows.weight > 0)

    def message(member: int) -> str:
        numbered = request.data.size <= rows.size and not request.data.chunks
        where = name_rows(np.flatnonzero(bare[member])) if numbered else "some rows"
        return f"The errors are 0 in {where}, and this fit has no intrinsic scatter. Give them an error."

    faults.flag(Code.BAD_DATA, bare.any(1), message)


def weigh_for_least_squares(scatter: str | None, frame: Frame) -> tuple[SetMatrices, PerSet]:
    """The variances that stand in where no errors are given, and the sigma that they amount to."""
    if scatter in ("errors", None):
        return np.zeros((*frame.metric.shape, 1)), np.ones(len(frame.metric))
    unit = 1 / frame.metric.max(1)
    return np.square(frame.metric * unit[:, None])[..., None], unit
