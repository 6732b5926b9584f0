"""Fits that an earlier release saved, brought to today's form with their figures unchanged."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxortho._form import places
from jaxortho._problem import Calibrated, Method


def from_format_1(fit: Any) -> Any:
    """Format 1 had no calibration. It corrected some lines for their bars, and kept only that shift's size."""
    estimates = np.atleast_2d(fit.figures.estimate)
    done = Calibrated.blank(*estimates.shape)
    corrected = np.atleast_1d(fit.diagnostics.get("population_bias", 0.0)) + np.zeros(len(estimates)) > 0
    done.method[corrected], done.shift[corrected], done.widening[corrected] = Method.EARLIER.value, np.nan, np.nan
    if fit.figures.estimate.ndim == 1:
        done = jax.tree.map(lambda array: array[0], done)
    rule = replace(fit.rule, calibrate=False) if hasattr(fit.rule, "calibrate") else fit.rule
    return replace(fit, figures=fit.figures._replace(calibrated=done), rule=rule)


def with_figures_of(summary: Any, again: Any) -> Any:
    """A batch's member as it is fitted `again` today, moved and stretched onto the `summary` that the batch holds."""
    fitted, estimated, stored = again.fitted, list(again.catalogue.estimated), summary.figures
    cov = np.cov(fitted.values.reshape(-1, fitted.values.shape[-1]).T) if fitted.value_cov is None else fitted.value_cov
    # The hidden parameters, such as a line's height, go along by their regression on the reported ones.
    along = cov[:, estimated] @ np.linalg.inv(cov[np.ix_(estimated, estimated)])
    stretch = np.linalg.cholesky(stored.cov) @ np.linalg.inv(np.linalg.cholesky(again.cov)) - np.eye(len(estimated))
    away = fitted.values[..., estimated] - again.figures.estimate[estimated]
    values = fitted.values + (away @ stretch.T + (stored.estimate - again.figures.estimate)[estimated]) @ along.T
    if fitted.value_cov is not None:
        whole = np.eye(len(cov)) + along @ stretch @ np.eye(len(cov))[estimated]
        return replace(again, figures=stored, fitted=fitted._replace(values=values, value_cov=whole @ cov @ whole.T))
    sigma = places(fitted.shapes)["sigma"]
    values[..., sigma] = abs(values[..., sigma])
    figures = stored._replace(draws=values[..., : len(stored.estimate)])
    return replace(again, figures=figures, fitted=fitted._replace(values=values, uncalibrated=fitted.values))
