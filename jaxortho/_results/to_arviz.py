"""A fit as ArviZ data, on ArviZ 0.x and 1.x."""

from typing import Any

import numpy as np

from jaxortho._data.dataset import Dataset
from jaxortho._data.keys import key_as_text
from jaxortho._parameters.shapes import unflatten
from jaxortho._results.draws import fitted_of
from jaxortho._results.fit import Fit
from jaxortho._results.pointwise import own_draws, pointwise
from jaxortho._results.selection import Selection
from jaxortho._runtime.engine import numerics
from jaxortho._runtime.exceptions import require, require_count

_DEFAULT_ROWS = 5000  # the same for every fit, so that any two can be compared


def to_arviz(
    fit: Fit, *, log_likelihood: bool = False, data: Dataset | None = None, rows: Any = None, draws: int | None = None
) -> Any:
    """The posterior and the sampler's statistics, as an `InferenceData` (ArviZ 0.x) or a `DataTree` (1.x).

    Args:
        log_likelihood: add each row's, or each group's, log density of y given the measured x, for `az.loo`.
        rows: which rows, or how many; by default at most 5,000, evenly spaced.
        draws: how many from each chain; all by default.
    """
    import arviz as az
    import xarray

    fitted = fitted_of(fit)
    require(fit.draws is not None, f"{fit.rule.name} gives no draws. Use NUTS, Laplace or Grid.")
    require(log_likelihood or (rows is None and data is None), "rows and data are for log_likelihood=True.")
    require_count("draws", 1 if draws is None else draws)
    values = fitted.values[:, :draws]
    estimated = {name.split("[")[0] for name in fit.names}
    posterior = {name: own for name, own in unflatten(fitted.shapes, values).items() if name in estimated}
    named = {
        "coords": {"predictor": list(fit.layout.names[:-1])},
        "dims": dict.fromkeys(("beta", "tau_beta"), ["predictor"]),
    }
    named = named if fit.model.has_slopes else {"coords": {}, "dims": {}}
    for name, keys in fit.layout.shared_keys:
        named["coords"][f"{name}_group"], named["dims"][name] = list(keys), [f"{name}_group"]
    groups = {"posterior": az.dict_to_dataset(posterior, **named)}
    if fit.stats:
        kinds = {"diverging": bool, "n_steps": int}
        stats = {name: own[:, :draws].astype(kinds.get(name, float)) for name, own in fit.stats.items()}
        groups["sample_stats"] = az.dict_to_dataset(stats)
    if log_likelihood:
        require(rows is None or not fitted.groups, "With groups, the units are whole groups. Leave out rows.")
        flat = own_draws(fit, fitted.values.size).reshape(fitted.values.shape)[:, :draws].reshape(-1, values.shape[-1])
        with numerics():
            selection = Selection(fit, data, rows, np.inf if fitted.groups else _DEFAULT_ROWS)
            found = pointwise(selection, flat)
        unit, coords = "row", {"row": found.rows}
        groups["observed_data"] = xarray.Dataset({"y": ("row", found.observed)}, coords)
        if found.group is not None:
            present = selection.data.group_keys[np.unique(selection.data.groups[0, found.rows]).astype(int)]  # type: ignore[index]
            unit, coords = "group", {"group": np.array([key_as_text(key) for key in present])}
        terms = found.terms.reshape(*values.shape[:2], -1)
        groups["log_likelihood"] = az.dict_to_dataset({"y": terms}, coords=coords, dims={"y": [unit]})
    tree = xarray.DataTree.from_dict(groups)
    return az.from_datatree(tree) if hasattr(az, "from_datatree") else tree
