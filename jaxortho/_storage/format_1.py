"""From format 1 to a document of format 2, with every figure unchanged.

Format 1 held the records of its release by their names. Here they are read as dicts, and no class of today's is used.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxortho._results.figures import no_sentences
from jaxortho._runtime.array_types import Array
from jaxortho._runtime.status import Code
from jaxortho._storage.archive import decode


def from_format_1(node: Any, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    content = decode(node, arrays, _old_node)
    fit, figures = content["fit"], content["fit"]["figures"]
    model, rule = _stated(fit["model"]), _stated(fit["rule"])
    model["options"].pop("function", None)
    if rule["name"] not in ("Grid", "OLS"):
        rule["options"]["calibrate"] = False
    results = _kept(figures, "estimate", "stderr", "cov", "quantiles", "draws")
    document = {
        "model": model,
        "rule": rule,
        "columns": _columns(fit["layout"]),
        "parameters": _kept(fit["catalogue"], "shapes", "estimated"),
        "results": results | {"degrees of freedom": figures["freedom"], "bounds": None, "mean": None},
        "status": {"code": np.vectorize(_code, [int])(figures["trouble"])[()], "message": figures["trouble"]},
        "calibration": _calibration(figures["estimate"], fit["diagnostics"]),
        "values of the function": content["probe"],
    } | _kept(fit, "seed", "diagnostics")
    if fit["record"] == "Fits":
        return document | {"keys": fit["keys"], "data": fit["members"] and _members(fit["members"])}
    document |= {"sampler statistics": fit["stats"], "data": fit["data"] and _data(fit["data"])}
    return document | {"for prediction": fit["fitted"] and _fitted(fit["fitted"])}


def _old_node(node: dict[str, Any], inner: Callable[[Any], Any]) -> Any:
    if "record" in node:
        found = {name: inner(own) for name, own in node["fields"].items()}
        if node["record"] in ("Normal", "HalfNormal", "StudentT", "LogNormal", "Exponential", "Uniform", "Flat"):
            return {"family": node["record"], "parameters": tuple(found.values())}
        return found | {"record": node["record"]}
    ((tag, content),) = node.items()
    if tag == "frozen":
        return inner({"dict": content})
    return {
        "function": None,
        "foreign": {"family": None, "name": content},
        "absent prior": {"family": None, "name": content},
    }[tag]


def _kept(record: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: record[name] for name in names}


def _stated(record: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": record["record"], "options": {name: own for name, own in record.items() if name != "record"}}


def _code(message: str) -> int:
    """Format 1 held no codes."""
    return Code.OK if not message else Code.NOT_IDENTIFIED if message.startswith("Not identified") else Code.UNKNOWN


def _calibration(estimate: Array, diagnostics: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 had none. It corrected some lines for their bars, and kept only that shift's size."""
    corrected = np.zeros(estimate.shape[:-1]) + diagnostics.get("population_bias", 0.0) > 0
    unknown = np.where(corrected[..., None], np.nan, np.zeros(estimate.shape))
    return {
        "shift": unknown,
        "widening": unknown + 1,
        "method": np.where(corrected, "earlier release", "").astype(object)[()],
        "findings": no_sentences(len(estimate)) if estimate.ndim == 2 else (),
        "uneven scatter": np.zeros_like(corrected)[()],
    }


def _columns(layout: Mapping[str, Any]) -> dict[str, Any]:
    vectors = {"x is a vector": layout["scalar_x"], "y is a vector": layout["scalar_y"]}
    lacking = {"keys of shared errors": (), "categories": ()}
    return _kept(layout, "names", "named", "units") | {"predictors": layout["p"]} | lacking | vectors


def _data(data: Mapping[str, Any]) -> dict[str, Any]:
    renamed = {"columns": _columns(data["layout"]), "values": data["parts"], "errors": data["sd"]}
    later = "plus bars", "x_limit", "err_dof", "cuts", "widths of cuts", "shared", "groups of shared errors", "row_cov"
    lacking: dict[str, Any] = {name: {} for name in later} | {
        "means of repeats": (),
        "groups": None,
        "keys of groups": None,
    }
    return _kept(data, "corr", "cov", "counts", "y_limit", "missing") | renamed | lacking


def _members(members: Mapping[str, Any]) -> Any:
    if members["stacked"]:
        return _data(members["stacked"])
    return [own if isinstance(own, str) else _data(own) for own in members["listed"]]


def _fitted(fitted: Mapping[str, Any]) -> dict[str, Any]:
    old, frame = fitted["form"], fitted["frame"]
    function, quadrature = old.get("function"), old.get("quadrature")
    likelihood = _kept(old, "scatter", "outliers") | {
        "noisy predictors": old["noisy"],
        "gaussians": old["components"],
        "readings": dict.fromkeys(("shared errors", "fitted bars", "pieces", "cuts"), ())
        | dict.fromkeys(("shared errors act through y", "rough", "blanks", "row_cov", "groups"), False),
        "integrated": old.get("integrated"),
        "quadrature": quadrature and (quadrature["searches"], quadrature["points"]),
        "function": function
        and {"label": function["label"], "parameters": function["names"], "takes a dict": function["as_dict"]},
    }
    return (
        _kept(fitted, "shapes", "values", "rows", "extent", "priors")
        | {
            "likelihood": likelihood,
            "standardisation": _kept(frame, "centre", "spread") | {"scatter units": frame["metric"]},
            "cov of values": fitted["value_cov"],
            "uncalibrated values": None,
            "unsampled root": None,
            "example offsets": None,
            "groups": None,
            "how rows were measured": (),
            "total count": fitted["total"],
            "has limits": fitted["limits"],
            "limits and dropped rows": (0, 0, 0),
            "cov of columns": fitted["cov"],
        }
        | _example_errors(fitted["errors"], fitted["edges"], fitted["extent"][:, 0])
    )


def _example_errors(errors: Array, edges: Array, ends: Array) -> dict[str, Any]:
    """Neighbouring bins did not blend. They still do not once each has a copy of no width on either side."""
    if len(edges):
        errors, edges = np.repeat(errors, 3, 0), np.r_[ends[0], np.repeat(edges, 3), ends[1]]
    return {"example errors": errors, "their bins' edges": edges}
