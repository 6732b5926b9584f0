"""Each group's own parameters, after a fit."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from jaxortho._data.columns import Columns
from jaxortho._data.keys import key_as_text, key_columns, keys_and_codes, tidy_labels
from jaxortho._model.sites import GroupGaussian, Sites
from jaxortho._model.varying import ROOT
from jaxortho._parameters.shapes import Values, places, unflatten
from jaxortho._results.draws import DEFAULT_PAIRS, by_name, central, fitted_of, parameter_draws
from jaxortho._results.fit import Fit, Fitted, FittedGroups
from jaxortho._results.given_x import stratified_normal
from jaxortho._results.prediction import mixture_interval
from jaxortho._results.summary import Frozen
from jaxortho._results.tables import by_key, rounded_table
from jaxortho._runtime.array_types import Floats, Indices, ParameterDraws
from jaxortho._runtime.arrays import diagonal, outer
from jaxortho._runtime.exceptions import DataError, require

NEW = -1  # in the place of a group's number


def _flat(fitted: Fitted, values: Values, lead: tuple[int, ...]) -> Floats:
    parts = [np.broadcast_to(values[name], (*lead, *shape)).reshape(*lead, -1) for name, shape in fitted.shapes]
    return np.concatenate(parts, -1)


def _given_scores(fitted: Fitted, draws: ParameterDraws, numbers: Any, scores: Floats) -> Values:
    """(draws, groups, ...), at standard normal `scores` (effects, ...) of these groups' own distributions."""
    assert fitted.groups and fitted.groups.sites and fitted.groups.reference
    varying, values = fitted.groups.varying, by_name(fitted, draws[:, None])
    sites = Sites(*(own[..., numbers] for own in fitted.groups.sites))
    gaussian = GroupGaussian(varying, sites, fitted.groups.reference, values, (len(draws), 1))
    return varying.with_effects(values, gaussian.effects(list(scores)), fitted.frame)


def draws_in_group(fitted: Fitted, draws: ParameterDraws, number: int, seed: int = 0) -> Floats:
    """The parameters of one group, or of a NEW one, for each of the common ones' `draws`."""
    if not (fitted.groups and fitted.groups.sites):
        return draws
    varying, rng = fitted.groups.varying, np.random.default_rng([seed, number + 1])
    scores = stratified_normal(rng, (len(draws), len(varying.effects)))
    if number != NEW:
        return _flat(fitted, _given_scores(fitted, draws, [number], scores.T[..., None]), (len(draws), 1))[:, 0]
    values, size = by_name(fitted, draws), len(varying.of_surface)
    effects = (values[ROOT][:, :size] @ scores[..., None])[..., 0]
    # A new row's own x is all that tells of its group's mean, so that spread joins the population's.
    wider = _widened(values, values[ROOT][:, size:]) if len(varying.effects) > size else {}
    return _flat(fitted, varying.with_effects(values, list(effects.T), fitted.frame) | wider, (len(draws),))


def _widened(values: Values, root: Floats) -> Values:
    """The population's covariance, plus root @ root'."""
    sd, below = values["x_sd"], np.tril_indices(root.shape[1], -1)
    own = np.zeros((*sd.shape, sd.shape[-1])) + np.eye(sd.shape[-1])
    own[..., *below] = values.get("x_mixing", 0.0)
    own *= (sd / np.linalg.norm(own, axis=-1))[..., None]
    cov = own @ own.mT + (root @ root.mT).reshape(len(root), *[1] * (sd.ndim - 2), *own.shape[-2:])
    sd = np.sqrt(diagonal(cov))
    lower = np.linalg.cholesky(cov / outer(sd, sd))
    return {"x_sd": sd, "x_mixing": (lower / diagonal(lower)[..., None])[..., *below]}


def rows_by_group(fit: Fit, group: Any, table: Any, rows: int) -> Iterator[tuple[int, Indices]]:
    """Each group's number, with its rows. `group` is None, a key, or as `groups` for each row."""
    groups, columns = fitted_of(fit).groups, None if table is None else Columns(table)
    if group is None:
        yield NEW, np.arange(rows)
        return
    if groups is None:
        raise DataError("group is given, but in this fit nothing varies between groups.")
    is_name = isinstance(group, str) and columns is not None and group in columns.names
    keys: Any = [group]
    codes: Floats = np.zeros(rows)
    if is_name or (hasattr(group, "__len__") and not isinstance(group, str | bytes | tuple)):
        keys, codes = keys_and_codes(
            [tidy_labels(own) for own in key_columns(group, columns, "group").values()], "group"
        )  # type: ignore[assignment]
        require(codes.shape == (rows,), f"group has shape {codes.shape}; give one key, or one for each of {rows} rows.")
    numbers = groups.numbers_of(keys)
    unknown = [key_as_text(key) for key, number in zip(keys, numbers) if number == NEW]
    require(not unknown, f"group {unknown[:5]} was not fitted. For a new group, pass None.")
    by_row = np.append(numbers, NEW)[np.nan_to_num(codes, nan=-1).astype(int)]
    order = np.argsort(by_row, kind="stable")
    found, starts = np.unique(by_row[order], return_index=True)
    yield from zip(found.tolist(), np.split(order, starts[1:]))


