"""Calibration where rows come in groups, which are then the units.

Each group has a score s and a leverage h along each of the surface's coordinates. The jackknife's covariance is
(G - 1) / G times the sum of s s' / (1 - h)**2, on about (sum h)**2 / sum h**2 - 1 degrees of freedom (Bell and
McCaffrey 2002). Patterns and deciding rows are read from the rows, less their groups' effects. One data set at a time.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np
import scipy.special

from jaxortho._calibration.by_scores import steps_of
from jaxortho._calibration.case import Case
from jaxortho._calibration.coordinates import Coordinates, given
from jaxortho._calibration.residuals import Point, ResidualStructure, residuals_of
from jaxortho._calibration.runner import KernelRunner
from jaxortho._data.frame import Frame
from jaxortho._data.packing import counted_rows, for_each_group, group_means
from jaxortho._data.rows import Rows, padded
from jaxortho._inference.problem import Problem
from jaxortho._model.constants import Constants
from jaxortho._model.grouped import Grouped
from jaxortho._model.posterior import Posterior
from jaxortho._model.sites import given_groups
from jaxortho._parameters.parameter_map import Role
from jaxortho._parameters.shapes import Values
from jaxortho._runtime.array_types import Floats, Mask, OverRows
from jaxortho._runtime.arrays import matrix_function, namespace
from jaxortho._runtime.xla import loops
from jaxortho._thresholds import LEAST_GROUPS_FOR_A_TILT, MOST_LEVERAGE, TILT_SEEN_WITHIN

_STEP = 0.2  # in standard errors


class GroupEvidence(NamedTuple):
    """In the surface's coordinates, where the model's own covariance is the identity."""

    cov: Floats
    of_sigma: float  # its variance over the model's
    count: int  # type: ignore[assignment]
    freedom: float
    varying: Floats  # projects onto the common values of what varies
    # Where the groups' intercepts go with their mean x: the move to the slopes within groups, and what it costs.
    tilt_p: float = 1.0
    move: Floats | None = None
    lost: Floats | None = None


def _offsets(grouped: Grouped, values: Values, frame: Frame, rows: Rows) -> OverRows:
    def response(values: Values, rows: Rows) -> OverRows:
        return jax.numpy.stack(grouped.surface.response(values, rows.z[: grouped.p], frame))

    return jax.numpy.nan_to_num(given_groups(response, values, rows, frame) - response(values, rows))


def within_groups(runner: KernelRunner, problem: Problem, point: Point) -> KernelRunner:
    """Its rows then hold, in the place of their group, how far that group's surface lies above the common one."""
    grouped, groups = cast(Grouped, problem.posterior.likelihood), problem.groups
    if not (groups and grouped.varying.of_surface):
        return runner
    values, engine = point.named(runner.structure)[0], runner.source.engine.for_work(0)

    def with_offsets(rows: Rows) -> Rows:
        bare = point.frame.standardise(Rows(rows.z, 0 * rows.z[..., :1], {}, np.ones((1, 1)), group=rows.group))
        arguments = values, point.frame, padded(groups.with_own_sites(grouped.varying, bare))
        return rows._replace(group=engine.map(_offsets, grouped, arguments, 1)[..., : rows.size])

    source = replace(runner.source, read=lambda: map(with_offsets, runner.source.read()))
    return KernelRunner(runner.structure._replace(by_group=True), source, with_offsets(runner.sample), runner.rows)


def evidence_of_groups(case: Case) -> GroupEvidence:
    return _of_likelihood(case) if case.posed.problem.groups else _of_residuals(case)


def _jackknife(scores: Floats, leverage: Floats) -> tuple[Floats, float]:
    """For (coordinates, groups): the covariance, and its degrees of freedom."""
    count, leverage = scores.shape[1], np.clip(np.nan_to_num(leverage), 0.0, MOST_LEVERAGE)
    left_out = np.nan_to_num(scores) / (1 - leverage)
    freedom = np.square(leverage.sum(1)) / (np.square(leverage).sum(1) + 1e-300) - 1
    return left_out @ left_out.T * (count - 1) / count, float(np.clip(np.median(freedom), 1.0, count - 1))


def _row_scores(structure: ResidualStructure, point: Point, root: Floats, rows: Rows) -> tuple[None, OverRows]:
    found, xp = residuals_of(structure, point, rows), namespace(rows.z)
    design = xp.tensordot(root, found.design, 1)
    return None, xp.stack([(design * found.pull).sum(1), (design * design).sum(1)]) * found.weight


def _of_residuals(case: Case) -> GroupEvidence:
    """Under least squares, whose problem knows nothing of the groups."""
    root = matrix_function(case.examined.sums.expected, lambda sizes: np.maximum(sizes, 1e-12) ** -0.5)
    size, keys = root.shape[-1], len(case.options.data.group_keys)  # type: ignore[arg-type]
    totals = np.zeros((2 * size, keys))
    for rows, _, each in case.runner.scan(_row_scores, case.at.point, root):
        group = np.asarray(rows.group[0], int)
        totals += [np.bincount(group, own, keys) for own in np.reshape(each, (2 * size, -1))]
    scores, leverage = np.split(totals[:, totals.any(0)], 2)
    cov, freedom = _jackknife(scores, leverage)
    return GroupEvidence(cov, 1.0, scores.shape[1], freedom, 0 * cov)


