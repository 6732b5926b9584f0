"""The one path from data to an answer, for one data set or many: pose, solve, calibrate."""

from collections.abc import Iterator

from jaxortho._calibration.case import CalibrationOptions
from jaxortho._calibration.stage import calibrate
from jaxortho._inference.outcome import Outcome, without_fitting
from jaxortho._inference.problem import Posed
from jaxortho._model.shortcuts import Shortcut
from jaxortho._pipeline.posing import Job, pose
from jaxortho._rules.rule import Run
from jaxortho._runtime.arrays import groups
from jaxortho._runtime.exceptions import require

_NEEDS_CALIBRATION = (
    "With vary=() it is calibration that allows for the groups. Leave out calibrate=False, or ODR's stderr."
)


def solve(job: Job) -> Iterator[tuple[Posed, Outcome]]:
    for group in pose(job):
        settled = group.problem.no_answer | group.problem.perfect_fit
        for own in groups(settled):
            part = group.take(own)
            if settled[own[0]]:
                yield part, without_fitting(part.problem, job.rule.draw_shape)
            else:
                yield part, calibrate(_calibration_options(job, part), job.engine, part, _apply_rule(job, part))


def _apply_rule(job: Job, posed: Posed) -> Outcome:
    layout, problem = job.request.data.layout, posed.problem
    outcome = job.rule.solve(
        problem, Run(job.engine, job.seed, job.batch_indices[posed.members], layout.names[: layout.p])
    )
    if problem.quadrature_error is not None:
        outcome.diagnostics["quadrature_error"] = problem.quadrature_error
    return outcome


def _calibration_options(job: Job, posed: Posed) -> CalibrationOptions:
    data, (_, model, needs, *_) = posed.data, job.request
    possible = Shortcut.CALIBRATION in posed.problem.posterior.likelihood.shortcuts
    wanted = job.rule.calibrates(model.calibrated_by_default and possible)
    what = "A fit with row_cov, whose rows are not independent," if data.row_cov else "This model"
    require(possible or not wanted, f"{what} cannot be calibrated. Leave out calibrate=True.")
    only_by_calibration = data.groups is not None and not model.varying_names
    require(wanted or not only_by_calibration, _NEEDS_CALIBRATION)
    has_priors = bool(model.priors or getattr(model, "bounds", None))
    return CalibrationOptions(
        data, wanted, needs, has_priors, chose_scatter=model.has_surface and model.scatter != "auto"
    )
