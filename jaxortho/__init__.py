"""Bayesian orthogonal-distance regression in JAX."""

from jaxortho import plot
from jaxortho._api import LogDensity, fit, fit_many, log_density
from jaxortho._data.constructors import dataset, from_chunks
from jaxortho._data.dataset import Dataset
from jaxortho._data.replicates import replicates
from jaxortho._examples import standard_example
from jaxortho._families.curve import Curve, Implicit
from jaxortho._families.custom import Custom
from jaxortho._families.linear import Linear
from jaxortho._parameters.priors import Exponential, Flat, HalfNormal, LogNormal, Normal, SinhNormal, StudentT, Uniform
from jaxortho._pipeline.fits import Fits
from jaxortho._readings.options import Above, Asymmetric, Below, Shared
from jaxortho._results.checks import distances, normality, true_points
from jaxortho._results.compare import compare
from jaxortho._results.derive import derive
from jaxortho._results.fit import Fit
from jaxortho._results.predict_x import predict_x
from jaxortho._results.predict_y import predict
from jaxortho._results.prediction import Prediction
from jaxortho._results.prior_predictive import prior_predictive
from jaxortho._results.spec import spec
from jaxortho._results.to_arviz import to_arviz
from jaxortho._rules.grid import Grid
from jaxortho._rules.laplace import Laplace
from jaxortho._rules.least_squares import ODR, OLS
from jaxortho._rules.maximum import MAP, MLE
from jaxortho._rules.nuts import NUTS
from jaxortho._runtime.exceptions import DataError, FitWarning
from jaxortho._runtime.xla import enable_cache
from jaxortho._storage.files import load, save

__all__ = [
    "dataset", "from_chunks", "replicates", "Dataset", "standard_example",
    "Asymmetric", "Shared", "Above", "Below",
    "Linear", "Curve", "Implicit", "Custom",
    "NUTS", "Laplace", "Grid", "MAP", "MLE", "ODR", "OLS",
    "Normal", "HalfNormal", "StudentT", "LogNormal", "SinhNormal", "Exponential", "Uniform", "Flat",
    "fit", "fit_many", "log_density", "enable_cache", "Fit", "Fits", "LogDensity",
    "predict", "predict_x", "Prediction", "true_points", "distances", "normality", "prior_predictive",
    "derive", "compare", "spec", "to_arviz", "save", "load", "plot", "DataError", "FitWarning",
]  # fmt: skip
