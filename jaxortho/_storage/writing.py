"""From a fit to its document: a tree of plain values in the saved format's terms."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from jaxortho._data.dataset import Dataset, Layout
from jaxortho._data.members import Members
from jaxortho._parameters.priors import FAMILIES, Foreign
from jaxortho._pipeline.fits import Fits
from jaxortho._results.fit import Fit, Fitted, FittedGroups
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._storage.absent import AbsentPrior
from jaxortho._storage.names import (
    CALIBRATION,
    CATEGORY,
    COLUMNS,
    DATA,
    FOR_PREDICTION,
    FUNCTION,
    GROUPS,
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


def _part(record: Any, names: Mapping[str, str]) -> dict[str, Any]:
    return {saved: getattr(record, own) for saved, own in names.items()}


def document_of(fit: Fit | Fits, rows: bool) -> dict[str, Any]:
    model, rule = _with_options(fit.model, MODELS), _with_options(fit.rule, RULES)
    model["options"].pop("function", None)
    if priors := fit.model.priors:
        model["options"]["priors"] = {name: _prior(own) for name, own in priors.items()}
    document = {
        "model": model,
        "rule": rule,
        "seed": fit.seed,
        "columns": _columns(fit.layout),
        "parameters": _part(fit.catalogue, PARAMETERS),
        "results": _part(fit.figures, RESULTS),
        "status": _part(fit.figures.status, STATUS),
        "calibration": _part(fit.figures.calibrated, CALIBRATION),
        "diagnostics": fit.diagnostics,
    }
    if isinstance(fit, Fits):
        return document | {"keys": fit.keys, "data": _members(fit.members) if rows else None}
    document |= {"sampler statistics": fit.stats, "data": _data(fit.data) if rows else None}
    return document | {"for prediction": fit.fitted and _fitted(fit.fitted)}


def _columns(layout: Layout) -> dict[str, Any]:
    return _part(layout, COLUMNS) | {"categories": [_part(own, CATEGORY) for own in layout.categories]}


def _groups(groups: FittedGroups) -> dict[str, Any]:
    return _part(groups, GROUPS) | {
        "located parameters": groups.varying.located,
        "effects": groups.varying.effects,
        "likelihoods": groups.sites and _part(groups.sites, SITES),
        "found at": groups.reference and _part(groups.reference, REFERENCE),
    }


def _with_options(stated: Any, known: Mapping[str, type]) -> dict[str, Any]:
    """A model or a rule, as the user would write it."""
    name = type(stated).__name__
    require(known.get(name) is type(stated), f"{name} is not the library's own, so a file cannot name it. Use pickle.")
    return {"name": name, "options": {own.name: getattr(stated, own.name) for own in fields(stated)}}


def _prior(prior: Any) -> Any:
    if isinstance(prior, list | tuple):
        return type(prior)(map(_prior, prior))
    if FAMILIES.get(type(prior).__name__) is type(prior):
        return {"family": type(prior).__name__, "parameters": prior.parameters}
    if prior is None:
        return None
    if isinstance(prior, AbsentPrior):
        return {"family": None, "name": prior.name}
    return {"family": None, "name": repr(prior if isinstance(prior, Foreign) else Foreign(prior))}


def _data(data: Dataset | None) -> dict[str, Any]:
    if data is None:
        raise DataError("This fit no longer has its rows.")
    plain = not (data.chunks or data.sd_functions)
    require(plain, "Rows from chunks, or with errors as functions, cannot be saved. Pass data= to load.")
    return _part(data, DATA) | {"columns": _columns(data.layout), "shared": data.shared}


def _members(members: Members | None) -> Any:
    """All in one, or a list in which a message stands for unreadable data."""
    if members and members.listed:
        return [own if isinstance(own, str) else _data(own) for own in members.listed]
    return _data(members.stacked if members else None)


def _fitted(fitted: Fitted) -> dict[str, Any]:
    likelihood: Any = fitted.likelihood
    likelihood = {
        "noisy predictors": likelihood.noisy,
        "scatter": likelihood.noise.scatter,
        "outliers": likelihood.noise.has_outliers,
        "gaussians": likelihood.population.components,
        "integrated": likelihood.population.integrated
        and ("profile" if likelihood.population.maximised else "marginal"),
        "readings": _part(likelihood.readings, READINGS)
        | {"pieces": likelihood.readings.pieces, "cuts": likelihood.readings.cuts},
        "quadrature": tuple(getattr(likelihood, "quadrature", ())),
        "function": likelihood.user_function and _part(likelihood.user_function, FUNCTION),
    }
    return _part(fitted, FOR_PREDICTION) | {
        "likelihood": likelihood,
        "groups": fitted.groups and _groups(fitted.groups),
        "standardisation": _part(fitted.frame, STANDARDISATION),
        "priors": [_part(own, PRIOR_AS_USED) | {"prior": _prior(own.prior)} for own in fitted.priors],
    }