@loops
def _terms(posterior: Posterior, points: Floats, constants: Constants, units: Rows) -> tuple[None, OverRows]:
    def at(position: Floats) -> OverRows:
        values = posterior.values(position, constants)
        return cast(Grouped, posterior.likelihood).of_groups(values, units.group, constants.frame)

    return None, jax.lax.map(at, points)


def _varying_entries(posterior: Posterior) -> Mask:
    varying = cast(Grouped, posterior.likelihood).varying
    own = {(varying.spread_name(name), index) for name, index in varying.of_surface}
    own |= {("tau_intercept", 0), ("tau_height", 0)} if own & {("tau_intercept", 0), ("tau_height", 0)} else set()
    return posterior.parameter_map.per_position(lambda slot, index: (f"tau_{slot.name}", index) in own)


def _of_likelihood(case: Case) -> GroupEvidence:
    """The spreads are held meanwhile. A flaw that they have taken up would otherwise hide behind them."""
    root, whole = given(Role.SPREAD, case.posed.problem.posterior, case.at.whole_root)
    found = _given_spreads(case, case.at._replace(root=root, whole_root=whole))
    back = np.linalg.pinv(case.at.root[0]) @ root[0]
    rest, varying = np.eye(len(back)) - back @ back.T, back @ found.varying
    found = found._replace(cov=back @ found.cov @ back.T + rest, varying=varying @ np.linalg.pinv(varying, 1e-8))
    return found if found.move is None else found._replace(move=back @ found.move, lost=back @ found.lost @ back.T)


def _given_spreads(case: Case, at: Coordinates) -> GroupEvidence:
    problem, size = case.posed.problem, at.root.shape[-1]
    assert problem.groups
    posterior, steps = problem.posterior, steps_of(problem, at)[0]
    entries, count = _varying_entries(posterior) & posterior.of_surface, len(problem.groups.present)
    # Each varying parameter alone, in the surface's coordinates and then in the position.
    alone = np.linalg.pinv(at.root[0])[:, entries]
    lengths = np.linalg.norm(alone, axis=0)
    of_height = posterior.parameter_map.labels[entries] == "intercept"
    may_tilt = not posterior.likelihood.curved and of_height.any() and count >= LEAST_GROUPS_FOR_A_TILT
    up = (np.eye(len(entries))[entries] / lengths[:, None])[of_height & may_tilt]
    directions = np.concatenate([steps, up, (steps[:size] + up[:, None]).reshape(-1, len(entries))])
    points = at.position + _STEP * np.concatenate([0 * directions[:1], directions, -directions])
    arguments = _terms, posterior, points[None], problem.constants
    middle, *found = for_each_group(
        problem.groups.units, problem.source.engine, *arguments, width=4 * posterior.likelihood.width
    )
    ahead, behind = np.split(np.array(found), 2)
    scores, information = (ahead - behind) / (2 * _STEP), (2 * middle - ahead - behind) / _STEP**2
    cov, freedom = _jackknife(scores[:size], information[:size])
    of_sigma = (
        _jackknife(scores[size : len(steps)], information[size : len(steps)])[0].sum() if len(steps) > size else 1.0
    )
    evidence = GroupEvidence(cov, float(of_sigma), count, freedom, alone @ np.linalg.pinv(alone))
    if not may_tilt:
        return evidence
    own = information[len(steps)]
    across = (information[len(steps) + 1 :] - information[:size] - own) / 2
    rows = counted_rows(case.posed.source)
    means = group_means(rows, rows.z[0, : case.surface.p])[0][:, problem.groups.present]
    return _with_tilt(evidence, means / at.point.frame.spread[0, :-1, None], scores[len(steps)], own, across)


def _with_tilt(evidence: GroupEvidence, means: Floats, score: Floats, own: Floats, across: Floats) -> GroupEvidence:
    """One Newton step for a further slope of the intercepts on the groups' `means` of x (Mundlak 1978).

    `score` and `own` are each group's score and information for its intercept, and `across` (coordinates, groups) the
    information that it shares with the surface's coordinates.
    """
    own = np.maximum(own, 1e-12)
    means = means - np.average(means, 1, own)[:, None]
    sizes, axes = np.linalg.eigh(np.nan_to_num((means * own) @ means.T))
    means = (axes / np.sqrt(np.maximum(sizes, 1e-6)))[:, sizes > 1e-6].T @ means
    shared = np.nan_to_num(across @ means.T)
    # A predictor that hardly varies within groups has no slope there.
    within, axes = np.linalg.eigh(np.eye(len(means)) - shared.T @ shared)
    if not (seen := within > TILT_SEEN_WITHIN).any():
        return evidence
    white = axes[:, seen] / np.sqrt(within[seen])
    scores, along = white.T @ means @ score, shared @ white
    chance = float(scipy.special.chdtrc(len(scores), scores @ scores))
    return evidence._replace(tilt_p=chance, move=-along @ scores, lost=along @ along.T)
