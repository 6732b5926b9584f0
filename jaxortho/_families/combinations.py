"""The ways of measuring that cannot be combined. docs/measurements.md lists them."""

from jaxortho._model.noise import Noise
from jaxortho._planning.request import Request, stated_components
from jaxortho._runtime.exceptions import require


def refuse_combinations(request: Request, noise: Noise) -> None:
    data, model, needs, *_ = request
    layout = data.layout
    of_population = {"x_limit": data.x_limit, "selection": data.cuts, 'missing="model"': data.missing == "model"}
    for name in (name for name, given in of_population.items() if given):
        require(not needs.distances, f"{needs.name} takes no {name}. Use MLE or NUTS.")
        require(layout.q, f"An implicit model has no population, so it takes no {name}.")
    correlated = data.cov is not None or any(column in data.x_limit for pair in data.corr for column in pair)
    require(model.has_slopes or not (data.x_limit and correlated), "On a curve, x_limit cannot go with corr or cov.")
    if not data.row_cov:
        return
    not_gaussian = of_population | {
        "y_limit": data.y_limit is not None,
        "Asymmetric": data.plus,
        "err_dof or replicates": data.dof,
        "counts": data.counts is not None,
        "a relative Shared": any(own.relative for own in data.shared),
        "outliers": noise.heavy_tails,
        "a mixture for the population": (stated_components(model) or 1) > 1,
        "several responses": layout.q > 1,
        "an implicit model, except under ODR": not (layout.q or needs.distances),
        "a flat population under orthogonal scatter": model.population == "flat" and noise.scatter == "orthogonal",
    }
    for name, given in not_gaussian.items():
        require(not given, f"row_cov cannot be combined with {name}. Errors that are given as shared= can.")


def refuse_with_groups(request: Request) -> None:
    data, model, needs, *_ = request
    if data.groups is None:
        require(model.vary is None, "vary needs groups=, the key of each row's group.")
        return
    require(data.layout.q, "An implicit model takes no groups.")
    require(not data.row_cov, "groups cannot be combined with row_cov. Errors that are given as shared= can.")
    require(not (needs.own_values or needs.exact_x), f"{needs.name} takes no groups. Use MLE or NUTS.")
    choose = "Say which parameters vary between groups, as in Curve(..., vary=names), or vary=() for none."
    require(model.has_slopes or model.vary is not None, choose)
    one_surface = "Use MLE or NUTS, or vary=() for one surface whose errors allow for the groups."
    require(not (needs.distances and model.varying_names), f"Under {needs.name} nothing varies by group. {one_surface}")
