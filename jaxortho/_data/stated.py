"""Checks what is stated of each row beyond plain bars: asymmetric and estimated bars, cuts, shared errors and logs."""

import numpy as np

from jaxortho._data.checks import Checks
from jaxortho._data.detail import Stated
from jaxortho._runtime.array_types import Array, Floats, Mask, SetMatrices
from jaxortho._thresholds import BEYOND_A_SOFT_CUT, FAR_BELOW_ZERO, MAX_MAGNITUDE


def rows_without_bars(checks: Checks, limits: dict[int, Array], blank: dict[int, Array]) -> dict[int, Array]:
    """By column, the rows that need no error bar: limits, blanks, and repeats of which there is only one."""
    found = dict(blank)
    for column, sides in limits.items():
        found[column] = found.get(column, False) | (sides != 0)
    for column in checks.data.repeated:
        found[column] = found.get(column, False) | (checks.floats(checks.data.dof[column]) == 0)
    return found


def stated_of(
    checks: Checks,
    z: SetMatrices,
    var: SetMatrices,
    limits: dict[int, Array],
    blank: dict[int, Array],
    need_no_bar: dict[int, Array],
) -> Stated:
    data = checks.data

    def checked(values: Array, label: str, low: float = -MAX_MAGNITUDE, excuse: Mask | None = None) -> Floats:
        values = checks.excused(checks.floats(values), excuse)
        checks.check(values, label, low)
        return values

    plus = {
        column: checked(own, checks.label(column, "_err") + "'s plus bar", 0.0, need_no_bar.get(column))
        for column, own in data.plus.items()
    }
    dof = {column: _dof(checks, column, var[:, column], need_no_bar.get(column)) for column in data.dof}
    cuts: dict[tuple[int, int], Array] = {}
    for (column, side), value in data.cuts.items():
        value, width = (
            checked(value, "selection's value"),
            checked(data.cut_widths[column, side], "selection's width", 0.0),
        )
        _check_cut(checks, column, side, z[:, column], value, width, limits.get(column), blank.get(column))
        cuts[column, side] = np.stack(np.broadcast_arrays(value, width), 1)
    for column, axis in enumerate(data.axes):
        if axis.logged:
            exact = (var[:, column] == 0) & (plus.get(column, 0.0) == 0) & (column not in data.repeated)
            remedy = " In logarithms, only a reading with an error bar may be."
            checks.fault((z[:, column] <= 0) & exact, f"{checks.label(column)} is 0 or negative", remedy)
            for cut in (own for (on, _), own in cuts.items() if on == column):
                checks.fault((cut[:, 0] <= 0) & exact, "selection's value is 0 or negative", remedy)
            if column not in data.dof:  # an estimated bar may be far too small
                far = z[:, column] < -FAR_BELOW_ZERO * np.maximum(np.sqrt(var[:, column]), plus.get(column, 0.0))
                remedy = " No positive value reads so. If that marks a gap or a limit, give it as one."
                checks.fault(far, f"{checks.label(column)} is over {FAR_BELOW_ZERO:g} error bars below 0", remedy)
    shared = {key: checked(own, f"shared {key.name!r}") for key, own in data.shared.items()}
    groups = {name: checked(own, f"by of shared {name!r}") for name, own in data.shared_groups.items()}
    return Stated(plus, {column: 1.0 * own for column, own in blank.items()}, dof, cuts, shared, groups)


def _dof(checks: Checks, column: int, variance: Floats, need_no_bar: Mask | None) -> Floats:
    """0 where a row has no bar, as a limit may not. One that is known exactly may have infinitely many."""
    without = np.zeros((1, 1), bool) if need_no_bar is None else need_no_bar
    dof = checks.excused(np.minimum(checks.floats(checks.data.dof[column]), 1e6), without | (variance == 0))
    checks.check(dof, "err_dof", 0.0)
    checks.fault((dof == 0) & (variance > 0) & ~without, "err_dof is 0", " A bar needs two repeats, which give 1.")
    return np.where(without & (variance == 0), 0.0, dof)


def _check_cut(
    checks: Checks,
    column: int,
    side: int,
    z: Floats,
    value: Floats,
    width: Floats,
    limit: Floats | None,
    blank: Mask | None,
) -> None:
    label, other_side = checks.label(column), "below" if side > 0 else "above"
    if blank is not None:
        checks.fault(blank, f"{label} is blank", " A column that rows were selected on must be given.")
    if limit is not None:
        remedy = " A row that passed the cut has a reading: give that, or leave the row out."
        checks.fault(
            limit == -side, f"{label} is selected on, but is a limit that reaches {other_side} the cut", remedy
        )
    beyond = side * (value - z) > BEYOND_A_SOFT_CUT * width + 1e-12 * np.abs(value)
    remedy = " Leave such rows out, or soften the cut with a width."
    checks.fault(beyond, f"{label} lies {other_side} the selection's cut", remedy)
