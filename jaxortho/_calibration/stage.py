"""The steps of calibration, in order."""

import numpy as np

from jaxortho._arrays import Array
from jaxortho._calibration import thresholds
from jaxortho._calibration.adjustment import Adjustment, curvature_bias, for_any_likelihood, for_surface
from jaxortho._calibration.apply import adjusted, in_standard_errors
from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import coordinates_of, prior_of
from jaxortho._calibration.cures import correct
from jaxortho._calibration.deciding import deciding_sentences
from jaxortho._calibration.examine import examine
from jaxortho._calibration.findings import sentences, signs_of
from jaxortho._calibration.source import Source
from jaxortho._engine import Engine
from jaxortho._problem import Calibrated, Method, Outcome, Posed, Request, calibrates
from jaxortho._progress import stage


def calibrate(request: Request, engine: Engine, posed: Posed, outcome: Outcome) -> Outcome:
    """The outcome with its findings and their verdict and, where the rule asks for it, with its numbers adjusted."""
    problem, anchor, wanted = posed.problem, outcome.anchor, calibrates(request)
    density = problem.density
    if anchor is None or not density.of_surface.any() or not (density.form.has_surface or wanted):
        return outcome
    stage("calibrating")
    source, at = Source.of(posed), coordinates_of(problem, anchor)
    prior = prior_of(problem, anchor, at, bool(request.model.priors or getattr(request.model, "bounds", None)))
    sound = anchor.usable & np.isfinite(at.point.flat.sum(1) + at.point.directions.sum((1, 2)))
    report = Calibrated.blank(*at.point.flat.shape)
    if density.form.has_surface:
        examined = examine(source, at.point, prior.precision)
        sound &= np.isfinite(examined.sums.observed.sum((1, 2)))
        change = _review(Case(request, posed, source, at, prior, examined, sound), report, outcome.trouble)
    else:
        change, report.method[sound] = for_any_likelihood(source, at, prior, sound), Method.SANDWICH.value
    if change is None:
        return outcome._replace(calibrated=report)
    shift, widening = in_standard_errors(density, at, change)
    outcome = adjusted(problem, engine.for_work(outcome.values.size), outcome, at, change)
    return outcome._replace(calibrated=report._replace(shift=shift, widening=widening))


def _review(case: Case, report: Calibrated, trouble: Array) -> Adjustment | None:
    """Fills in the `report` and the `trouble`. There is no adjustment where none is wanted."""
    patterns, deciding = case.examined.patterns, deciding_sentences(case)
    decided = deciding != ""
    trouble[decided] = deciding[decided]  # it is the likely cause of any other trouble
    # A row that drags the fit draws patterns of its own in the others' residuals.
    readable = case.sound & ~decided & (patterns.rows >= case.at.root.shape[-1] + thresholds.LEAST_SPARE_ROWS)
    readable &= patterns.misfit > thresholds.ROUNDING
    signs, names = signs_of(patterns, case.excess, readable), case.request.data.layout.names
    report.findings[:] = deciding + sentences(case.form, names, patterns, signs, readable)
    report.uneven[:] = signs.uneven.found
    corrected = correct(case, signs, readable, trouble)
    if not case.wanted:
        return None
    report.method[case.sound] = Method.SANDWICH.value
    if case.least_squares and case.form.curved:
        report.method[case.sound & (np.square(curvature_bias(case)).sum(1) > 0.25)] = Method.BIAS_INCLUDED.value
    if corrected and case.least_squares:
        report.method[corrected.solved] = Method.BIAS_INCLUDED.value
    elif corrected:
        report.method[corrected.solved] = Method.OWN_BARS.value
        report.method[corrected.solved & corrected.smoothed] = Method.SMOOTHED_BARS.value
    return for_surface(case, signs, corrected)
