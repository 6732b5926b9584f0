"""The steps of calibration, in order."""

import numpy as np

from jaxortho._calibration.adjustment import Adjustment, curvature_bias, for_any_likelihood, for_groups, for_surface
from jaxortho._calibration.apply import adjusted, in_standard_errors
from jaxortho._calibration.by_groups import evidence_of_groups, within_groups
from jaxortho._calibration.case import CalibrationOptions, Case
from jaxortho._calibration.coordinates import coordinates_of, prior_of
from jaxortho._calibration.cures import correct
from jaxortho._calibration.deciding import deciding_sentences
from jaxortho._calibration.examine import examine
from jaxortho._calibration.findings import Signs, add_findings_on_shared, findings_of, findings_on_groups, signs_of
from jaxortho._calibration.runner import KernelRunner
from jaxortho._inference.outcome import Outcome
from jaxortho._inference.problem import Posed
from jaxortho._model.shortcuts import Shortcut
from jaxortho._results.figures import Calibrated, Method
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.progress import stage
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import BARS_COMPUTED, LEAST_SPARE_ROWS, MOSTLY_COMPLETE, NOTED_BIAS, ROUNDING, TILT_CURED


def calibrate(options: CalibrationOptions, engine: Engine, posed: Posed, outcome: Outcome) -> Outcome:
    """The outcome with its findings and their verdict and, where the rule asks for it, with its numbers adjusted."""
    problem, anchor, wanted = posed.problem, outcome.anchor, options.wanted
    posterior = problem.posterior
    has_surface = posterior.likelihood.on_plain_rows.has_surface
    if anchor is None or not posterior.of_surface.any() or not (has_surface or wanted):
        return outcome
    if Shortcut.CALIBRATION not in posterior.likelihood.shortcuts and not posterior.likelihood.readings.linked:
        return outcome
    stage("calibrating")
    runner, at = KernelRunner.of(posed), coordinates_of(problem, anchor)
    prior = prior_of(problem, anchor, at, options.has_priors)
    sound = anchor.usable & np.isfinite(at.point.flat.sum(1) + at.point.directions.sum((1, 2)))
    report = Calibrated.blank(*at.point.flat.shape)
    if has_surface:
        runner = within_groups(runner, problem, at.point) if problem.groups and sound[0] else runner
        examined = examine(runner, at.point, prior.precision)
        sound &= np.isfinite(examined.sums.observed.sum((1, 2)))
        change = _review(Case(options, posed, runner, at, prior, examined, sound), report, outcome.status)
    else:
        change, report.method[sound] = for_any_likelihood(problem, at, prior, sound, runner.rows), Method.SANDWICH.value
    if change is None:
        return outcome._replace(calibrated=report)
    shift, widening = in_standard_errors(posterior, anchor, at, change)
    outcome = adjusted(problem, engine.for_work(outcome.values.size), outcome, at, change)
    return outcome._replace(calibrated=report._replace(shift=shift, widening=widening))


def _review(case: Case, report: Calibrated, status: Status) -> Adjustment | None:
    """Fills in the `report` and the `status`. There is no adjustment where none is wanted."""
    patterns, deciding = case.examined.patterns, deciding_sentences(case)
    decided = deciding != ""
    status.set(decided, Code.DECIDED_BY_FEW_ROWS, deciding[decided])  # it is the likely cause of any other failure
    # A row that drags the fit draws patterns of its own in the others' residuals.
    readable = case.sound & ~decided & (patterns.rows >= case.at.root.shape[-1] + LEAST_SPARE_ROWS)
    # Linked errors draw patterns too, and so does leaving out rows with blanks, which may go with y.
    readings = case.surface.readings
    readable &= (patterns.misfit > ROUNDING) & (not readings.linked)
    readable &= (patterns.rows > MOSTLY_COMPLETE * case.runner.alone().sample.weight.sum(1)) | (not readings.blanks)
    signs = signs_of(patterns, case.excess, readable)
    if case.runner.structure.by_group:  # each group's effects have taken up some of its rows' noise
        signs = signs._replace(too_near=signs.too_near._replace(found=np.zeros_like(readable)))
    report.findings[:] = findings_of(case.surface, case.options.data, patterns, signs, readable)
    add_findings_on_shared(report.findings, case.at.point.named(case.runner.structure)[0], readings)
    for member in np.flatnonzero(decided):
        report.findings[member] = (deciding[member],)
    report.uneven[:] = signs.uneven.found
    if case.options.data.groups is not None:
        return _review_groups(case, signs, report, status) if case.sound[0] else None
    corrected = None if readings.rough else correct(case, signs, readable, status)
    if not case.options.wanted:
        return None
    report.method[case.sound] = Method.SANDWICH.value
    if readings.rough:
        return for_any_likelihood(case.posed.problem, case.at, case.prior, case.sound, case.runner.rows)
    if case.least_squares and case.surface.curved:
        report.method[case.sound & (np.square(curvature_bias(case)).sum(1) > NOTED_BIAS)] = Method.BIAS_INCLUDED.value
    if corrected and case.least_squares:
        report.method[corrected.solved] = Method.BIAS_INCLUDED.value
    elif corrected:
        report.method[corrected.solved] = Method.OWN_BARS.value
        report.method[corrected.solved & corrected.smoothed] = Method.SMOOTHED_BARS.value
    return for_surface(case, signs, corrected)


def _review_groups(case: Case, signs: Signs, report: Calibrated, status: Status) -> Adjustment | None:
    """The corrected equations are for independent rows, so bars that hold their rows' noise have no cure here."""
    computed = signs.bars_hold_noise.found & (signs.bars_hold_noise.size > BARS_COMPUTED) & (not case.options.data.axes)
    cause = "The error bars were computed from the readings, which biases a fit with groups."
    status.flag(Code.BIASED, computed, f"{cause} Give their rule instead, as in y_err=lambda v: 0.05 * v.")
    evidence = evidence_of_groups(case)
    report.findings[0] = (*report.findings[0], *findings_on_groups(evidence, case.options.wanted))
    if not case.options.wanted:
        return None
    report.method[0] = (Method.WITHIN_GROUPS if evidence.tilt_p < TILT_CURED else Method.BY_GROUPS).value
    return for_groups(case, evidence)
