"""The large-N path against NUTS on all rows."""

from functools import cache
from itertools import product

import numpy as np
import pytest

import jaxortho as jo
from jaxortho._inference import stand_ins
from jaxortho._inference.polynomial import Form
from jaxortho._rules import nuts_chains
from tests.support import LIMIT, errors_between, failed_fit, flat_draws, simulate

ROWS, MODEL = 4096, jo.Linear(population="gaussian")
ROUNDS = {
    "default": stand_ins.rounds,
    "cubic": lambda *_: [stand_ins.Round([64, 256, 1024], Form.CUBIC, 384)],
    "quadratic": lambda *_: [stand_ins.Round([256, 1024])],
}


def stressed(kind):
    rng = np.random.default_rng(0)
    true = rng.standard_t(2.5, ROWS) if kind == "heavy tails" else rng.normal(size=ROWS)
    true, (sx, sy) = np.sort(true) if kind == "sorted" else true, rng.uniform(0.1, 1, (2, ROWS))
    scatter = 0.0 if kind in ("no scatter", "few rows matter") else 0.5
    if kind == "few rows matter":
        sx[:20] = sy[:20] = 0.005
    y = 2 * true + np.hypot(sy, scatter) * rng.normal(size=ROWS)
    return jo.dataset(true + sx * rng.normal(size=ROWS), y, x_err=sx, y_err=sy)


@cache
def on_all_rows(kind):
    return jo.fit(stressed(kind), model=MODEL, rule=jo.NUTS(exact=True))


KINDS, TOO_HARD = ("sorted", "heavy tails", "no scatter", "few rows matter"), ("few rows matter", "quadratic")


@pytest.mark.parametrize(("kind", "patch"), [case for case in product(KINDS, ROUNDS) if case != TOO_HARD])
def test_matches_all_rows(kind, patch, monkeypatch):
    exact = on_all_rows(kind)
    monkeypatch.setattr(stand_ins, "rounds", ROUNDS[patch])
    quick = jo.fit(stressed(kind), model=MODEL)
    assert exact.diagnostics["subsample_error"] == 0 <= quick.diagnostics["subsample_error"] < 0.02
    assert quick.diagnostics["subsample_error"] or quick.diagnostics["reweighed"]
    assert errors_between(flat_draws(quick), flat_draws(exact)) < LIMIT


def test_all_rows_are_sampled_where_no_stand_in_passes(monkeypatch):
    kind, patch = TOO_HARD
    monkeypatch.setattr(stand_ins, "rounds", ROUNDS[patch])
    assert jo.fit(stressed(kind), model=MODEL).diagnostics["subsample_error"] == 0


@pytest.mark.parametrize(
    ("design", "model"),
    [("with_limits", MODEL), ("with_outliers", None), ("proportional", jo.Linear(population=2))],
    ids=["limits", "outliers", "mixture"],
)
def test_a_stand_in_matches_all_rows_of_other_likelihoods(design, model):
    data = {"model": model} | simulate(design, 2048)
    quick, exact = (jo.fit(**data, rule=jo.NUTS(exact=exact, calibrate=True)) for exact in (False, True))
    assert exact.diagnostics["subsample_error"] == 0 < quick.diagnostics["subsample_error"]
    assert errors_between(flat_draws(quick), flat_draws(exact)) < LIMIT


def test_a_polynomial_alone_matches_all_rows_of_a_curve():
    data = simulate("curve", 500, name="saturation")
    quick, exact = jo.fit(**data), jo.fit(**data, rule=jo.NUTS(exact=True))
    assert quick.diagnostics["subsample_rows"] == 0 < quick.diagnostics["subsample_error"]
    assert "a polynomial" in str(quick) and errors_between(flat_draws(quick), flat_draws(exact)) < LIMIT


def test_a_wrong_patch_is_caught(monkeypatch):
    fitted_polynomial = stand_ins.fitted_polynomial

    def wrong(*arguments):
        patch, expected = fitted_polynomial(*arguments)
        return patch._replace(quadratic=0.9 * patch.quadratic), expected

    monkeypatch.setattr(stand_ins, "fitted_polynomial", wrong)
    assert jo.fit(stressed("sorted"), model=MODEL).diagnostics["subsample_error"] == 0


@pytest.mark.parametrize("name", ["basis of 12", "two responses"])
def test_reweighed_draws_match_all_rows(name, monkeypatch):
    data = simulate("timed_curve", 250, name=name) | {"rule": jo.NUTS(calibrate=False)}
    exact = flat_draws(jo.fit(**data | {"rule": jo.NUTS(exact=True, calibrate=False)}))
    fitted_polynomial = stand_ins.fitted_polynomial

    def off_centre(*arguments):
        patch, _ = fitted_polynomial(*arguments)
        along_the_first = np.linalg.pinv(patch.axes)[:, 0]
        patch.quadratic[:, -1, :-1] += 0.3 * along_the_first / np.linalg.norm(along_the_first)
        return patch, np.zeros(1)

    monkeypatch.setattr(stand_ins, "fitted_polynomial", off_centre)
    quick = jo.fit(**data)
    assert quick.diagnostics["reweighed"] and "reweighed" in str(quick)
    assert errors_between(flat_draws(quick), exact) < LIMIT
    monkeypatch.setattr(stand_ins, "reweighed", lambda problem, target, drawn: (drawn, np.ones(1, bool)))
    assert errors_between(flat_draws(jo.fit(**data)), exact) > LIMIT


def test_a_chain_that_runs_out_of_steps_counts_only_its_own_draws(monkeypatch):
    monkeypatch.setattr(nuts_chains, "budget_of", lambda *_: 300.0)
    fit = failed_fit("may say little about .* used up its steps", *jo.standard_example())
    assert len(np.unique(fit.draws["sigma"])) < 400 and fit.diagnostics["ess_tail"].min() < 400
