"""Fits on disk: a NumPy `.npz` archive of plain arrays, with a JSON manifest that arranges them."""

import dataclasses
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jax
import numpy as np

from jaxortho._batch import Fits
from jaxortho._curve import Explicit, Free, Level
from jaxortho._dataset import Dataset, Layout
from jaxortho._engine import numerics
from jaxortho._errors import DataError, require
from jaxortho._fit import Fit, Fitted
from jaxortho._form import Frame, UserFunction, unflatten
from jaxortho._function import trace
from jaxortho._line import Line
from jaxortho._members import Members, members_of
from jaxortho._migration import from_format_1
from jaxortho._models import Curve, Custom, Implicit, Linear
from jaxortho._parameters import StatedPrior
from jaxortho._priors import FAMILIES, Foreign
from jaxortho._problem import Calibrated
from jaxortho._quadrature import Quadrature
from jaxortho._rules import MAP, MLE, NUTS, ODR, OLS, Grid, Laplace
from jaxortho._saved_keys import key_as_json, key_from_json
from jaxortho._summary import Catalogue, Figures, Frozen

FORMAT_VERSION = 2

# The only types that a file can name. These names and their fields are part of the format.
_RECORDS: dict[str, Any] = FAMILIES | {
    kind.__name__: kind
    for kind in (
        *(Fit, Fits, Fitted, Figures, Calibrated, Catalogue, Frame, StatedPrior, Dataset, Layout, Members),
        *(Linear, Curve, Implicit, Custom, Line, Explicit, Level, Free, UserFunction, Quadrature),
        *(NUTS, Laplace, Grid, MAP, MLE, ODR, OLS),
    )
}


_NOT_SAVED: dict[type, tuple[str, ...]] = {UserFunction: ("identity",), Fits: ("function", "device")}


class _AbsentFunction:
    """It keeps the values by which the real one is known, so that they outlast being saved again."""

    def __init__(self, probe: Any = None) -> None:
        self.probe = probe

    def __call__(self, *_: Any) -> NoReturn:
        raise DataError("The model's function is not saved. Hand it back: jo.load(path, function=f).")


class _AbsentPrior:
    def __init__(self, name: str) -> None:
        self.name = name

    def log_prob(self, value: Any) -> NoReturn:
        raise DataError(f"The prior {self.name} came from another library, and was not saved.")


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, tuple):
        return record._asdict()  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, str) or (type(value) is float and np.isfinite(value)):
        return value
    if _RECORDS.get(type(value).__name__) is type(value):
        fields = _fields(value) | dict.fromkeys(_NOT_SAVED.get(type(value), ()))
        return {"record": type(value).__name__, "fields": {name: _encode(own, arrays) for name, own in fields.items()}}
    if isinstance(value, Mapping):
        pairs = [[_encode(key, arrays), _encode(own, arrays)] for key, own in value.items()]
        return {"frozen" if isinstance(value, Frozen) else "dict": pairs}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_encode(own, arrays) for own in value]}
    if isinstance(value, Foreign) or hasattr(value, "log_prob"):
        name = (
            value.name
            if isinstance(value, _AbsentPrior)
            else repr(value if isinstance(value, Foreign) else Foreign(value))
        )
        return {"foreign" if isinstance(value, Foreign) else "absent prior": name}
    if callable(value):
        return {"function": None}
    array = np.asarray(value)
    if array.dtype.kind in "OT":
        return {"objects" if array.dtype == object else "strings": [key_as_json(own) for own in array.tolist()]}
    arrays[name := f"array{len(arrays)}"] = array
    return {"array" if isinstance(value, np.ndarray) or array.ndim else "scalar": name}


def _decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    if "record" in node:
        kind, fields = (_RECORDS[node["record"]], {name: _decode(own, arrays) for name, own in node["fields"].items()})
        return kind(fields.pop("function"), **fields) if kind in (Curve, Implicit, Custom) else kind(**fields)
    ((tag, content),) = node.items()
    readers: dict[str, Callable[[], Any]] = {
        "dict": lambda: {_decode(key, arrays): _decode(own, arrays) for key, own in content},
        "frozen": lambda: Frozen({key: _decode(own, arrays) for key, own in content}),
        "list": lambda: [_decode(own, arrays) for own in content],
        "tuple": lambda: tuple(_decode(own, arrays) for own in content),
        "foreign": lambda: Foreign(content),
        "absent prior": lambda: _AbsentPrior(content),
        "function": _AbsentFunction,
        "objects": lambda: np.fromiter(map(key_from_json, content), object, len(content)),
        "strings": lambda: np.array(content, np.dtypes.StringDType()),
        "array": lambda: arrays[content],
        "scalar": lambda: arrays[content][()],
    }
    return readers[tag]()


