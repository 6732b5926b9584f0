"""Bayesian orthogonal-distance regression in JAX."""

from jaxortho import plot
from jaxortho._api import LogDensity, fit, fit_many, log_density
from jaxortho._arviz import to_arviz
from jaxortho._batch import Fits
from jaxortho._checks import distances, normality, prior_predictive, true_points
from jaxortho._dataset import Dataset
from jaxortho._engine import enable_cache
from jaxortho._errors import DataError, FitWarning
from jaxortho._examples import standard_example
from jaxortho._fit import Fit
from jaxortho._models import Curve, Custom, Implicit, Linear
from jaxortho._predict import predict, predict_x
from jaxortho._prediction import Prediction
from jaxortho._priors import Exponential, Flat, HalfNormal, LogNormal, Normal, StudentT, Uniform
from jaxortho._rules import MAP, MLE, NUTS, ODR, OLS, Grid, Laplace
from jaxortho._sources import dataset, from_chunks
from jaxortho._spec import spec
from jaxortho._storage import load, save

__all__ = [
    "dataset", "from_chunks", "Dataset", "standard_example",
    "Linear", "Curve", "Implicit", "Custom",
    "NUTS", "Laplace", "Grid", "MAP", "MLE", "ODR", "OLS",
    "Normal", "HalfNormal", "StudentT", "LogNormal", "Exponential", "Uniform", "Flat",
    "fit", "fit_many", "log_density", "enable_cache", "Fit", "Fits", "LogDensity",
    "predict", "predict_x", "Prediction", "true_points", "distances", "normality", "prior_predictive",
    "spec", "to_arviz", "save", "load", "plot", "DataError", "FitWarning",
]  # fmt: skip
