"""From a document of today's format to its fit. A user's function is absent until it is handed back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxortho._data.dataset import Category, Dataset, Layout
from jaxortho._data.detail import Effect
from jaxortho._data.frame import Frame
from jaxortho._data.members import Members
from jaxortho._model.noise import built_in_noise
from jaxortho._model.population import IntegratedPopulation, population_with
from jaxortho._model.quadrature import Quadrature
from jaxortho._model.readings import Readings, Slots
from jaxortho._model.sites import Reference, Sites
from jaxortho._model.user_function import UserFunction
from jaxortho._model.varying import Element, Varying
from jaxortho._parameters.priors import FAMILIES, Foreign
from jaxortho._parameters.stated import StatedPrior
from jaxortho._pipeline.fits import Fits
from jaxortho._results.figures import Calibrated, Catalogue, Figures
from jaxortho._results.fit import Fit, Fitted, FittedGroups
from jaxortho._results.summary import Frozen
from jaxortho._runtime.status import Status
from jaxortho._storage.absent import AbsentFunction, AbsentPrior
from jaxortho._storage.names import (
    CALIBRATION,
    CATEGORY,
    COLUMNS,
    DATA,
    FOR_PREDICTION,
    FUNCTION,
    GROUPS,
    LIKELIHOODS,
    MODELS,
    PARAMETERS,
    PRIOR_AS_USED,
    READINGS,
    REFERENCE,
    RESULTS,
    RULES,
    SITES,
    STANDARDISATION,
    STATUS,
)


def _record(kind: Any, part: Mapping[str, Any], names: Mapping[str, str], **others: Any) -> Any:
    return kind(**{own: part[saved] for saved, own in names.items()}, **others)


def fit_from(document: Mapping[str, Any]) -> Fit | Fits:
    status, calibrated = (
        _record(Status, document["status"], STATUS),
        _record(Calibrated, document["calibration"], CALIBRATION),
    )
    figures = _record(Figures, document["results"], RESULTS, status=status, calibrated=calibrated)
    catalogue, layout = (_record(Catalogue, document["parameters"], PARAMETERS), _layout(document["columns"]))
    model = _model(document["model"], document["values of the function"])
    rule = RULES[document["rule"]["name"]](**document["rule"]["options"])
    summary = figures, catalogue, Frozen(document["diagnostics"]), layout, model, rule, document["seed"]
    data = document["data"]
    if "keys" in document:
        return Fits(*summary, document["keys"], data and _members(document["keys"], data))
    fitted, stats = document["for prediction"], document["sampler statistics"]
    fitted = fitted and _fitted(fitted, document["model"]["name"], layout)
    return Fit(*summary, fitted, stats and Frozen(stats), data and _data(data))


def _layout(saved: Mapping[str, Any]) -> Any:
    categories = tuple(_record(Category, own, CATEGORY) for own in saved["categories"])
    return _record(Layout, saved, COLUMNS, categories=categories)


def _groups(saved: Mapping[str, Any], is_line: bool) -> Any:
    varying = Varying(saved["located parameters"], tuple(Element(*own) for own in saved["effects"]), is_line)
    sites = saved["likelihoods"] and _record(Sites, saved["likelihoods"], SITES)
    reference = saved["found at"] and _record(Reference, saved["found at"], REFERENCE)
    return _record(FittedGroups, saved, GROUPS, varying=varying, sites=sites, reference=reference)


def _model(saved: Mapping[str, Any], probe: Any) -> Any:
    options = dict(saved["options"])
    if options["priors"]:
        options["priors"] = {name: _prior(own, AbsentPrior) for name, own in options["priors"].items()}
    function = [AbsentFunction(probe)] if "start" in options else []
    return MODELS[saved["name"]](*function, **options)


def _prior(saved: Any, foreign: Callable[[str], Any]) -> Any:
    if isinstance(saved, list | tuple):
        return type(saved)(_prior(own, foreign) for own in saved)
    if saved is None:
        return None
    return FAMILIES[saved["family"]](*saved["parameters"]) if saved["family"] else foreign(saved["name"])


def _data(saved: Mapping[str, Any]) -> Any:
    shared = {Effect(*key): own for key, own in saved["shared"].items()}
    return _record(Dataset, saved, DATA, shared=shared, layout=_layout(saved["columns"]))


def _members(keys: np.ndarray, saved: Any) -> Members:
    if isinstance(saved, list):
        return Members(keys, listed=[own if isinstance(own, str) else _data(own) for own in saved])
    return Members(keys, stacked=_data(saved))


def _fitted(saved: Mapping[str, Any], family: str, layout: Layout) -> Any:
    priors = tuple(
        _record(StatedPrior, own, PRIOR_AS_USED, prior=_prior(own["prior"], Foreign)) for own in saved["priors"]
    )
    frame, likelihood = (
        _record(Frame, saved["standardisation"], STANDARDISATION),
        _likelihood(saved["likelihood"], family, layout),
    )
    groups = saved["groups"] and _groups(saved["groups"], family == "Linear")
    return _record(Fitted, saved, FOR_PREDICTION, likelihood=likelihood, frame=frame, priors=priors, groups=groups)


def _likelihood(saved: Mapping[str, Any], family: str, layout: Layout) -> Any:
    parts = {"noise": built_in_noise(saved["scatter"], saved["outliers"]), "noisy": saved["noisy predictors"]}
    parts["population"] = population_with(saved["gaussians"])
    slots = {name: tuple(Slots(*own) for own in saved["readings"][name]) for name in ("pieces", "cuts")}
    parts["readings"] = _record(Readings, saved["readings"], READINGS, **slots)
    if saved["integrated"]:
        parts["population"] = IntegratedPopulation(maximised=saved["integrated"] == "profile")
    if saved["quadrature"]:
        parts["quadrature"] = Quadrature(*saved["quadrature"])
    if saved["function"]:
        absent = {"call": AbsentFunction(), "identity": None, "scalar_x": layout.scalar_x, "scalar_y": layout.scalar_y}
        parts["function"] = _record(UserFunction, saved["function"], FUNCTION, **absent)
    return LIKELIHOODS[family](p=layout.p, q=layout.q, **parts)
