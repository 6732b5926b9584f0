"""Pictures of a fit, in Matplotlib. Traces, densities and corner plots come from `to_arviz`.

Each function takes `ax=` and returns what it drew: the axes, and the artists by name.
"""

from jaxortho.plot._batch import batch
from jaxortho.plot._canvas import Drawn
from jaxortho.plot._checks import bland_altman, distances, normality, pairs, prior_predictive, residuals
from jaxortho.plot._surface import fit

__all__ = ["Drawn", "batch", "bland_altman", "distances", "fit", "normality", "pairs", "prior_predictive", "residuals"]
