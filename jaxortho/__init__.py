"""Bayesian orthogonal-distance regression in JAX."""

from jaxortho._api import LogDensity, fit, fit_many, log_density
from jaxortho._batch import Fits
from jaxortho._dataset import Dataset
from jaxortho._engine import enable_cache
from jaxortho._errors import DataError, FitWarning
from jaxortho._examples import standard_example
from jaxortho._fit import Fit
from jaxortho._models import Curve, Custom, Implicit, Linear
from jaxortho._priors import Exponential, Flat, HalfNormal, LogNormal, Normal, StudentT, Uniform
from jaxortho._rules import MAP, MLE, NUTS, ODR, OLS, Grid, Laplace
from jaxortho._sources import dataset, from_chunks