class Groups:
    """Each group's own surface, drawn towards the common one. Arrays lead with the groups, in the order of `keys`."""

    def __init__(self, fit: Fit, groups: FittedGroups) -> None:
        self._fit, self.keys, self.counts = fit, groups.keys, groups.counts
        names = tuple(fit.model.starts) or ("beta", "intercept")
        self._shapes = tuple(item for item in fit.catalogue.shapes if item[0] in names)
        self._size, self._effects = (
            list(places(self._shapes).values())[-1].stop,
            len(groups.varying.effects) * bool(groups.sites),
        )

    def __len__(self) -> int:
        return len(self.keys)

    def _values(self, draws: ParameterDraws, scores: Floats) -> Floats:
        fitted, lead = fitted_of(self._fit), (len(draws), len(self))
        values = _given_scores(fitted, draws, slice(None), scores) if self._effects else by_name(fitted, draws[:, None])
        return _flat(fitted._replace(shapes=self._shapes), values, lead)

    @cached_property
    def _gaussians(self) -> tuple[Floats, Floats, Floats]:
        """Means and standard deviations, (draws, groups, elements), and a draw from each."""
        count = int(np.clip(DEFAULT_PAIRS // 4 // (len(self) * (self._size + self._effects**2)), 100, 1000))
        draws, rng = parameter_draws(self._fit, count), np.random.default_rng(self._fit.seed)
        means = self._values(draws, np.zeros(self._effects))
        variances = sum((np.square(self._values(draws, own) - means) for own in np.eye(self._effects)), 0 * means)
        return means, np.sqrt(variances), self._values(draws, rng.standard_normal((self._effects, count, len(self))))

    def _named(self, own: Floats, common: Floats) -> Frozen:
        """What does not vary has the fit's own figure."""
        return Frozen(unflatten(self._shapes, np.where(self._gaussians[1].any((0, 1)), own, common[: self._size])))

    @property
    def estimate(self) -> Frozen:
        """The posterior mean, or under a point rule the best prediction at its optimum."""
        at_optimum = self._fit.draws is None
        means = (
            self._values(central(fitted_of(self._fit))[None], np.zeros(self._effects))
            if at_optimum
            else self._gaussians[0]
        )
        return self._named(means.mean(0), self._fit.figures.estimate)

    @property
    def stderr(self) -> Frozen:
        means, sds, _ = self._gaussians
        return self._named(np.sqrt(means.var(0) + np.square(sds).mean(0)), self._fit.figures.stderr)

    @property
    def draws(self) -> Frozen:
        """Arrays of shape (draws, groups, ...). The groups are joint, so that their differences can be taken."""
        return Frozen(unflatten(self._shapes, self._gaussians[2]))

    def interval(self, level: float = 0.95) -> Frozen:
        """The central interval for each parameter, as `(low, high)`."""
        low, high = map(self._named, mixture_interval(*self._gaussians[:2], level), self._fit.flat_interval(level))
        return Frozen({name: (low[name], high[name]) for name in low})

    def _columns(self, level: float) -> dict[str, Any]:
        interval = self.interval(level)
        named = self.estimate, self.stderr, *({name: own[end] for name, own in interval.items()} for end in (0, 1))
        flat = [np.column_stack([own[name].reshape(len(self), -1) for name, _ in self._shapes]) for own in named]
        return {"key": self.keys, "rows": self.counts} | by_key(self._fit.labels, *flat)

    def to_pandas(self, level: float = 0.95) -> Any:
        """One row for each group: its key, its count, and its estimates, standard errors and intervals."""
        import pandas as pd

        return pd.DataFrame(self._columns(level))

    def __repr__(self) -> str:
        return f"{len(self):,} groups\n\n" + rounded_table(self._columns(0.95), self._fit.labels[: self._size])
