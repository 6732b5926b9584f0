"""Saving and loading, and knowing a user's function again."""

import os
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.members import members_of
from jaxortho._model.user_function import UserFunction
from jaxortho._parameters.shapes import unflatten
from jaxortho._pipeline.fits import Fits
from jaxortho._planning.tracing import trace
from jaxortho._results.fit import Fit
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._storage.absent import AbsentFunction
from jaxortho._storage.archive import decode, read_archive, write_archive
from jaxortho._storage.format_1 import from_format_1
from jaxortho._storage.names import FORMAT_VERSION
from jaxortho._storage.reading import fit_from
from jaxortho._storage.writing import document_of


def save(fit: Fit | Fits, path: str | os.PathLike[str], *, rows: bool = False) -> None:
    """Write a fit or a batch. The file is replaced whole or not at all, and holds no code.

    Args:
        rows: store the data too. Checks and plots need them, and so does `fits[i]` in a batch.
    """
    require(isinstance(fit, Fit | Fits), "save takes the fit first, then the path.")
    with numerics():
        document = document_of(fit, rows) | {"values of the function": _probe(fit)}
    write_archive(Path(path).expanduser().resolve(), FORMAT_VERSION, document)


def load(path: str | os.PathLike[str], function: Callable[..., Any] | None = None, *, data: Any = None) -> Fit | Fits:
    """Read what `save` wrote.

    Args:
        function: the model's own function, for a `Curve`, `Implicit` or `Custom`. Without it the fit
            prints, but cannot predict.
        data: the rows, if they were not saved: a `Dataset`, or for a batch a list of them.
    """
    with open(Path(path).expanduser(), "rb") as file:
        try:
            version, content, arrays = read_archive(file)
            require(version <= FORMAT_VERSION, f"its format, {version}, needs a newer jaxortho")
            document = from_format_1(content, arrays) if version == 1 else decode(content, arrays)
            fit: Any = fit_from(document)
        except MemoryError:
            raise
        except Exception as error:  # one changed bit can make zipfile, NumPy or a record raise almost anything
            raise DataError(f"{os.fspath(path)} is cut off, damaged or not a saved fit: {error}.") from None
    if data is not None and isinstance(fit, Fit):
        require(isinstance(data, Dataset), "data must be a Dataset: jo.dataset(x, y, ...).")
        fit = replace(fit, data=data)
    elif data is not None:
        members = members_of(data, None, None, {})
        require(len(members) == len(fit), f"data holds {len(members)} data sets, but the batch has {len(fit)}.")
        fit = replace(fit, members=members)
    return fit if function is None else _with_function(fit, function, document["values of the function"])


def _with_function(fit: Any, function: Callable[..., Any], probe: Any) -> Fit | Fits:
    require(fit.model.starts, "A Linear fit takes no function.")
    options = {own.name: getattr(fit.model, own.name) for own in fields(fit.model) if own.name != "function"}
    fit = replace(fit, model=type(fit.model)(function, **options))
    with numerics():
        if getattr(fit, "fitted", None):
            likelihood = replace(fit.fitted.likelihood, function=_traced(fit))
            fit = replace(fit, fitted=fit.fitted._replace(likelihood=likelihood))
        elif isinstance(fit, Fits):
            fit = replace(fit, function=_traced(fit))
        same = probe is None or np.allclose(_probe(fit), probe, rtol=1e-6, atol=0, equal_nan=True)
    require(same, "This is not the function that was fitted: it gives other values.")
    return fit  # type: ignore[no-any-return]


def _traced(fit: Fit | Fits) -> UserFunction:
    return trace(fit.model, fit.layout, {name: dict(fit.catalogue.shapes)[name] for name in fit.model.starts})


def _probe(fit: Fit | Fits) -> Any:
    """The function's values at a few points, by which it is known again."""
    if not fit.model.starts:
        return None
    if isinstance(fit.model.function, AbsentFunction):
        return fit.model.function.probe
    fitted, layout = getattr(fit, "fitted", None), fit.layout
    function = fitted.likelihood.function if fitted else getattr(fit, "function", None) or _traced(fit)
    estimates = np.atleast_2d(fit.figures.estimate)
    params = function.params(unflatten(fit.catalogue.shapes, estimates[np.argmax(np.isfinite(estimates).all(1))]))
    low, high = fitted.extent if fitted else np.array([[0.3], [2.1]]) * np.ones(len(layout.names))
    rows = [low + share * (high - low) for share in (0.13, 0.57, 0.91)]
    inputs = [[row[0] if layout.scalar_x else row[: layout.p]] for row in rows]
    if not fit.model.has_surface and layout.q:
        inputs = [[*own, row[-1] if layout.scalar_y else row[layout.p :]] for own, row in zip(inputs, rows)]
    return np.array([function.call(*jax.tree.map(jax.numpy.asarray, (*own, params))) for own in inputs])
