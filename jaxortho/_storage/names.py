"""The saved format's names. On the left of each table is the name in a file, and on the right the code's own.

A rename in the code changes only the right. A change on the left needs a new FORMAT_VERSION and a step that upgrades
the last. docs/architecture.md says what the parts hold.
"""

from typing import Any

from jaxortho._families.curve import Curve, Implicit
from jaxortho._families.custom import Custom
from jaxortho._families.linear import Linear
from jaxortho._model.curve import CurveSurface
from jaxortho._model.custom import CustomLikelihood
from jaxortho._model.implicit import ImplicitSurface
from jaxortho._model.line import LineSurface
from jaxortho._rules.grid import Grid
from jaxortho._rules.laplace import Laplace
from jaxortho._rules.least_squares import ODR, OLS
from jaxortho._rules.maximum import MAP, MLE
from jaxortho._rules.nuts import NUTS

FORMAT_VERSION = 2

MODELS: dict[str, Any] = {"Linear": Linear, "Curve": Curve, "Implicit": Implicit, "Custom": Custom}
RULES: dict[str, Any] = {"NUTS": NUTS, "Laplace": Laplace, "Grid": Grid, "MAP": MAP, "MLE": MLE, "ODR": ODR, "OLS": OLS}
LIKELIHOODS: dict[str, Any] = {
    "Linear": LineSurface,
    "Curve": CurveSurface,
    "Implicit": ImplicitSurface,
    "Custom": CustomLikelihood,
}

COLUMNS = {
    "names": "names",
    "predictors": "p",
    "x is a vector": "scalar_x",
    "y is a vector": "scalar_y",
    "named": "named",
    "units": "units",
    "keys of shared errors": "shared_keys",
}
DATA = {
    "values": "parts",
    "errors": "sd",
    "corr": "corr",
    "cov": "cov",
    "counts": "counts",
    "y_limit": "y_limit",
    "missing": "missing",
    "plus bars": "plus",
    "x_limit": "x_limit",
    "err_dof": "dof",
    "means of repeats": "repeated",
    "cuts": "cuts",
    "widths of cuts": "cut_widths",
    "groups of shared errors": "shared_groups",
    "row_cov": "row_cov",
    "groups": "groups",
    "keys of groups": "group_keys",
}
RESULTS = {
    "estimate": "estimate",
    "stderr": "stderr",
    "cov": "cov",
    "degrees of freedom": "freedom",
    "quantiles": "quantiles",
    "draws": "draws",
    "bounds": "bounds",
    "mean": "mean",
}
STATUS = {"code": "code", "message": "message"}
CALIBRATION = {
    "shift": "shift",
    "widening": "widening",
    "method": "method",
    "findings": "findings",
    "uneven scatter": "uneven",
}
PARAMETERS = {"shapes": "shapes", "estimated": "estimated"}
STANDARDISATION = {"centre": "centre", "spread": "spread", "scatter units": "metric"}
PRIOR_AS_USED = {"name": "name", "shape": "shape", "element": "element", "lower": "lower", "upper": "upper"}
FUNCTION = {"label": "label", "parameters": "names", "takes a dict": "as_dict"}
FOR_PREDICTION = {
    "shapes": "shapes",
    "values": "values",
    "cov of values": "value_cov",
    "uncalibrated values": "uncalibrated",
    "unsampled root": "unsampled",
    "total count": "total",
    "rows": "rows",
    "has limits": "limits",
    "limits and dropped rows": "tally",
    "cov of columns": "cov",
    "example errors": "errors",
    "their bins' edges": "edges",
    "extent": "extent",
    "example offsets": "offsets",
    "how rows were measured": "measuring",
}
READINGS = {
    "shared errors": "shared",
    "fitted bars": "estimated",
    "shared errors act through y": "through_y",
    "rough": "rough",
    "blanks": "blanks",
    "row_cov": "linked",
    "groups": "grouped",
}
CATEGORY = {"name": "name", "first column": "first", "levels": "levels"}
GROUPS = {"keys": "keys", "counts": "counts"}
SITES = {"slope": "pull", "its change with the location": "lean", "precision": "precision"}
REFERENCE = {"location": "location", "sigma squared": "scatter", "loss of precision": "gain"}
