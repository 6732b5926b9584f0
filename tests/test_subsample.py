"""The large-N path against NUTS on all rows."""

import numpy as np
import pytest

import jaxortho as jo
from jaxortho import _subsample
from tests.support import LIMIT, errors_between, flat_draws

ROWS, MODEL = 4096, jo.Linear(population="gaussian")


def stressed(kind):
    rng = np.random.default_rng(0)
    true = rng.standard_t(2.5, ROWS) if kind == "heavy tails" else rng.normal(size=ROWS)
    true, (sx, sy) = np.sort(true) if kind == "sorted" else true, rng.uniform(0.1, 1, (2, ROWS))
    scatter = 0.0 if kind in ("no scatter", "few rows matter") else 0.5
    if kind == "few rows matter":
        sx[:20] = sy[:20] = 0.005
    y = 2 * true + np.hypot(sy, scatter) * rng.normal(size=ROWS)
    return jo.dataset(true + sx * rng.normal(size=ROWS), y, x_err=sx, y_err=sy)


@pytest.mark.parametrize("kind", ["sorted", "heavy tails", "no scatter", "few rows matter"])
@pytest.mark.parametrize("patch", ["cubic", "quadratic"])
def test_matches_all_rows(kind, patch, monkeypatch):
    if patch == "quadratic":  # as for rows too many for a cubic
        monkeypatch.setattr(_subsample, "cubic_points", lambda _: np.inf)
    quick, exact = (jo.fit(stressed(kind), model=MODEL, rule=jo.NUTS(exact=exact)) for exact in (False, True))
    assert quick.diagnostics["subsample_error"] < 0.02 and exact.diagnostics["subsample_rows"] == 0
    assert (
        quick.diagnostics["subsample_rows"] or kind == "few rows matter" or (patch, kind) == ("quadratic", "no scatter")
    )
    assert errors_between(flat_draws(quick), flat_draws(exact)) < LIMIT


def test_a_wrong_patch_is_caught(monkeypatch):
    fitted_cubic = _subsample.fitted_cubic

    def wrong(*arguments):
        patch, expected = fitted_cubic(*arguments)
        return patch._replace(coefficients=0.9 * patch.coefficients), expected

    monkeypatch.setattr(_subsample, "fitted_cubic", wrong)
    assert jo.fit(stressed("sorted"), model=MODEL).diagnostics["subsample_rows"] == 0
