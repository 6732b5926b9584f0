"""Members of a batch that an earlier release fitted and corrected in its own way."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxortho._parameters.shapes import places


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