def save(fit: Fit | Fits, path: str | os.PathLike[str], *, rows: bool = False) -> None:
    """Write a fit or a batch. The file is replaced whole or not at all, and holds no code.

    Args:
        rows: store the data too. Checks and plots need them, and so does `fits[i]` in a batch.
    """
    require(isinstance(fit, Fit | Fits), "save takes the fit first, then the path.")
    holder = "data" if isinstance(fit, Fit) else "members"
    if rows:
        held = getattr(fit, holder)
        require(held is not None, "This fit no longer has its rows.")
        for data in [held] if isinstance(fit, Fit) else held.listed or [held.stacked]:
            plain = isinstance(data, str) or not (data.chunks or data.sd_functions)
            require(plain, "Rows from chunks, or with errors as functions, cannot be saved. Pass data= to load.")
    arrays: dict[str, Any] = {}
    with numerics():
        content = {"fit": fit if rows else dataclasses.replace(fit, **{holder: None}), "probe": _probe(fit)}  # type: ignore[arg-type]
    manifest = {"format": "jaxortho", "version": FORMAT_VERSION, "content": _encode(content, arrays)}
    target = Path(path).expanduser().resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "xb") as file:
            np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], function: Callable[..., Any] | None = None, *, data: Any = None) -> Fit | Fits:
    """Read what `save` wrote.

    Args:
        function: the model's own function, for a `Curve`, `Implicit` or `Custom`. Without it the fit
            prints, but cannot predict.
        data: the rows, if they were not saved: a `Dataset`, or for a batch a list of them.
    """
    with open(Path(path).expanduser(), "rb") as file:
        try:
            require(zipfile.is_zipfile(file), "it is not a whole archive")
            file.seek(0)
            with np.load(file, allow_pickle=False) as arrays:
                manifest = json.loads(arrays["manifest"].tobytes())
                require(manifest["format"] == "jaxortho", "another program wrote it")
                require(
                    manifest["version"] <= FORMAT_VERSION, f"its format, {manifest['version']}, needs a newer jaxortho"
                )
                content = _decode(manifest["content"], arrays)
            fit, probe = content["fit"], content["probe"]
            fit = from_format_1(fit) if manifest["version"] == 1 else fit
        except MemoryError:
            raise
        except Exception as error:  # one changed bit can make zipfile, NumPy or a record raise almost anything
            raise DataError(f"{os.fspath(path)} is cut off, damaged or not a saved fit: {error}.") from None
    if data is not None and isinstance(fit, Fit):
        require(isinstance(data, Dataset), "data must be a Dataset: jo.dataset(x, y, ...).")
        fit = dataclasses.replace(fit, data=data)
    elif data is not None:
        members = members_of(data, None, None, {})
        require(len(members) == len(fit), f"data holds {len(members)} data sets, but the batch has {len(fit)}.")
        fit = dataclasses.replace(fit, members=members)
    if function is None and not isinstance(fit.model, Linear):
        fit.model.function.probe = probe
    return fit if function is None else _with_function(fit, function, probe)


def _with_function(fit: Any, function: Callable[..., Any], probe: Any) -> Fit | Fits:
    require(not isinstance(fit.model, Linear), "A Linear fit takes no function.")
    options = _fields(fit.model) | {"function": function}
    fit = dataclasses.replace(fit, model=type(fit.model)(options.pop("function"), **options))
    with numerics():
        if getattr(fit, "fitted", None):
            form = dataclasses.replace(fit.fitted.form, function=_traced(fit))
            fit = dataclasses.replace(fit, fitted=fit.fitted._replace(form=form))
        elif isinstance(fit, Fits):
            fit = dataclasses.replace(fit, function=_traced(fit))
        same = probe is None or np.allclose(_probe(fit), probe, rtol=1e-6, atol=0, equal_nan=True)
    require(same, "This is not the function that was fitted: it gives other values.")
    return fit  # type: ignore[no-any-return]


def _traced(fit: Fit | Fits) -> UserFunction:
    return trace(fit.model, fit.layout, {name: dict(fit.catalogue.shapes)[name] for name in fit.model.starts})


def _probe(fit: Fit | Fits) -> Any:
    """The function's values at a few points, by which it is known again."""
    if isinstance(fit.model, Linear):
        return None
    if isinstance(fit.model.function, _AbsentFunction):
        return fit.model.function.probe
    fitted, layout = getattr(fit, "fitted", None), fit.layout
    function = fitted.form.function if fitted else getattr(fit, "function", None) or _traced(fit)
    estimates = np.atleast_2d(fit.figures.estimate)
    params = function.params(unflatten(fit.catalogue.shapes, estimates[np.argmax(np.isfinite(estimates).all(1))]))
    low, high = fitted.extent if fitted else np.array([[0.3], [2.1]]) * np.ones(len(layout.names))
    rows = [low + share * (high - low) for share in (0.13, 0.57, 0.91)]
    inputs = [[row[0] if layout.scalar_x else row[: layout.p]] for row in rows]
    if isinstance(fit.model, Custom) and layout.q:
        inputs = [[*own, row[-1] if layout.scalar_y else row[layout.p :]] for own, row in zip(inputs, rows)]
    return np.array([function.call(*jax.tree.map(jax.numpy.asarray, (*own, params))) for own in inputs])
